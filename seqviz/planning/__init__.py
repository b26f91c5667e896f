"""Which samples share a pack, and what that costs. docs/planning.md describes it."""
