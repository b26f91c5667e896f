"""Read a dump from a later Cosmos than seqviz follows: its further streams, its captions, and keys that we do not know.

Nothing here names a stream. Whatever has `sequence_indexes` is one, and any other key may change the mask unless it is
known not to, or holds only data.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from seqviz.core.batch import Batch, Layer
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Kind, Modality, Mode
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import intersection
from seqviz.core.model.config import is_field
from seqviz.core.run_lengths import Ints, find_run, ints, offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import UNUSED, DumpInputs

STREAM_PARTS = ("sequence_indexes", "mse_loss_indexes", "timesteps", "token_shapes", "condition_mask", "spans")
CAPTIONS = "text_caption_lens"
CAPTION_VIEWS = "text_caption_view_ids"

_EVERY_VIEW = -1  # the view id of a sample's only caption
_MOST_STREAMS = 32
# Fields of Cosmos's own that hold data, or repeat what the indexes and shapes say.
_LEAVES_THE_MASK = re.compile(
    r"(^|\.)(tokens|noisy_frame_indexes|domain_id|raw_action_dim|action_valid_mask|seconds_per_frame(_known)?"
    r"|is_image_batch|vision_is_image|uses_single_timestep|num_\w+_items_per_sample|modality_sample_ids\.\w+)$"
)
_ABOUT_ATTENTION = re.compile(r"attend|attn|attention|mask|scope|causal|window|chunk|multiview")
# A context may be a model's whole config.json, in which `attention_bias` and `max_window_layers` change no mask.
_SETS_ATTENTION = re.compile(r"attends|scope|causal|temporal_window|multiview")


def with_further_streams(inputs: DumpInputs) -> DumpInputs:
    """Give roles to the keys of streams that we do not know, such as `radar.sequence_indexes`."""
    has_role = {field.key for field in inputs.roles.values()} | inputs.model_config.keys.keys()
    fields = {key: field for key, field in inputs.dump.fields.items() if key not in has_role}
    places = [key.removesuffix(".sequence_indexes") for key in fields if key.endswith(".sequence_indexes")]
    roles = {
        f"{place.rpartition('.')[2]}.{part}": fields[f"{place}.{part}"]
        for place in places[:_MOST_STREAMS]
        for part in STREAM_PARTS
        if f"{place}.{part}" in fields
    }
    return replace(inputs, roles={**inputs.roles, **{role: roles[role] for role in roles if role not in inputs}})


def further_kinds(inputs: DumpInputs) -> dict[str, Kind]:
    """By name, the kinds of the streams that we do not know. One whose items have rows and columns is a grid."""
    kinds = {}
    for role in inputs.roles:
        name = role.removesuffix(".sequence_indexes")
        if name != role and role not in inputs.convention.roles:
            shapes = inputs.roles.get(f"{name}.token_shapes")
            is_grid = shapes is not None and shapes.shape[1:] == (3,) and bool((shapes.whole[:, 1:] != 1).any())
            kinds[name] = Kind(Modality.OTHER, name, "frame" if is_grid else "step", grid=is_grid)
    return kinds


def position_restarts(inputs: DumpInputs, columns: DumpColumns) -> Ints:
    """Find where positions may start anew from any value: at each caption, in a release that lists its captions.

    Such a release also gives each sample a time offset of its own. A sample that goes on just where the one before it
    ended is left out, since that is how positions look that were never reset.
    """
    if CAPTIONS not in inputs:
        return ints([])
    samples = columns.boundaries.starts[1:]
    if columns.positions is not None and len(samples):
        time = columns.positions.values[0]
        step = time[samples] - np.maximum.reduceat(time, columns.boundaries.starts)[:-1]
        samples = samples[~((step > 0) & (step <= 1))]
    return np.union1d(samples, _find_later_captions(inputs, columns))


def _later_captions(columns: DumpColumns) -> Ints:
    return np.setdiff1d(columns.position_restarts, columns.boundaries.starts)


def _find_later_captions(inputs: DumpInputs, columns: DumpColumns) -> Ints:
    """Find the first token of each caption that follows another in its split, as where each camera has its own."""
    lens = inputs.flat(CAPTIONS)
    if lens is None or not len(lens) or columns.splits is None:
        return ints([])
    split_lens, modes = columns.splits
    is_text = modes == Mode.CAUSAL
    caption_edges, text_edges = offsets(lens), offsets(split_lens[is_text])
    if lens.min() < 0 or caption_edges[-1] != text_edges[-1] or not np.isin(text_edges, caption_edges).all():
        inputs.skip(CAPTIONS, "its lengths do not add up to those of the causal splits")
        return ints([])
    later = np.setdiff1d(caption_edges, text_edges)
    split = find_run(text_edges[:-1], later)
    return offsets(split_lens)[:-1][is_text][split] + later - text_edges[split]


def with_captions_apart(batch: Batch, columns: DumpColumns) -> Batch:
    """Cosmos hands the captions' lengths to its causal kernel, so no caption reads another."""
    starts, length = _later_captions(columns), columns.length
    if not len(starts):
        return batch
    assert columns.splits is not None
    edges = np.union1d(offsets(columns.splits[0]), starts)
    first_key = np.where(np.isin(edges[:-1], starts), edges[:-1], 0)
    visible = Blocks.of(edges[:-1], edges[1:], first_key, length, Reason.CAUSAL)

    def narrowed(layer: Layer) -> Mask:
        return Mask(length, intersection(layer.mask.blocks, visible))

    apart = {layer: replace(layer, make_mask=partial(narrowed, layer)) for layer in batch.distinct_layers}
    return replace(batch, layers=tuple(apart[layer] for layer in batch.layers))


def keys_that_may_change_the_mask(inputs: DumpInputs, columns: DumpColumns, settings: Sequence[str]) -> list[str]:
    """List the keys of the dump, and those `settings` of its context, whose effect on the mask is not known."""
    used_settings = [name for name in settings if inputs.model_config.keys.get(name) != UNUSED]
    return list(dict.fromkeys([*_of_captions(inputs, columns), *_of_the_dump(inputs), *used_settings]))


def _of_captions(inputs: DumpInputs, columns: DumpColumns) -> Iterator[str]:
    """With one caption for each camera, we do not know which of them each stream reads."""
    if len(_later_captions(columns)):
        yield inputs[CAPTIONS].key
    elif (views := inputs.flat(CAPTION_VIEWS)) is not None and (views != _EVERY_VIEW).any():
        yield inputs[CAPTION_VIEWS].key


def _of_the_dump(inputs: DumpInputs) -> Iterator[str]:
    read = {field.key for field in inputs.roles.values()} - inputs.skipped
    for key, field in inputs.dump.fields.items():
        name = key.removeprefix("context.").lower()
        if key in read or inputs.model_config.keys.get(key) == UNUSED or is_field(name):
            continue
        if not _LEAVES_THE_MASK.search(name) and _may_describe_attention(name, field):
            yield key


def _may_describe_attention(name: str, field: DumpField) -> bool:
    """Its name says so, or it lists whole numbers, as lengths, ids and flags are. Latents, poses and words do not."""
    is_named_so = bool(_ABOUT_ATTENTION.search(name))
    if isinstance(field.raw, int | float | str):
        return is_named_so and bool(field.raw)
    first = field.raw[0] if isinstance(field.raw, list | tuple) and field.raw else field.raw
    if "float" in str(getattr(first, "dtype", "")) or "uint8" in str(getattr(first, "dtype", "")):
        return is_named_so  # decided without fetching latents or pixels from their device
    with suppress(SeqvizError):
        values = field.values
        if not values.ndim:
            return is_named_so and bool(values)
        return bool(values.size) and (is_named_so or values.dtype.kind in "biu")
    return is_named_so


def with_unknown_settings(batch: Batch, inputs: DumpInputs) -> Batch:
    """Note the context's keys that may change the mask. Its file keeps only known fields, and must not then pass."""
    names = list(inputs.model_config.unknown_settings)
    for key, value in {**inputs.dump.context, **batch.overrides}.items():
        is_set = value is not None and value is not False
        if is_set and not is_field(str(key)) and _SETS_ATTENTION.search(str(key).lower()):
            names.append(str(key))
    if not names:
        return batch
    settings = {"unknown_settings": tuple(dict.fromkeys(names))}
    return replace(batch, source_model_config={**batch.source_model_config, **settings})
