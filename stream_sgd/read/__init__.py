"""Files, pipes and feeds to Blocks. It knows formats and positions, and no model."""
