"""Synthetic and stored data sets."""
