"""A Mask, a BlockMask or a mask_mod among a dump's values. Each is turned into blocks at once, and saved as data."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.choosing import is_block_mask, reads_head
from seqviz.core.masks.staleness import Staleness, staleness
from seqviz.core.progress import no_progress, progress_of_part, terminal_progress
from seqviz.core.run_lengths import offsets
from seqviz.formats.dumps import bounds, records

_PREFIX = "seqviz-mask:"
# Version 2 is written only where heads differ. Its list of rows goes on with the pairs that every head allows.
_ONE_MASK, _WITH_HEADS = "1", "2"
_ONE_HEAD_ONLY = ", though it depends on the head"  # ends the note, with which it is saved


@dataclass(frozen=True, eq=False)
class GivenMask:
    """A mask that came as an object or a function, and not as a 4D tensor."""

    rows: tuple[Mask, ...]  # the pairs that any head allows: one mask for each row, or one for all
    note: str  # how it was read
    find_stale: Callable[[], Staleness] | None = None  # for a BlockMask; slow, and only the rules and files ask
    every_head: tuple[Mask, ...] | None = None  # like `rows`, the pairs that all heads allow; None if the heads agree
    read_heads: Callable[[int], "GivenMask"] | None = None  # reads it again, once the number of heads is known

    @property
    def has_unread_heads(self) -> bool:
        """Whether its function depends on the head, and only head 0 was read."""
        return self.note.endswith(_ONE_HEAD_ONLY)

    @property
    def length(self) -> int:
        return self.rows[0].length

    @cached_property
    def stale(self) -> Staleness | None:
        return self.find_stale() if self.find_stale else None

    @cached_property
    def text(self) -> str:
        """The text that a saved file holds in place of the mask."""
        version, masks = (_WITH_HEADS, self.rows + self.every_head) if self.every_head else (_ONE_MASK, self.rows)
        return f"{_PREFIX}{version}:{records.as_text((masks, self.note, self.stale))}"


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
    rows, note = _evaluated(value, shape), "a mask_mod, evaluated for each row at head 0"
    if reads_head(value):
        return GivenMask(rows, note + _ONE_HEAD_ONLY, read_heads=partial(_in_all_heads, value, shape))
    return GivenMask(rows, note)


def _evaluated(mask_mod: Callable[..., Any], shape: tuple[int, int]) -> tuple[Mask, ...]:
    return tuple(Mask.from_mask_mod(mask_mod, shape[1], batch=row) for row in range(shape[0]))


def _in_all_heads(mask_mod: Callable[..., Any], shape: tuple[int, int], heads: int) -> GivenMask:
    """Evaluate a mask_mod that depends on the head, for each of the model's heads."""

    def combined(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        return lambda b, h, q, k: reduce(combine, (mask_mod(b, h + head, q, k) for head in range(heads)))

    any_head, every_head = _evaluated(combined(operator.or_), shape), _evaluated(combined(operator.and_), shape)
    note = f"a mask_mod, evaluated for each row and {heads:,} heads"
    return GivenMask(any_head, note, every_head=_if_fewer(every_head, any_head))


def _if_fewer(every_head: Sequence[Mask], any_head: Sequence[Mask]) -> tuple[Mask, ...] | None:
    """Return `every_head`, or None if the heads turn out to agree."""
    return tuple(every_head) if sum(map(Mask.count, every_head)) < sum(map(Mask.count, any_head)) else None


def _of_block_mask(block_mask: Any, shape: tuple[int, int] | None, model_heads: int | None = None) -> GivenMask:
    """Evaluate a BlockMask for every row and head.

    Even where all rows or heads share one list of tiles, the kernel passes each one's index to the mask_mod, so they
    can differ. Such a BlockMask does not say how many heads there are, and `model_heads` does.
    """
    from seqviz.core.masks.evaluating import block_mask_blocks

    mask_rows, heads = (*block_mask.shape[:-2], 1, 1)[:2]
    rows = range(shape[0] if shape and mask_rows == 1 else mask_rows)
    heads = model_heads or heads
    any_head, every_head = [], []
    with terminal_progress() as progress:
        for row in rows:
            report = progress_of_part(progress, row, len(rows))
            blocks = block_mask_blocks(block_mask, row, range(heads), report)
            any_head.append(Mask.placed(blocks, *block_mask.seq_lengths))
            if heads > 1:
                by_head = (block_mask_blocks(block_mask, row, [head], no_progress) for head in range(heads))
                blocks = reduce(intersection, by_head)
            every_head.append(Mask.placed(blocks, *block_mask.seq_lengths))

    note = "a BlockMask, as the compiled kernel applies it" + (" in any head" if heads > 1 else " at head 0")
    find_stale = partial(staleness, block_mask, rows, range(heads))
    if heads == 1 and model_heads is None and reads_head(block_mask.mask_mod):
        read_heads = partial(_of_block_mask, block_mask, shape)
        return GivenMask(tuple(any_head), note + _ONE_HEAD_ONLY, find_stale, read_heads=read_heads)
    return GivenMask(tuple(any_head), note, find_stale, _if_fewer(every_head, any_head))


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
    if version not in (_ONE_MASK, _WITH_HEADS):
        raise SeqvizError(f"this saved mask has another version than {_ONE_MASK} or {_WITH_HEADS}. Upgrade seqviz.")
    try:
        rows, note, stale = records.masks_of_text(data)
        for mask in rows:
            records.require_sound_mask(mask, rows[0].length)
        records.require(version == _ONE_MASK or len(rows) % 2 == 0)
        records.require(0 < rows[0].length <= limits.MASK_TOKENS)
        records.require(stale is None or (stale.faults.shape[1:] == (6,) and stale.faults.dtype.kind == "i"))
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("this saved mask is damaged. Save the batch again.") from None
    every_head = None
    if version == _WITH_HEADS:
        rows, every_head = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return GivenMask(rows, note, None if stale is None else lambda: stale, every_head)
