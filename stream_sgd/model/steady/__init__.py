"""The model to keep: fitted to a shuffled sample, so the order of the rows does not matter to it.

Start at `fits`, and then `choice`. docs/steady.md has the reasons.
"""
