"""Positions."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.counting import TOLERANCE, Count, counts, usual_values
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.checks.rules.vision import require_placeholders
from seqviz.core.layout import Modality
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, run_starts, runs_to_flags
from seqviz.formats.dumps.fields import Array
from seqviz.formats.dumps.full_mask import first_batch_key

WRONG = "position-wrong"
_OWN_SCHEME = "If your model has a scheme of its own, put `position_scheme: custom` in the context."


@invariant(WRONG, topic="positions", trusts=("padding", "positions"))
def position_wrong(case: Case) -> Iterator[Hit]:
    """Positions do not advance as their scheme says: by one along text, from the same start in each sample, from the
    length of a KV cache, and by rows and columns in a pack's images. Under a tree mask, a branch follows its parent.

    Needs: `position_embedding`, if a row starts at another position than the rest. With three rows of positions,
    `image_token_id` or `mm_token_type_ids`.
    """
    positions = case.positions
    if len(positions.values) == 3 and case.roles and not case.view.splits:
        _require_images(case)
    reported = np.zeros(case.view.length, dtype=bool)
    by_name = counts(case)
    for name, count in by_name.items():
        if count.expected is not count.given:
            wrong = count.wrong & ~reported
            reported |= wrong
            yield Hit(
                wrong,
                partial(_wrong_count, name, count.given, count.expected),
                f"Count positions by one through each sample, from {count.base:g}. {_OWN_SCHEME}",
            )
    if case.is_specified:
        return
    if case.view.splits:
        yield from _wrong_grids(case)
    elif positions.text is not None and not case.traits.resumes:
        count = next(iter(by_name.values()))
        cached = _cached_tokens(case)
        yield from _late_rows(case, count) if cached is None else _stale_rows(case, count, *cached)


def _require_images(case: Case) -> None:
    """Three rows of positions that differ cannot be judged until something says which tokens are images."""
    require_placeholders(case)
    values, view = case.positions.values, case.view
    is_unknown = not view.media and case.model_config.image_token_id is None and "mm_token_type_ids" not in case.roles
    if is_unknown and ((values != values[0]).any(axis=0) & ~view.padding).any():
        raise LackingError("image_token_id")


def _wrong_count(name: str, given: Array, expected: Array, at: Spot) -> str:
    return (
        f"The {name} at {at} is {given[at.index]:.10g}, where {expected[at.index]:.10g} is expected. The model sees "
        "these tokens at other distances from the rest than it will at inference."
    )


def _wrong_grids(case: Case) -> Iterator[Hit]:
    """In a pack with three rows of positions, a frame has one time, and its patches count rows and columns."""
    values = case.positions.values
    for medium in case.view.media if len(values) == 3 else ():
        if medium.kind.modality is not Modality.VISION or medium.shapes is None or not medium.fits:
            continue
        item, place = medium.places
        line, column = np.divmod(place, medium.shapes[item, 2])
        frame, row = np.divmod(line, medium.shapes[item, 1])
        axes = (
            ("time", 0, run_starts(item, frame)),
            ("height", row, run_starts(item)),
            ("width", column, run_starts(item)),
        )
        for given, (name, offset, firsts) in zip(values, axes, strict=True):
            origins = usual_values(given[medium.indexes] - offset, firsts)
            expected = given.astype(np.float64)
            expected[medium.indexes] = np.repeat(origins, np.diff(firsts, append=len(item))) + offset
            yield Hit(
                np.abs(given - expected) > TOLERANCE,
                partial(_wrong_count, f"{name} position", given, expected),
                f"Give all patches of a frame one time, and count its rows and columns by one. {_OWN_SCHEME}",
            )


def _first_samples(case: Case) -> tuple[Ints, Ints]:
    """Return the start and the stop of each row's first sample."""
    view = case.view
    first = run_starts(view.row_of(view.starts))
    return view.starts[first], view.stops[first]


def _late_rows(case: Case, count: Count) -> Iterator[Hit]:
    """Rows that count rightly, but from another start than the rest. Only absolute embeddings mind that."""
    view, model_config = case.view, case.model_config
    starts, stops = _first_samples(case)
    given = count.expected[starts]
    # `left-pad-positions` reports the rows that count their padding, and RoBERTa starts after its pad id.
    pad_counts = starts - view.row_edges[view.row_of(starts)]
    counts_padding = (pad_counts > 0) & (given - count.given[starts - pad_counts] == pad_counts)
    is_late = (given != count.base) & (given != 0) & ~counts_padding & (given != (model_config.pad_token_id or 1) + 1)
    # The rows of a pretraining stream, or of one rank under context parallelism, start in the middle of a sample.
    is_cut = case.traits.pre_shifted or (model_config.cp_size or 1) > 1
    if not is_late.any() or is_cut or view.targets is None or model_config.position_embedding == "rotary":
        return
    if not (count.expected[view.starts] == count.base).any():
        return
    case.need("position_embedding")
    expected = np.full(view.length, count.base)  # the message quotes only a sample's first token
    yield Hit(
        runs_to_flags(starts[is_late], stops[is_late], view.length),
        partial(_wrong_count, "position", count.given, expected),
        f"Start every sample at {count.base:g}. {_OWN_SCHEME}",
    )


def _cached_tokens(case: Case) -> tuple[int, Ints, bool] | None:
    """Find what a KV cache holds before the batch's tokens. Return None if nothing shows a cache.

    Returns:
        The number of slots that are filled, the number of them in each row that are not padding, and whether the batch
        states the first number. If only a wide mask shows it, the cache may have dropped tokens.
    """
    if not case.roles:
        return None
    inputs, row_lens = case.inputs, np.diff(case.view.row_edges)
    cache_position = inputs.flat("cache_position")
    past = case.model_config.past_length
    if past is None and cache_position is not None and len(cache_position):
        past = int(cache_position[0])
    mask, width = case.roles.get("attention_mask"), int(row_lens[0])
    if mask and case.key_mask and len(mask.shape) == 2 and mask.shape[1] > width:
        if past is None and case.view.targets is not None:
            return None  # the virtual tokens of prefix tuning widen the mask too
        filled = first_batch_key(inputs, mask.shape[1], width)
        kept = mask.values[:, :filled] != 0
        # A cache with a window has forgotten its first tokens, and they were no padding.
        forgotten = 0 if past is None else max(past - filled, 0)
        return filled + forgotten, ints(kept.sum(axis=1)) + forgotten, past is not None
    if past is None:
        return None
    # A 4D mask may hide any of the cache as padding.
    return past, np.full(len(row_lens), 0 if case.full_masks else past), True


def _stale_rows(case: Case, count: Count, filled: int, real_counts: Ints, is_stated: bool) -> Iterator[Hit]:
    """Rows whose positions do not go on from the cache. They may count its padding, or not."""
    view = case.view
    starts, stops = _first_samples(case)
    rows = view.row_of(starts)
    lowest, highest = real_counts[rows], filled + starts - view.row_edges[rows] + (0 if filled else 2)
    given = count.expected[starts]
    is_wrong = (given < lowest) | ((given > highest) & is_stated)

    def message(at: Spot) -> str:
        return (
            f"The position at token {at.token:,} is {count.given[at.index]:g}, but {real_counts[at.row] or filled:,} "
            "tokens lie in the KV cache before it. The new token is placed among the old ones, or far after them."
        )

    yield Hit(
        runs_to_flags(starts[is_wrong], stops[is_wrong], view.length),
        message,
        "Compute position_ids anew at each step: `attention_mask.cumsum(-1)[:, -new_tokens:] - 1`.",
    )


@invariant("position-out-of-range", topic="positions", explains=WRONG, trusts=("padding",))
def position_out_of_range(case: Case) -> Iterator[Hit]:
    """A position of text is negative, or a position lies past the model's table of absolute embeddings.

    Needs: `max_position_embeddings` and `position_embedding`, for the upper bound.
    """
    view, model_config = case.view, case.model_config
    is_absolute = model_config.position_embedding == "absolute"
    limit = model_config.max_position_embeddings if is_absolute else None
    if view.positions is not None:
        case.only_with("positions of text", view.ids is not None or case.batch.position_basis != "measured")
        lowest, highest = view.positions.values.min(axis=0), view.positions.values.max(axis=0)
    else:
        case.only_with("position_ids", limit and view.length and case.traits.counts_positions)
        lowest = highest = expand_runs(np.diff(view.row_edges))[1] + (model_config.past_length or 0)
    # A table is looked up for padding too. If the model made that position, as OPT makes -1, the table has its row.
    negative: Bools = (lowest < 0) & (view.is_text | (is_absolute and case.batch.position_basis != "measured"))
    yield Hit(
        negative,
        lambda at: f"The position at {at} is {lowest[at.index]:g}, where 0 or more is expected.",
        "Count positions from 0. After `cumsum(-1) - 1` on a mask, clamp them at 0.",
    )
    if limit:
        yield Hit(
            highest >= limit,
            lambda at: (
                f"The position at {at} is {highest[at.index]:g}, but `max_position_embeddings` is {limit:,}. Looking "
                "it up crashes the model."
            ),
            f"Truncate samples to {limit:,} tokens.",
        )
