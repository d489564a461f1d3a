"""From a track's samples to its protocol, mode and confidence."""
