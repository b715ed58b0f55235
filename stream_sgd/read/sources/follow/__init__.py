"""Files that are still being written. Start at `follower`."""
