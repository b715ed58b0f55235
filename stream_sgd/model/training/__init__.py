"""Epochs and a holdout."""
