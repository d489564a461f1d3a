"""Data sets that are a function of a seed and an index."""
