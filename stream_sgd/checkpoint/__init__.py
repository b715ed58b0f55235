"""State on disk: the file, the parts that fill it, and older formats."""
