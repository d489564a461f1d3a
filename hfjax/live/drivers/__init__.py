"""Radios, sound cards and pipes."""
