"""Audio and IQ files."""
