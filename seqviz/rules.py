"""Write a rule of your own, and pass it to `check` or `scan` in `rules`. docs/guides/ci.md has a worked example."""

from seqviz.checks.user_rules import Problem, Tokens, rule

__all__ = ["Problem", "Tokens", "rule"]
