"""Sizes past which seqviz refuses instead of running out of time or memory. docs/reference/limits.md lists them."""

from seqviz.core.errors import SeqvizError

FILE_BYTES = 1024**3
CONFIG_BYTES = 64 * 1024**2
LINK_CHARACTERS = 6_000
LINK_CONFIG_BYTES = 1024**2
IMPORTED_BYTES = 16 * 1024**2
IMPORTED_ROWS = 10_000
PACKED_ROWS = 1_000
MODEL_COMBINATIONS = 12
NESTING = 64
VARIANTS = 100
ALIASED_VALUES = 5_000_000
TOKENS = 100_000_000
SAVED_TOKENS = 2**25
JSON_TOKENS = 2**23
SAMPLES = 1_000_000
SEGMENTS = 5_000_000
FRAME_SEGMENTS = 100_000
LAYERS = 1_024
# Pair counts are int64, so a mask alone may be far longer than a batch.
MASK_TOKENS = 2**31 - 1
DENSE_TOKENS = 16_384
TILE_PIXELS = 2**26
BLOCK_MASK_TILES = 10_000
KEY_RUNS = 20_000_000
RULE_CHARACTERS = 4_000
RULE_OPERATIONS = 500
RULE_DEPTH = 40
RULE_MASKS = 64
RULE_VALUES = 2**26
RULE_STEPS = 2**33
RULE_FUNCTION_PAIRS = 2**31


def require_within(count: int, limit: int, what: str, remedy: str) -> None:
    """Raise `SeqvizError` if `count` is over `limit`. `what` is a plural noun, and `remedy` is a whole sentence."""
    if count > limit:
        raise SeqvizError(f"{count:,} {what} is over the limit of {limit:,}. {remedy}")
