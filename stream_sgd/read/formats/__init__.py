"""Each format's bytes to raw columns. A text format has `read_head` and `parse`."""
