"""`position_ids`."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.rule import Case, Hit, rule
from seqviz.checks.rules.offsets import BROKEN_OFFSETS
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout import Modality, Mode
from seqviz.runs import Bools, Ints, changes, covered, rounded

# The last whole number up to which each dtype holds them all.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}


@rule("positions-not-reset", topic="positions", unless=BROKEN_OFFSETS)
def positions_not_reset(case: Case) -> Iterator[Hit]:
    """Documents need not start at 0, and Megatron's padding continues the document before it."""
    tape = case.tape
    if not tape.positions or not tape.marks.keys() - {"position_ids"}:
        return
    values, text, start = tape.positions.values, tape.positions.text, tape.later_starts
    if tape.splits:
        time = values[0]
        running = (time[start] >= time[start - 1]) & (time[start] > time[0]) & tape.is_text[start]
    else:
        running = values[0, start] == values[:, start - 1].max(axis=0) + 1
        if text is not None:
            running |= text[start] == text[start - 1] + 1
        if case.facts.pad_token_id is None:
            running &= ~tape.idle_tails[start]
    yield Hit(
        np.isin(tape.document, tape.document[start[running]]) & ~tape.padding,
        lambda at: (
            f"Positions run on across the boundary at token {at.token:,}. Later documents are trained at positions "
            "that they never have at inference, and attention that reads boundaries from positions finds none."
        ),
        "Restart position_ids at each document.",
    )


@rule("left-pad-positions", topic="positions", unless=("mask-inverted",))
def left_pad_positions(case: Case) -> Iterator[Hit]:
    tape, embedding = case.tape, case.facts.position_embedding
    first = tape.starts[changes(tape.row_of(tape.starts))]
    opening = tape.row_edges[tape.row_of(first)]
    pads, cause = first - opening, "Positions count"
    if tape.positions:
        count = tape.positions.values[0] if tape.positions.text is None else tape.positions.text
        own, low = count[first], count[opening]
        # RoBERTa's positions are 1 on padding and start at 2, which must not pass for counting.
        counting = ((own == pads) & ((low == 0) | (pads > 2))) | ((own - low == pads) & (pads > 1) & (low >= 0))
    else:
        # In generation, which has no labels, transformers derives positions from the mask.
        counting = np.full(len(first), tape.targets is not None and case.reading.convention == "transformers")
        cause = "Without position_ids, the model counts"
    effects = {
        "absolute": "Each token gets another embedding than it has unpadded.",
        "rotary": "Rotary positions are relative, so little changes.",
        None: "That is harmless with rotary positions, and a fault with absolute ones: give `position_embedding`.",
    }
    counting &= pads > 0
    yield Hit(
        covered(opening[counting], tape.row_edges[tape.row_of(first[counting]) + 1], tape.length),
        lambda at: f"{cause} the left padding, so the text starts late. {effects[embedding]}",
        "Give `position_ids = (attention_mask.cumsum(-1) - 1).clamp(min=0)`, or pad on the right.",
        "error" if embedding == "absolute" else "note",
    )


@rule("low-precision-positions", topic="positions")
def low_precision_positions(case: Case) -> Iterator[Hit]:
    """Told from the values too, since positions that were cast back to integers stay merged."""
    tape = case.tape
    if not tape.positions:
        return
    values, dtype = tape.positions.values, tape.positions.dtype
    count = values[0] if tape.positions.text is None else tape.positions.text
    counts_up = tape.is_text.copy()
    if tape.splits:  # the markers of an image share its position
        counts_up &= np.repeat(tape.splits[1] == Mode.CAUSAL, tape.splits[0])
    counts_up &= np.roll(counts_up, 1) & (tape.continues if tape.splits or count.dtype.kind == "f" else ~tape.opens)
    repeats = counts_up & (count == np.roll(count, 1))
    if not repeats.any() and dtype not in ("bfloat16", "float16"):
        return
    for name, exact in _EXACT_UP_TO.items():
        merged = repeats & (np.abs(count) >= exact)
        if dtype == name != "float32":
            merged |= _merged_media(tape, exact)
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
    return bool(count.max(initial=0) > _EXACT_UP_TO[dtype] and (rounded(count, dtype) == count).all())


def _merged_media(tape: Tape, exact: int) -> Bools:
    """Patches that repeat the one before them, in their frame or a frame earlier, on all three rows."""
    merged = np.zeros(tape.length, dtype=bool)
    assert tape.positions
    if len(values := tape.positions.values) != 3:
        return merged
    named = np.concatenate([tokens for _, tokens in tape.parts] or [np.zeros(0, dtype=np.int64)])
    for stream in tape.streams:
        if stream.shapes is not None and stream.fits:
            item, place = stream.places
            for back in (np.ones_like(item), stream.shapes[item, 1] * stream.shapes[item, 2]):
                later = np.flatnonzero((place >= back) & ~np.isin(stream.indexes, named))
                own, before = stream.indexes[later], stream.indexes[later - back[later]]
                # Cosmos steps by fractions, which merge sooner; Qwen-VL may repeat a time on purpose.
                large = np.abs(values[:, own]).max(axis=0) >= (0 if tape.splits else exact)
                merged[own] |= (values[:, own] == values[:, before]).all(axis=0) & large
    return merged


@rule("bagel-image-positions-advance", topic="positions")
def bagel_image_positions_advance(case: Case) -> Iterator[Hit]:
    tape = case.tape
    if case.reading.convention != "bagel" or not tape.positions or not tape.splits:
        return
    position, astray = tape.positions.values[0], np.zeros(tape.length, dtype=bool)
    is_marker = np.append(tape.is_text & np.repeat(tape.splits[1] != Mode.CAUSAL, tape.splits[0]), False)
    for stream in tape.streams:
        if stream.kind.modality in (Modality.VIT, Modality.VISION):
            first: Ints = stream.firsts
            for tokens in (stream.indexes - 1, stream.indexes, stream.indexes + 1):
                own = np.ones(len(tokens), dtype=bool) if tokens is stream.indexes else is_marker[tokens]
                astray[tokens[own]] |= position[tokens[own]] != position[(first - is_marker[first - 1])[own]]
    yield Hit(
        astray,
        lambda at: (
            f"Positions change inside an image block, at {at}. BAGEL gives a block, markers included, one position, "
            "so the patches get an order that the model never saw, and all later text is displaced."
        ),
        "Give the whole block the counter's value, then raise the counter by 1.",
    )
