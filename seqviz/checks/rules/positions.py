"""`position_ids`."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, rule
from seqviz.checks.streams import is_pretraining_stream
from seqviz.core.layout import Mode
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, round_to_dtype, run_starts, runs_to_flags
from seqviz.formats.dumps.fields import Array

# The last whole number up to which each dtype holds them all.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}


@rule("positions-not-reset", topic="positions", trusts=("samples",))
def positions_not_reset(case: Case) -> Iterator[Hit]:
    """Documents need not start at 0, and Megatron's padding continues the document before it."""
    view = case.view
    positions = case.positions
    case.only_with("positions that start anew", not case.traits.resumes)
    case.only_with(
        "boundaries other than the positions' own",
        case.is_specified or case.boundaries_by_role.keys() - {"position_ids"},
    )
    values, text, start = positions.values, positions.text, view.later_starts
    if view.splits:
        time = values[0]
        running = (time[start] >= time[start - 1]) & (time[start] > time[0]) & view.is_text[start]
    else:
        running = values[0, start] == values[:, start - 1].max(axis=0) + 1
        if text is not None:
            running |= text[start] == text[start - 1] + 1
        if case.model_config.pad_token_id is None:
            running &= ~view.trailing_padding[start]
    yield Hit(
        np.isin(view.document, view.document[start[running]]) & ~view.padding,
        lambda at: (
            f"Positions run on across the boundary at token {at.token:,}. Later samples are trained at positions "
            "that they never have at inference, and attention that reads boundaries from positions finds none."
        ),
        "Restart position_ids at each sample.",
        "note" if running.any() and is_pretraining_stream(case) else None,
    )


@rule("left-pad-positions", topic="positions", trusts=("padding",))
def left_pad_positions(case: Case) -> Iterator[Hit]:
    view, embedding = case.view, case.model_config.position_embedding
    case.only_with("tokens", view.length)
    first = view.starts[run_starts(view.row_of(view.starts))]
    opening = view.row_edges[view.row_of(first)]
    pads, cause = first - opening, "Positions count"
    if view.positions:
        count = view.positions.values[0] if view.positions.text is None else view.positions.text
        own, low = count[first], count[opening]
        # RoBERTa's positions are 1 on padding and start at 2, which must not pass for counting.
        counting = ((own == pads) & ((low == 0) | (pads > 2))) | ((own - low == pads) & (pads > 1) & (low >= 0))
    else:
        # In generation, which has no labels, transformers derives positions from the mask.
        counting = np.full(len(first), view.targets is not None and case.traits.counts_positions)
        cause = "Without position_ids, the model counts"
    effects = {
        "absolute": "Each token gets another embedding than it has unpadded.",
        "rotary": "Rotary positions are relative, so little changes.",
        None: "That is harmless with rotary positions, and a fault with absolute ones: give `position_embedding`.",
    }
    counting &= pads > 0
    yield Hit(
        runs_to_flags(opening[counting], view.row_edges[view.row_of(first[counting]) + 1], view.length),
        lambda at: f"{cause} the left padding, so the text starts late. {effects[embedding]}",
        "Give `position_ids = (attention_mask.cumsum(-1) - 1).clamp(min=0)`, or pad on the right.",
        "error" if embedding == "absolute" else "note",
    )


@rule("low-precision-positions", topic="positions")
def low_precision_positions(case: Case) -> Iterator[Hit]:
    """Told from the values too, since positions that were cast back to integers stay merged."""
    view, positions = case.view, case.positions
    values, dtype = positions.values, positions.dtype
    count = values[0] if positions.text is None else positions.text
    counts_up = view.is_text.copy()
    if view.splits:  # the markers of an image share its position
        counts_up &= np.repeat(view.splits[1] == Mode.CAUSAL, view.splits[0])
    counts_up &= np.roll(counts_up, 1) & (
        view.continues if view.splits or count.dtype.kind == "f" else ~view.boundaries.flags
    )
    repeats = counts_up & (count == np.roll(count, 1))
    if not repeats.any() and dtype not in ("bfloat16", "float16"):
        return
    for name, exact in _EXACT_UP_TO.items():
        merged = repeats & (np.abs(count) >= exact)
        if dtype == name != "float32":
            merged |= _merged_media(view, exact)
        elif dtype in ("bfloat16", "float16") or not _passed_through(count[counts_up], name):
            continue
        if merged.any():
            cause = f"Positions are {name}" if dtype == name else f"Positions have passed through {name}"
            yield Hit(
                merged,
                lambda at: (
                    f"{cause}, which cannot count past {exact:,} by ones. At {at}, a position repeats its "  # noqa: B023
                    "neighbour's, so the model cannot tell their order."
                ),
                "Keep positions in int64 or float32, out of reach of `.to(dtype)` and autocast.",
            )
            return


def _passed_through(count: Array, dtype: str) -> bool:
    return bool(count.max(initial=0) > _EXACT_UP_TO[dtype] and (round_to_dtype(count, dtype) == count).all())


def _merged_media(view: TokenView, exact: int) -> Bools:
    """Patches that repeat the one before them, in their frame or a frame earlier, on all three rows."""
    merged = np.zeros(view.length, dtype=bool)
    assert view.positions
    if len(values := view.positions.values) != 3:
        return merged
    named = np.concatenate([tokens for _, tokens in view.named] or [np.zeros(0, dtype=np.int64)])
    for medium in view.media:
        if medium.shapes is not None and medium.fits:
            item, place = medium.places
            for back in (np.ones_like(item), medium.shapes[item, 1] * medium.shapes[item, 2]):
                later = np.flatnonzero((place >= back) & ~np.isin(medium.indexes, named))
                own, before = medium.indexes[later], medium.indexes[later - back[later]]
                # Cosmos steps by fractions, which merge sooner; Qwen-VL may repeat a time on purpose.
                large = np.abs(values[:, own]).max(axis=0) >= (0 if view.splits else exact)
                merged[own] |= (values[:, own] == values[:, before]).all(axis=0) & large
    return merged
