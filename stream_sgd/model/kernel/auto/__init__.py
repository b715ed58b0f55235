"""The default learner, which docs/learner.md describes. Start at `lanes`."""
