"""What packers and checks have to tell the user about a batch."""

from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # gravest first


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str  # what is wrong, and what it does to training
    fix: str = ""
    row: int = 0
    tokens: tuple[int, ...] = ()  # indexes in the row; long runs are cut short
    topic: str = ""  # the view that shows it: layout, mask, positions, supertokens or runtime
    batch: str = ""  # which one, in a file of several


MAX_TOKENS = 256


def span_tokens(start: int, stop: int) -> tuple[int, ...]:
    """A run as `Finding.tokens`: its head and its last token."""
    if stop - start <= MAX_TOKENS:
        return tuple(range(start, stop))
    return (*range(start, start + MAX_TOKENS - 1), stop - 1)
