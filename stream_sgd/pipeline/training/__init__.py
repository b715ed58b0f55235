"""The `training` section: epochs over an input that is spooled to disk."""
