"""Experiment configs and the presets."""
