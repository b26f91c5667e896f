"""What packers and checks have to tell the user about a batch."""

from dataclasses import dataclass
from typing import Literal, get_args

from seqviz.core.escaping import visible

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

    def __post_init__(self) -> None:
        # These quote a user's keys and names, and a saved file can hold whole findings.
        for name in ("rule", "message", "fix"):
            object.__setattr__(self, name, visible(getattr(self, name)))


MAX_ROWS = 64  # that get a finding of their own for one fault
MAX_TOKENS = 256


def span_tokens(start: int, stop: int) -> tuple[int, ...]:
    """A run as `Finding.tokens`: its head and its last token."""
    if stop - start <= MAX_TOKENS:
        return tuple(range(start, stop))
    return (*range(start, start + MAX_TOKENS - 1), stop - 1)
