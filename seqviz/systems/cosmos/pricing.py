"""A table of shapes, priced by the Cosmos packer."""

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
from seqviz.systems.cosmos.packing.samples import Frames, Sample
from seqviz.systems.cosmos.presets import DEFAULT_PRESET
from seqviz.systems.cosmos.schema import Schema

_MOST_SHAPES = 5_000_000
_SHAPES_AT_ONCE = 2_048


def cosmos_spec(preset: str) -> Schema:
    """A preset's model, with its packing options if it is a Cosmos preset and the default preset's if not."""
    spec: Schema = validated(Schema, {"layout": "cosmos", "preset": preset, "samples": [{}]})
    if PRESETS[spec.preset or DEFAULT_PRESET]["layout"] == "cosmos":
        return spec
    return cosmos_spec(DEFAULT_PRESET).model_copy(update={"model": spec.model})


def of_shapes(table: Table, preset: str | None, progress: Progress) -> Dataset:
    preset = preset or DEFAULT_PRESET
    spec = cosmos_spec(preset)
    shapes = _shapes(table, spec.model.spatial_compression)
    latents = shapes.copy()
    pixels: Any = shapes[:3]
    latents[:3] = latent_shape(pixels, spec.options.temporal_compression_factor, spec.model.spatial_compression)
    latents[:3, shapes[0] == 0] = 0
    kind, first_rows = _distinct(latents)
    limits.require_within(len(first_rows), _MOST_SHAPES, "distinct shapes", "Give a `length` column instead.")
    parts: list[Prices] = []
    for start in range(0, len(first_rows), _SHAPES_AT_ONCE):
        progress(start / len(first_rows), "Pricing shapes")
        parts += _priced(latents, first_rows[start : start + _SHAPES_AT_ONCE], spec, table.place)
    return Dataset(
        table.name, kind, Prices.join(parts), preset_dimensions(preset), config_of=partial(_config, shapes, spec)
    )


def _shapes(table: Table, smallest_side: int) -> Ints:
    """[6, rows], in the order of SHAPE_COLUMNS. A size without frames is an image; other blanks are 0."""
    frames, height, width, *others = map(table.column, SHAPE_COLUMNS)
    sized = np.maximum(height, width) > 0
    frames = np.where(frames == BLANK, sized, frames)
    faults = {
        f"a clip needs a height and a width of at least {smallest_side} pixels. Give both.": (frames > 0)
        & (np.minimum(height, width) < smallest_side),
        "it has a size but 0 frames. Give 1 for an image, or leave the size out.": sized & (frames == 0),
    }
    problems = [
        f"{table.place(row)}: {text}" for text, bad in faults.items() for row in np.flatnonzero(bad)[:MOST_PROBLEMS]
    ]
    if problems:
        raise SeqvizError(problems)
    return np.maximum(np.stack([frames, height, width, *others]), 0)


def _distinct(columns: Ints) -> tuple[Ints, Ints]:
    """Each row's kind, and the first row of each kind."""
    order = np.lexsort(columns)
    starts = run_starts(*(column[order] for column in columns))
    kind = np.empty(len(order), dtype=np.int64)
    kind[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return kind, order[starts]


def _priced(latents: Ints, rows: Ints, spec: Schema, place: Callable[[int], str]) -> Iterator[Prices]:
    """Rows that are too much for one pack go in halves, down to the one row that is too much by itself."""
    try:
        samples = [_sample(*shape) for shape in latents[:, rows].T.tolist()]
        layout = pack_samples(samples, spec.options, spec.special_tokens).layout
    except SeqvizError:
        if len(rows) == 1:
            raise SeqvizError(
                f"{place(int(rows[0]))}: this sample is over the limit of {limits.TOKENS:,} tokens. Check its shape."
            ) from None
        for half in np.array_split(rows, 2):
            yield from _priced(latents, half, spec, place)
    else:
        yield Prices.of_layout(layout, {Batch(layout=layout).declared_mask(): 1})


def _sample(frames: int, height: int, width: int, text: int, steps: int, sound: int) -> Sample:
    return Sample(
        range(text),
        ((frames, height, width),) if frames else (),
        Frames(frames) if frames else None,
        action=Frames(steps) if steps else None,
        sound=Frames(sound) if sound else None,
    )


def _config(shapes: Ints, spec: Schema, rows: Ints) -> dict[str, Any]:
    samples = []
    for frames, height, width, text, steps, sound in shapes[:, rows].T.tolist():
        media = {
            "vision": frames and {"pixels": [frames, height, width]},
            "action": steps and {"steps": steps},
            "sound": sound and {"frames": sound},
        }
        samples.append({"text": {"length": text}} | {name: value for name, value in media.items() if value})
    # Two-way attention pairs text with media by count, which a sample without media would upset.
    attention = {"attention": {"implementation": "flex"}} if any(len(each) == 1 for each in samples) else {}
    return {"preset": spec.preset, **attention, "samples": samples}
