"""Sizes past which a dump is refused. They are lower than a config's, since a dump is held token by token."""

from seqviz.core import limits

TOKENS = 2**24
KEYS = 10_000
UNPACKED_BYTES = limits.FILE_BYTES
VALUES = 2**30  # in one tensor
LISTED_VALUES = 100_000_000  # in one nested list
MASK_CELLS = 2**31


def require_tokens(count: float) -> None:
    limits.require_within(int(count), TOKENS, "tokens in a dump", "Save fewer rows.")
