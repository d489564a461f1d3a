"""Folds, the training step, checkpoints and logs."""
