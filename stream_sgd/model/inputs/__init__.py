"""Dicts and pandas frames, on their way to the encoder."""
