"""Searches for the known sync sequences of FT8, WSPR and other slotted modes."""
