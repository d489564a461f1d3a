"""Checking `classify`'s segments as `scan` checks its tracks: by sync and by measurement."""
