"""A Mask, a BlockMask or a mask_mod among a dump's values. Each is turned into blocks at once, and saved as data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.choosing import is_block_mask
from seqviz.core.masks.staleness import Staleness, staleness
from seqviz.core.progress import progress_of_part, terminal_progress
from seqviz.core.run_lengths import offsets
from seqviz.formats.dumps import bounds, records

VERSION = 1
_PREFIX = "seqviz-mask:"


@dataclass(frozen=True, eq=False)
class GivenMask:
    """A mask that came as an object or a function, and not as a 4D tensor."""

    rows: tuple[Mask, ...]  # one for each row, or one for all
    note: str  # how it was read
    find_stale: Callable[[], Staleness] | None = None  # for a BlockMask; slow, and only the rules and files ask

    @property
    def length(self) -> int:
        return self.rows[0].length

    @cached_property
    def stale(self) -> Staleness | None:
        return self.find_stale() if self.find_stale else None

    @cached_property
    def text(self) -> str:
        """The text that a saved file holds in place of the mask."""
        return f"{_PREFIX}{VERSION}:{records.as_text((self.rows, self.note, self.stale))}"


def is_mask(value: Any) -> bool:
    """Whether it is a seqviz mask, a saved one or a BlockMask. Unlike a mask_mod, these know their length."""
    return isinstance(value, Mask | GivenMask) or is_block_mask(value) or is_saved(value)


def is_saved(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def given_mask(value: Any, shape: tuple[int, int] | None) -> GivenMask:
    """Convert any mask object or mask_mod to blocks. `shape` is the batch's [rows, tokens], if a tensor shows it."""
    if isinstance(value, GivenMask):
        return value
    if isinstance(value, Mask):
        return GivenMask((value,), "a Mask")
    if is_saved(value):
        return _restored(value)
    if is_block_mask(value):
        return _of_block_mask(value, shape)
    if shape is None:
        raise SeqvizError(
            "a mask_mod does not know its length. Give `seqviz.Mask.from_mask_mod(mask_mod, length)`, or put it in a "
            "batch beside `input_ids`."
        )
    bounds.require_tokens(shape[0] * shape[1])
    rows = tuple(Mask.from_mask_mod(value, shape[1], batch=row) for row in range(shape[0]))
    return GivenMask(rows, "a mask_mod, evaluated for each row at head 0")


def _of_block_mask(block_mask: Any, shape: tuple[int, int] | None) -> GivenMask:
    """Evaluate a BlockMask for every row.

    Even where all rows share one list of tiles, the kernel passes each row's index to the mask_mod, so rows can differ.
    """
    from seqviz.core.masks.evaluating import block_mask_blocks

    mask_rows, heads = (*block_mask.shape[:-2], 1, 1)[:2]
    rows = range(shape[0] if shape and mask_rows == 1 else mask_rows)
    masks = []
    with terminal_progress() as progress:
        for row in rows:
            blocks = block_mask_blocks(block_mask, row, range(heads), progress_of_part(progress, row, len(rows)))
            masks.append(Mask.placed(blocks, *block_mask.seq_lengths))

    note = "a BlockMask, as the compiled kernel applies it" + (" in any head" if heads > 1 else " at head 0")
    return GivenMask(tuple(masks), note, partial(staleness, block_mask, rows, range(heads)))


def along_the_diagonal(samples: Sequence[Any]) -> GivenMask:
    """Join one square mask for each sample into a block-diagonal mask."""
    masks = [Mask.from_dense(sample, additive=sample.dtype.kind == "f") for sample in samples]
    if any(sample.ndim != 2 or sample.shape[0] != sample.shape[1] for sample in samples):
        raise SeqvizError("these masks are not all square. Give [tokens, tokens] for each sample.")
    starts = offsets([mask.length for mask in masks])
    blocks = Blocks.join(*(mask.blocks.shifted(start, start) for mask, start in zip(masks, starts, strict=False)))
    return GivenMask((Mask(int(starts[-1]), blocks),), "one mask for each sample, laid along the diagonal")


def _restored(text: str) -> GivenMask:
    """Read what `GivenMask.text` wrote."""
    version, _, data = text.removeprefix(_PREFIX).partition(":")
    if version != str(VERSION):
        raise SeqvizError(f"this saved mask has another version than {VERSION}. Upgrade seqviz.")
    try:
        rows, note, stale = records.masks_of_text(data)
        for mask in rows:
            records.require_sound_mask(mask, rows[0].length)
        records.require(0 < rows[0].length <= limits.MASK_TOKENS)
        records.require(stale is None or (stale.faults.shape[1:] == (6,) and stale.faults.dtype.kind == "i"))
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("this saved mask is damaged. Save the batch again.") from None
    return GivenMask(rows, note, None if stale is None else lambda: stale)
