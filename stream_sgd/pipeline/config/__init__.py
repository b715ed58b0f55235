"""Pipeline files: their keys, reading them, and writing them for `init`."""
