"""Rules for two mistakes that are particular to mRoPE: packing without text positions, and truncated video times."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.checks.rules.vision import require_placeholders
from seqviz.core.masks.leaks import leaks
from seqviz.core.run_lengths import Ints, find_run
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import VIDEO, DumpColumns
from seqviz.formats.dumps.fields import Array


@rule("mrope-missing-text-row", topic="mask")
def mrope_missing_text_row(case: Case) -> Iterator[Hit]:
    """Samples are packed with only three rows of positions, so transformers cannot find their boundaries.

    This applies only where the boundaries must come from positions: not with a full mask, cu_seqlens or sample ids.
    """
    view, layers, columns = case.view, case.batch.distinct_layers, case.batch.part(DumpColumns)
    case.only_with("three position rows", case.positions.text is None and not view.splits)
    kernel = columns.kernel if columns else None
    case.only_with("boundaries that are read from positions", kernel and kernel.cause is LeakCause.NO_TEXT_ROW)
    if not any(leaks(layer.mask, case.batch.layout).count() for layer in layers if layer.kind == "attention"):
        return
    later_starts = view.later_starts
    if case.model_config.pad_token_id is None:
        later_starts = later_starts[~view.trailing_padding[later_starts]]
    yield Hit(
        np.isin(view.document, view.document[later_starts]) & ~view.padding,
        lambda at: (
            f"Samples are packed with three position rows; the second starts at token {at.token:,}. transformers "
            "reads boundaries from a fourth row of plain text positions, so later samples read earlier ones."
        ),
        "Give position_ids as [4, B, N]: a count that restarts at each sample, then time, height and width.",
    )


@rule("video-time-truncated", topic="positions", explains="mrope-positions-wrong", trusts=("positions",))
def video_time_truncated(case: Case) -> Iterator[Hit]:
    """A video's time positions differ from Qwen2.5-VL's, usually because `second_per_grid_ts` became an integer."""
    positions = case.positions.values
    # These models count a video's steps, or write its time as text.
    counts_seconds = not case.model_config.model_type.startswith(("qwen2_vl", "qwen3_vl", "qwen3_5"))
    case.only_with("three position rows with time in seconds", len(positions) == 3 and counts_seconds)
    if "video_grid_thw" in case.roles:
        require_placeholders(case)
    case.only_with("a dump's videos", any(medium.kind is VIDEO for medium in case.claimed_media))
    for medium in case.claimed_media:
        if medium.kind is not VIDEO or medium.shapes is None or not medium.fits or not (medium.shapes[:, 0] > 1).any():
            continue
        seconds_per_step = case.roles.get("second_per_grid_ts")
        if seconds_per_step is None or seconds_per_step.values.size != len(medium.shapes):
            lacking = ["second_per_grid_ts"]
            if case.model_config.lacks("tokens_per_second"):
                lacking.append("tokens_per_second")
            raise LackingError(*lacking)
        (tokens_per_second,) = case.need("tokens_per_second")
        video, index_in_video = medium.places
        step = index_in_video // (medium.shapes[video, 1] * medium.shapes[video, 2])
        # A video's first patch has its start on all three rows, so one wrong value there is outvoted.
        start = np.median(positions[:, medium.firsts], axis=0)
        given = positions[0, medium.indexes] - start
        accepted = _accepted_times(step, seconds_per_step.values.ravel(), video, tokens_per_second)
        wrong = (given != accepted).all(axis=0)
        yield Hit(
            medium.indexes[wrong],
            partial(_wrong_time_message, medium.indexes, step, given, accepted[0]),
            "Keep second_per_grid_ts a float, and truncate only the product: trunc(i · seconds · tokens_per_second).",
        )


def _wrong_time_message(patches: Ints, step: Ints, given: Array, expected: Array, at: Spot) -> str:
    patch = find_run(patches, at.index)
    return (
        f"Video step {step[patch]}, at token {at.token:,}, lies {given[patch]:g} after its clip's start in time, "
        f"where the clip's rate gives {expected[patch]:g}. The model misjudges how fast things happen."
    )


def _accepted_times(step: Ints, seconds_per_step: Array, video: Ints, tokens_per_second: float) -> Array:
    """Compute each patch's time in the six ways that a correct implementation might, as [6, patches].

    A product that should be a whole number can land just above or below it, depending on the precision and on the
    order of the factors. Truncating then gives results that differ by one, and all of them are right.
    """
    as_float32 = seconds_per_step.astype(np.float32)
    as_decimal = as_float32.astype(str).astype(np.float64)  # 0.1, and not 0.10000000149
    products = []
    for video_seconds in (as_float32, seconds_per_step.astype(np.float64), as_decimal):
        steps: Array = step.astype(video_seconds.dtype)
        seconds = video_seconds[video]
        products += [steps * seconds * tokens_per_second, steps * (seconds * tokens_per_second)]
    return np.trunc(products)
