"""Reads files, pipes and feeds as Blocks. Nothing here knows about the model."""
