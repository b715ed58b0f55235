"""An input's columns: inferred from its head, and then converted in each block."""
