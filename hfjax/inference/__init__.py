"""The runtime and the streaming pipeline."""
