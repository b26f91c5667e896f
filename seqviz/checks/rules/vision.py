"""Images and videos: their placeholders, and their three rows of positions."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.rule import Case, Hit, LackingError, rule
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.keys import is_qwen_vl
from seqviz.inputs.dumps.tape import IMAGE, VIDEO, Stream
from seqviz.layout import Modality
from seqviz.layout.naming import counted
from seqviz.runs import Ints, locate, offsets

_COUNT = "image-token-count-mismatch"
# Models that take grids of patches, but one row of positions.
_FLAT_MODELS = ("llava", "gemma", "paligemma", "idefics", "smolvlm", "internvl", "pixtral", "mistral", "kimi")


def _require_placeholders(case: Case) -> None:
    """Grids are no use until something says which tokens fill them."""
    for kind in (IMAGE, VIDEO):
        if f"{kind.label}_grid_thw" in case.reading and not any(each.kind is kind for each in case.tape.streams):
            raise LackingError(f"{kind.label}_token_id")


@rule("mrope-missing-text-row", topic="mask")
def mrope_missing_text_row(case: Case) -> Iterator[Hit]:
    """A full mask needs no boundaries to be read, and Megatron reads them from its offsets."""
    tape = case.tape
    if case.reading.convention == "megatron" and tape.offsets:
        return
    if tape.positions and tape.positions.text is None and not tape.splits and not tape.full_mask:
        later = tape.later_starts
        if case.facts.pad_token_id is None:
            later = later[~tape.idle_tails[later]]
        yield Hit(
            np.isin(tape.document, tape.document[later]) & ~tape.padding,
            lambda at: (
                f"Samples are packed with three position rows; the second starts at token {at.token:,}. transformers "
                "reads boundaries from a fourth row of plain text positions, so later samples read earlier ones."
            ),
            "Give position_ids as [4, B, N]: a count that restarts at each sample, then time, height and width.",
        )


@rule("mrope-flat-positions", topic="positions")
def mrope_flat_positions(case: Case) -> Iterator[Hit]:
    tape, model, convention = case.tape, case.facts.model_type, case.reading.convention
    if not tape.positions or convention == "bagel" or model.startswith(_FLAT_MODELS):
        return
    values = tape.positions.values
    _require_placeholders(case)
    streams = [each for each in tape.streams if each.kind.modality is Modality.VISION and len(each.indexes)]
    if not (len(values) == 3 or is_qwen_vl(case.facts) or any(each.shapes is not None for each in streams)):
        if streams:
            case.need("model_type")
        return
    flat = np.zeros(tape.length, dtype=bool)
    for stream in streams:
        own, item = values[:, stream.indexes], stream.places[0]
        shaped = np.bincount(item, (own != own[0]).any(axis=0)) > 0
        counting = np.bincount(item, own[0] != values[0, stream.firsts]) > 0
        # With one row, Cosmos gives all of a clip one position on purpose.
        if len(values) == 1 and convention != "cosmos":
            counting |= np.bincount(item) > 1
        flat[stream.indexes] = (~shaped & counting)[item]
    yield Hit(
        flat,
        lambda at: (
            f"Image tokens have plain 1D positions, at {at}. The patches lose their rows and columns, so the model "
            "sees a line where it was trained on a grid."
        ),
        "Build three rows of positions, as the model's `get_rope_index` does, or leave position_ids to the model.",
    )


@rule("video-time-truncated", topic="positions", unless=(_COUNT, "mrope-flat-positions", "low-precision-positions"))
def video_time_truncated(case: Case) -> Iterator[Hit]:
    tape, model = case.tape, case.facts.model_type
    # These count steps, or write the time as text.
    if not tape.positions or len(tape.positions.values) != 3 or model.startswith(("qwen2_vl", "qwen3_vl", "qwen3_5")):
        return
    if "video_grid_thw" in case.reading:
        _require_placeholders(case)
    for stream in tape.streams:
        if stream.kind is not VIDEO or stream.shapes is None or not stream.fits or not (stream.shapes[:, 0] > 1).any():
            continue
        field = case.reading.roles.get("second_per_grid_ts")
        if field is None or field.values.size != len(stream.shapes):
            raise LackingError("second_per_grid_ts", *["tokens_per_second"] * case.facts.lacks("tokens_per_second"))
        (rate,) = case.need("tokens_per_second")
        (item, place), time = stream.places, tape.positions.values[0]
        step = place // (stream.shapes[item, 1] * stream.shapes[item, 2])
        given = time[stream.indexes] - time[stream.firsts]
        rights = _times(step, field.values.ravel(), item, rate)
        wrong = (given != rights).all(axis=0)
        yield Hit(
            stream.indexes[wrong],
            lambda at: (
                f"Video step {step[(n := locate(stream.indexes, at.index))]}, at token {at.token:,}, lies "  # noqa: B023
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


@rule(_COUNT, topic="layout")
def image_token_count_mismatch(case: Case) -> Iterator[Hit]:
    tape, merges = case.tape, not case.tape.splits
    _require_placeholders(case)
    for stream in tape.streams:
        if stream.shapes is None:
            if merges and case.reading.convention == "qwen-vl":
                raise LackingError(f"{stream.kind.label}_grid_thw")
            continue
        if merges:
            case.need("spatial_merge_size")
        wanted, given = int(stream.shapes.prod(axis=1, dtype=float).sum()), len(stream.indexes)
        astray = _misfits(stream) if merges else stream.indexes[: 0 if stream.fits else None]
        if len(astray) or wanted != given:
            yield Hit(
                astray if len(astray) else None,
                f"There are {counted(given, f'{stream.kind.label} token')}, and {stream.key} gives {wanted:,}"
                f"{', but in runs of other lengths' if wanted == given else ''}. The model refuses the batch, or "
                "writes features into the wrong tokens.",
                "Give each item t·h·w / merge² placeholders, in the grids' order, and never truncate inside one."
                if merges
                else "Give each item one index for every token of its shape.",
            )


def _misfits(stream: Stream) -> Ints:
    """The runs of placeholders that no grid explains. Timestamps may part a video's frames."""
    assert stream.shapes is not None
    runs, frames = stream.run_lens, stream.shapes[:, 0]
    area = stream.shapes[:, 1] * stream.shapes[:, 2]
    by_frame = [np.repeat(area, frames)] if frames.sum() <= len(stream.indexes) else []
    if paired := [sizes for sizes in (frames * area, *by_frame) if len(sizes) == len(runs)]:
        return stream.indexes[np.repeat(runs != paired[0], runs)]
    odd = ~np.isin(np.cumsum(runs), offsets((by_frame or [frames * area])[0]))
    if not stream.fits and not odd.any():
        odd[-1:] = True
    return stream.indexes[np.repeat(odd & (np.cumsum(odd) == 1), runs)]
