"""Predictions, metrics and the likelihood bound."""
