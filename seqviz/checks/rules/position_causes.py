"""Known causes of wrong positions."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.conversation import before, counts_in
from seqviz.checks.rule import Hit, rule
from seqviz.checks.rules.positions import WRONG
from seqviz.checks.streams import is_pretraining_stream
from seqviz.core.layout import Mode, Severity
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, rolled, round_to_dtype, run_starts, runs_to_flags, true_runs
from seqviz.formats.dumps.fields import Array

# The last whole number up to which each dtype holds them all.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
_MOST_LONE_TOKENS = 4  # samples of one token that follow one another; more are no longer likely
_EFFECT_OF_A_LATE_START = {
    "absolute": "Each token gets another embedding than it has unpadded.",
    "rotary": "Rotary positions are relative, so little changes.",
    None: "That is harmless with rotary positions, and a fault with absolute ones: give `position_embedding`.",
}


@rule("positions-not-reset", topic="positions", trusts=("samples",))
def positions_not_reset(case: Case) -> Iterator[Hit]:
    """Positions keep counting across a boundary that `cu_seqlens`, `seq_idx` or `sample_lens` marks. In a pretraining
    stream this is a note. If it is meant elsewhere, state `position_scheme: running`.
    """
    view, positions = case.view, case.positions
    is_free = case.traits.resumes or case.model_config.position_scheme in ("running", "custom")
    case.only_with("positions that start anew", not is_free)
    case.only_with(
        "boundaries other than the positions' own",
        case.is_specified or case.boundaries_by_role.keys() - {"position_ids"},
    )
    values, text, starts = positions.values, positions.text, view.later_starts
    if view.splits:
        time = values[0]
        running = (time[starts] >= time[starts - 1]) & (time[starts] > time[0]) & view.is_text[starts]
        running &= ~np.isin(starts, case.position_restarts)
    else:
        running = values[0, starts] == values[:, starts - 1].max(axis=0) + 1
        if text is not None:
            running |= text[starts] == text[starts - 1] + 1
        if running.any() and case.model_config.pad_token_id is None:
            # Megatron's padding continues the count of the sample before it.
            running &= ~view.trailing_padding[starts]
    if not running.any():
        return
    yield Hit(
        np.isin(view.document, view.document[starts[running]]) & ~view.padding,
        lambda at: (
            f"Positions run on across the boundary at token {at.token:,}. Later samples are trained at positions "
            "that they never have at inference, and attention that reads boundaries from positions finds none."
        ),
        "Restart position_ids at each sample.",
        "note" if is_pretraining_stream(case) else None,
    )


@rule("left-pad-positions", topic="positions", trusts=("padding",))
def left_pad_positions(case: Case) -> Iterator[Hit]:
    """Positions count the left padding. This is a note unless `position_embedding` is `absolute`. Then it is an error,
    or a warning for a batch with neither labels nor positions, since `generate` derives them from the mask.
    """
    view, embedding = case.view, case.model_config.position_embedding
    case.only_with("left padding", view.length and view.padding[view.row_edges[:-1]].any())
    first_real = view.starts[run_starts(view.row_of(view.starts))]
    rows = view.row_of(first_real)
    pad_counts = first_real - view.row_edges[rows]
    severity: Severity = "error" if embedding == "absolute" else "note"
    if view.positions:
        cause = "Positions count"
        count = view.positions.values[0] if view.positions.text is None else view.positions.text
        at_text, at_row = count[first_real], count[view.row_edges[rows]]
        # RoBERTa's positions are 1 on padding and start at 2, which must not pass for counting.
        counting = (at_text == pad_counts) & ((at_row == 0) | (pad_counts > 2))
        counting |= (at_text - at_row == pad_counts) & (pad_counts > 1) & (at_row >= 0)
    elif view.targets is not None:
        cause = "Without position_ids, the model counts"
        counting = np.full(len(rows), case.traits.counts_positions)
    else:
        cause = "Without position_ids, and unless `generate` derives them, the model counts"
        counting = np.full(len(rows), case.traits.counts_positions and embedding == "absolute")
        severity = "warning"
    rows = rows[counting & (pad_counts > 0)]
    yield Hit(
        runs_to_flags(view.row_edges[rows], view.row_edges[rows + 1], view.length),
        f"{cause} the left padding, so the text starts late. {_EFFECT_OF_A_LATE_START[embedding]}",
        "Give `position_ids = (attention_mask.cumsum(-1) - 1).clamp(min=0)`, or pad on the right.",
        severity,
    )


@rule("positions-do-not-advance", topic="positions", explains=WRONG, trusts=("padding", "positions"))
def positions_do_not_advance(case: Case) -> Iterator[Hit]:
    """Three or more tokens of a sample share one position."""
    view, positions = case.view, case.positions
    case.only_with("a dump's rows of plain text", not view.splits and not case.is_specified)
    case.only_with("a known position scheme", case.model_config.position_scheme != "custom")
    stuck = _stuck(case, positions.values)
    if positions.text is not None and len(positions.values) > 1:
        stuck |= _stuck(case, positions.text[None])
    if not stuck.any():
        return
    yield Hit(
        stuck,
        lambda at: (
            f"Positions are stuck at {positions.values[0, at.index]:g}, from token {at.token:,} on. The model cannot "
            "tell the order of these tokens."
        ),
        "Count positions through every sample. Where a mask numbers the samples, test it with `> 0`, not `== 1`.",
        # What follows in the sample is displaced too.
        covers=counts_in(stuck, view.boundaries.starts[view.document], np.arange(view.length)) > 0,
    )


def _stuck(case: Case, rows: Array) -> Bools:
    """Flag the runs of text over which these rows of positions, [rows, N], stay the same."""
    view = case.view
    repeats = before(np.ones(view.length, dtype=bool)) & ~view.padding & (rows == np.roll(rows, 1, axis=1)).all(axis=0)
    if not repeats.any():
        return repeats
    follows = view.continues
    if case.boundaries_by_role.keys() == {"position_ids"}:
        # Positions that stay at 0 make each token look like a sample, but no sample of one token has a label.
        labelled = before(view.loss_mask) if view.targets is not None else _in_long_runs(view.boundaries.flags)
        follows = follows | (labelled & ~view.padding & before(~view.padding & view.boundaries.flags))
        follows[view.row_edges[:-1]] = False
    starts, stops = true_runs(follows & repeats)
    # Placeholders of one image may share a position, and unmarked padding may too. Both repeat one id.
    if view.ids is None:
        is_fault = counts_in(view.is_text, starts, stops) > 3
    else:
        is_fault = counts_in((view.ids != rolled(view.ids, 1)) & view.is_text, starts, stops) > 1
    # Samples of one token share their first position, but have no label.
    may_be_lone = view.boundaries.flags[starts - 1] & (stops - starts <= _MOST_LONE_TOKENS) & (case.key_mask is None)
    is_fault &= ~may_be_lone | (counts_in(before(view.loss_mask), starts, stops) > 0)
    if case.full_masks:
        # The branches of a tree of drafts share one too, but do not read each other.
        is_fault[is_fault] = [case.batch.mask().allows(last, last - 1) for last in (stops[is_fault] - 1).tolist()]
    return runs_to_flags(starts[is_fault] - 1, stops[is_fault], view.length)


def _in_long_runs(flags: Bools) -> Bools:
    starts, stops = true_runs(flags)
    is_long = stops - starts > _MOST_LONE_TOKENS
    return runs_to_flags(starts[is_long], stops[is_long], len(flags))


@rule("low-precision-positions", topic="positions", spoils=("positions",))
def low_precision_positions(case: Case) -> Iterator[Hit]:
    """A low-precision dtype has merged neighbouring positions, even if they were cast back to integers since."""
    view, positions = case.view, case.positions
    values, dtype = positions.values, positions.dtype
    count = values[0] if positions.text is None else positions.text
    counts_up = view.is_text.copy()
    if view.splits:  # the markers of an image share its position
        counts_up &= np.repeat(view.splits[1] == Mode.CAUSAL, view.splits[0])
    counts_up &= rolled(counts_up, 1) & (
        view.continues if view.splits or count.dtype.kind == "f" else ~view.boundaries.flags
    )
    repeats = counts_up & (count == rolled(count, 1))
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
    """Whether these positions are all numbers that the dtype can hold, though they go past its exact range."""
    return bool(count.max(initial=0) > _EXACT_UP_TO[dtype] and (round_to_dtype(count, dtype) == count).all())


def _merged_media(view: TokenView, exact: int) -> Bools:
    """Flag the patches that repeat the one before them, in their frame or a frame earlier, on all three rows."""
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
                patches, earlier = medium.indexes[later], medium.indexes[later - back[later]]
                # Cosmos steps by fractions, which merge sooner; Qwen-VL may repeat a time on purpose.
                large = np.abs(values[:, patches]).max(axis=0) >= (0 if view.splits else exact)
                merged[patches] |= (values[:, patches] == values[:, earlier]).all(axis=0) & large
    return merged
