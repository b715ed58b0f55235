"""How well it learns, beside its peers. docs/results.md has the figures."""
