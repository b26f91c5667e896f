"""What only a batch with Qwen-VL's mRoPE can get wrong."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, rule
from seqviz.checks.rules.vision import COUNT, require_placeholders
from seqviz.core.masks.leaks import leaks
from seqviz.core.run_lengths import Ints, find_run
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import VIDEO, DumpColumns
from seqviz.formats.dumps.fields import Array


@rule("mrope-missing-text-row", topic="mask")
def mrope_missing_text_row(case: Case) -> Iterator[Hit]:
    """A full mask needs no boundaries to be read, and nor does a kernel that is given offsets or numbers."""
    view, layers, columns = case.view, case.batch.distinct_layers, case.batch.part(DumpColumns)
    case.only_with("three position rows", case.positions.text is None and not view.splits)
    kernel = columns.kernel if columns else None
    case.only_with("boundaries that are read from positions", kernel and kernel.cause is LeakCause.NO_TEXT_ROW)
    if not any(leaks(layer.mask, case.batch.layout).count() for layer in layers if layer.kind == "attention"):
        return
    later = view.later_starts
    if case.model_config.pad_token_id is None:
        later = later[~view.trailing_padding[later]]
    yield Hit(
        np.isin(view.document, view.document[later]) & ~view.padding,
        lambda at: (
            f"Samples are packed with three position rows; the second starts at token {at.token:,}. transformers "
            "reads boundaries from a fourth row of plain text positions, so later samples read earlier ones."
        ),
        "Give position_ids as [4, B, N]: a count that restarts at each sample, then time, height and width.",
    )


@rule("video-time-truncated", topic="positions", unless=(COUNT, "mrope-flat-positions", "low-precision-positions"))
def video_time_truncated(case: Case) -> Iterator[Hit]:
    values = case.positions.values
    # These count steps, or write the time as text.
    counts_seconds = not case.model_config.model_type.startswith(("qwen2_vl", "qwen3_vl", "qwen3_5"))
    case.only_with("three position rows with time in seconds", len(values) == 3 and counts_seconds)
    if "video_grid_thw" in case.roles:
        require_placeholders(case)
    case.only_with("a dump's videos", any(medium.kind is VIDEO for medium in case.claimed_media))
    for medium in case.claimed_media:
        if medium.kind is not VIDEO or medium.shapes is None or not medium.fits or not (medium.shapes[:, 0] > 1).any():
            continue
        field = case.roles.get("second_per_grid_ts")
        if field is None or field.values.size != len(medium.shapes):
            raise LackingError(
                "second_per_grid_ts", *["tokens_per_second"] * case.model_config.lacks("tokens_per_second")
            )
        (rate,) = case.need("tokens_per_second")
        (item, place), time = medium.places, values[0]
        step = place // (medium.shapes[item, 1] * medium.shapes[item, 2])
        given = time[medium.indexes] - time[medium.firsts]
        rights = _times(step, field.values.ravel(), item, rate)
        wrong = (given != rights).all(axis=0)
        yield Hit(
            medium.indexes[wrong],
            lambda at: (
                f"Video step {step[(n := find_run(medium.indexes, at.index))]}, at token {at.token:,}, lies "  # noqa: B023
                f"{given[n]:g} after its clip's start in time, where the clip's rate gives {rights[0, n]:g}. "  # noqa: B023
                "The model misjudges how fast things happen."
            ),
            "Keep second_per_grid_ts a float, and truncate only the product: trunc(i · seconds · tokens_per_second).",
        )


def _times(step: Ints, seconds: Array, item: Ints, rate: float) -> Array:
    """A product that lands on a whole number falls to either side of it, by its precision and its order."""
    as_written = seconds.astype(np.float32).astype(str).astype(np.float64)
    products = []
    for each in (seconds.astype(np.float32), seconds.astype(np.float64), as_written):
        steps: Array = step.astype(each.dtype)
        own = each[item]
        products += [steps * own * rate, steps * (own * rate)]
    return np.trunc(products)
