"""The MSC-GRU variants."""
