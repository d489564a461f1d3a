"""Errors, configs, registries, shared types and safe files. Imports no JAX."""
