"""Noise, fading, interference and receiver faults."""
