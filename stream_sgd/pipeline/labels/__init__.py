"""Labels that come apart from their rows. Start at `waiting`."""
