"""Fixed feature extractors."""
