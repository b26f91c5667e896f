"""What packers and checks have to tell the user about a batch."""

from dataclasses import dataclass
from typing import Literal, get_args

from seqviz.core.escaping import visible

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # gravest first


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a batch, or worth knowing about it.

    Attributes:
        rule: The name of the rule that found it, such as `"cross-document-leak"`.
        severity: `"error"`, `"warning"` or `"note"`.
        message: What is wrong, and what that does to training.
        fix: What to change. It may be empty.
        row: The batch row in which it was found.
        tokens: The tokens concerned, as indexes in that row. A long list is cut short.
        topic: The view that shows it: `"layout"`, `"mask"`, `"positions"`, `"supertokens"` or `"runtime"`.
        batch: The name of the batch, in a file that holds several.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]], "attention_mask": [[1, 1, 1, 1]]}
        >>> findings = seqviz.check(batch, {"attn_implementation": "sdpa"})
        >>> [(finding.row, finding.tokens) for finding in findings if finding.rule == "cross-document-leak"]
        [(0, (2, 3))]
    """

    rule: str
    severity: Severity
    message: str
    fix: str = ""
    row: int = 0
    tokens: tuple[int, ...] = ()
    topic: str = ""
    batch: str = ""

    def __post_init__(self) -> None:
        # These quote a user's keys and names, and a saved file can hold whole findings.
        for name in ("rule", "message", "fix"):
            object.__setattr__(self, name, visible(getattr(self, name)))


MAX_ROWS = 64  # one fault is reported separately for at most this many rows
MAX_TOKENS = 256  # the longest that `Finding.tokens` gets


def span_tokens(start: int, stop: int) -> tuple[int, ...]:
    """List a run of tokens for `Finding.tokens`. Of a long run, only the first tokens and the last one are kept."""
    if stop - start <= MAX_TOKENS:
        return tuple(range(start, stop))
    return (*range(start, start + MAX_TOKENS - 1), stop - 1)
