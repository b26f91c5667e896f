"""Work out what each row of a table of sample shapes costs, in tokens and attention pairs, for the planner.

Every distinct shape goes through the real packer, so that a plan's counts are those of the batches that it describes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.prices import Prices
from seqviz.analysis.planning.settings import preset_dimensions
from seqviz.analysis.planning.tables.table import BLANK, MOST_PROBLEMS, SHAPE_COLUMNS, Table
from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import PRESETS
from seqviz.core.progress import Progress
from seqviz.core.run_lengths import Ints, run_starts
from seqviz.core.validation.messages import validated
from seqviz.systems.cosmos.configured import latent_shape
from seqviz.systems.cosmos.packing.packer import pack_samples
from seqviz.systems.cosmos.packing.samples import Sample, StreamFrames
from seqviz.systems.cosmos.presets import DEFAULT_PRESET
from seqviz.systems.cosmos.schema import Schema

_MOST_SHAPES = 5_000_000
_SHAPES_AT_ONCE = 2_048


def cosmos_spec(preset: str) -> Schema:
    """Return a config with a preset's model. A preset that is not Cosmos's gets the default preset's options."""
    spec: Schema = validated(Schema, {"layout": "cosmos", "preset": preset, "samples": [{}]})
    if PRESETS[spec.preset or DEFAULT_PRESET]["layout"] == "cosmos":
        return spec
    return cosmos_spec(DEFAULT_PRESET).model_copy(update={"model": spec.model})


def price_shapes(table: Table, preset: str | None, progress: Progress) -> Dataset:
    """Turn a table of sample shapes into a dataset that the planner can pack."""
    preset = preset or DEFAULT_PRESET
    spec = cosmos_spec(preset)
    shapes = _read_shapes(table, spec.model.spatial_compression)  # [6, rows]
    latents = shapes.copy()
    pixels: Any = shapes[:3]
    latents[:3] = latent_shape(pixels, spec.options.temporal_compression_factor, spec.model.spatial_compression)
    has_no_vision = shapes[0] == 0
    latents[:3, has_no_vision] = 0

    shape_of_row, first_rows = _distinct_shapes(latents)
    limits.require_within(len(first_rows), _MOST_SHAPES, "distinct shapes", "Give a `length` column instead.")
    prices: list[Prices] = []
    for start in range(0, len(first_rows), _SHAPES_AT_ONCE):
        progress(start / len(first_rows), "Pricing shapes")
        prices += _price_rows(latents, first_rows[start : start + _SHAPES_AT_ONCE], spec, table.place)
    config_of = partial(_config_of_rows, shapes, spec)
    return Dataset(table.name, shape_of_row, Prices.join(prices), preset_dimensions(preset), config_of=config_of)


def _read_shapes(table: Table, smallest_side: int) -> Ints:
    """Read and validate the shapes as `[6, rows]`: frames, height, width, text tokens, action steps, sound frames.

    A row with a size but blank frames is an image. Any other blank is 0.
    """
    frames, height, width, *other_columns = map(table.column, SHAPE_COLUMNS)
    has_size = np.maximum(height, width) > 0
    frames = np.where(frames == BLANK, has_size.astype(int), frames)
    is_too_small = (frames > 0) & (np.minimum(height, width) < smallest_side)
    faults = {
        f"a clip needs a height and a width of at least {smallest_side} pixels. Give both.": is_too_small,
        "it has a size but 0 frames. Give 1 for an image, or leave the size out.": has_size & (frames == 0),
    }
    problems = []
    for message, is_faulty in faults.items():
        problems += [f"{table.place(row)}: {message}" for row in np.flatnonzero(is_faulty)[:MOST_PROBLEMS]]
    if problems:
        raise SeqvizError(problems)
    return np.maximum(np.stack([frames, height, width, *other_columns]), 0)


def _distinct_shapes(columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct shapes. Return each row's shape number, and the first row that has each shape."""
    order = np.lexsort(columns)
    starts = run_starts(*(column[order] for column in columns))
    shape_of_row = np.empty(len(order), dtype=np.int64)
    shape_of_row[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return shape_of_row, order[starts]


def _price_rows(latents: Ints, rows: Ints, spec: Schema, place: Callable[[int], str]) -> Iterator[Prices]:
    """Pack these rows and price them. If they are over the limits of one pack, price each half of them separately."""
    try:
        samples = [_packer_sample(*shape) for shape in latents[:, rows].T.tolist()]
        layout = pack_samples(samples, spec.options, spec.special_tokens).layout
    except SeqvizError:
        if len(rows) == 1:
            raise SeqvizError(
                f"{place(int(rows[0]))}: this sample is over the limit of {limits.TOKENS:,} tokens. Check its shape."
            ) from None
        for half in np.array_split(rows, 2):
            yield from _price_rows(latents, half, spec, place)
    else:
        yield Prices.of_layout(layout, {Batch(layout=layout).declared_mask(): 1})


def _packer_sample(frames: int, height: int, width: int, text: int, steps: int, sound: int) -> Sample:
    return Sample(
        range(text),
        ((frames, height, width),) if frames else (),
        StreamFrames(frames) if frames else None,
        action=StreamFrames(steps) if steps else None,
        sound=StreamFrames(sound) if sound else None,
    )


def _config_of_rows(shapes: Ints, spec: Schema, rows: Ints) -> dict[str, Any]:
    """Write the config that packs these rows together, so that a planned pack can be opened as a batch."""
    samples = []
    for frames, height, width, text, steps, sound in shapes[:, rows].T.tolist():
        sample: dict[str, Any] = {"text": {"length": text}}
        if frames:
            sample["vision"] = {"pixels": [frames, height, width]}
        if steps:
            sample["action"] = {"steps": steps}
        if sound:
            sample["sound"] = {"frames": sound}
        samples.append(sample)
    config: dict[str, Any] = {"preset": spec.preset}
    # Two-way attention pairs the n-th text with the n-th media, and a sample without media would shift the pairs.
    if any(sample.keys() == {"text"} for sample in samples):
        config["attention"] = {"implementation": "flex"}
    return config | {"samples": samples}
