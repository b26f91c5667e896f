"""The doctor: what is wrong with this batch? docs/reference/rules.md lists the rules."""

from seqviz.checks.doctor import check
from seqviz.checks.findings import Findings, NotRun

__all__ = ["Findings", "NotRun", "check"]
