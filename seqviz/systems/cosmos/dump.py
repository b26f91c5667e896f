"""Cosmos's dumps, and those that hold only splits."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Kind, Layout, Modality, Mode
from seqviz.core.layout.view import Media
from seqviz.core.model.shape import ModelShape
from seqviz.core.run_lengths import Ints, find_run, offsets
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.keys import Convention, DumpInputs, Roles
from seqviz.formats.dumps.layout import has_grids
from seqviz.formats.dumps.media import read_shapes
from seqviz.formats.dumps.packed import PACK_ANCHORS, PACK_ROLES, indexes_of, is_pack, read_pack
from seqviz.systems.cosmos.attention.layers import with_attention
from seqviz.systems.cosmos.attention.runtime import IMPLEMENTATIONS, VisionItems
from seqviz.systems.cosmos.dump_sensors import (
    LIDAR,
    VIEWS,
    misfit_lists,
    noisy_by_condition_mask,
    sensor_kinds,
    views_of,
    weights_of,
)
from seqviz.systems.cosmos.packing import segments
from seqviz.systems.cosmos.presets import TRAITS
from seqviz.systems.cosmos.schema import Attention, SpecialTokens

_KINDS = {"vision": IMAGE, "lidar": LIDAR, "action": segments.ACTION, "sound": segments.SOUND}
_MULTIVIEW_UNKNOWN = Finding(
    "multiview-assumed-off",
    "note",
    "No field of a dump says whether multiview attention was on, so it is assumed off: every camera, control and "
    "LiDAR token is drawn as seeing all the others.",
    "If it was on, give `attention_scope` in the context; if not, `attn_implementation: two_way`.",
    topic="mask",
)


def _media(inputs: DumpInputs, length: int) -> tuple[Media, ...]:
    media = []
    for name, kind in _KINDS.items():
        if f"{name}.sequence_indexes" in inputs:
            role = f"{name}.token_shapes"
            steps = role in inputs and not kind.grid and inputs[role].values.shape[1:] != (3,)
            shapes = read_shapes(inputs, role, 1 if steps else 3)
            if shapes is not None and steps:
                shapes = np.pad(shapes, ((0, 0), (0, 2)), constant_values=1)
            key = inputs[role].key if role in inputs else ""
            media.append(Media(kind, indexes_of(inputs, f"{name}.sequence_indexes", length), shapes, key))
    return tuple(media)


def _named(inputs: DumpInputs, columns: DumpColumns) -> tuple[tuple[Kind, Ints], ...]:
    """The tokens that the Cosmos packer names, so that Compare matches them."""
    parts, special = [], SpecialTokens()
    if columns.ids is not None:
        for kind, own in (
            (segments.EOS, inputs.model_config.eos_token_id or (special.eos_token_id,)),
            (segments.OPENING, (special.start_of_generation,)),
            (segments.CLOSING, (special.end_of_generation,)),
        ):
            parts.append((kind, np.flatnonzero(np.isin(columns.ids, own) & ~columns.loss_mask)))
        if (bos := inputs.model_config.bos_token_id) is not None:
            parts.append((segments.BOS, np.flatnonzero(columns.boundaries.flags & (columns.ids == bos))))
    slots = inputs.number("num_action_tokens_per_supertoken")
    for medium in columns.media:
        if medium.kind is segments.ACTION and slots and inputs.number("null_action_supertokens"):
            parts.append((segments.NULL_SLOT, medium.indexes[medium.places[1] < slots]))
    return (*parts, *sensor_kinds(inputs, columns))


def _read(inputs: DumpInputs) -> DumpColumns:
    columns = noisy_by_condition_mask(inputs, read_pack(inputs, _media))
    return replace(columns, named=_named(inputs, columns))


def _with_runtime(batch: Batch) -> Batch:
    """What the network would apply, where the pack is whole enough to tell."""
    inputs, columns = batch.part(DumpInputs), batch.part(DumpColumns)
    assert inputs and columns
    vision = [each for each in columns.media if each.kind is IMAGE]
    gridded = [each for each in columns.media if each.kind.grid]
    if columns.kernel or columns.full_mask or not all(has_grids(columns, each) for each in gridded):
        return batch
    if any(inputs[role].whole.sum() != columns.length for role in ("sample_lens", "split_lens") if role in inputs):
        return batch
    model_config, slots = inputs.model_config, max(0, inputs.number("num_action_tokens_per_supertoken") or 0)
    shapes = vision[0].shapes.tolist() if vision and vision[0].shapes is not None else []
    items = VisionItems(
        shapes=[(frames, height, width) for frames, height, width in shapes],
        temporal_causal=bool(shapes and (slots or model_config.video_temporal_causal)),
        action_slots=min(slots, columns.length),
        null_actions=bool(inputs.number("null_action_supertokens")),
        views=views_of(inputs, columns, vision[0]) if shapes else (),
        weights=weights_of(inputs, columns, vision[0]) if shapes else (),
    )
    named: Any = model_config.attn_implementation if model_config.attn_implementation in IMPLEMENTATIONS else None
    # A model's config says two_way even where multiview is on.
    named = "multiview" if model_config.attention_scope and named in (None, "two_way") else named
    attention = Attention(
        implementation=named,
        attention_scope=model_config.attention_scope or "all_views",
        query_block_size=min(model_config.query_block_size or 128, 4096),
        natten_parameter_list=model_config.natten_parameter_list,
        cp_world_size=model_config.cp_size or 1,
    )
    unknown = {
        "multiview": not named and not items.temporal_causal and bool(gridded),
        "video_temporal_causal": not named
        and not slots
        and model_config.video_temporal_causal is None
        and bool(shapes),
    }
    off = " and ".join(name for name, is_unknown in unknown.items() if is_unknown)
    assumption = "Cosmos's attention, as the context sets it" + (f", with {off} assumed off" if off else "")
    has_sensors = items.views or Modality.LIDAR in batch.layout.modality_counts
    notes = [_MULTIVIEW_UNKNOWN] if unknown["multiview"] and has_sensors and not items.has_several_controls else []
    batch = replace(batch, findings=(*batch.findings, *misfit_lists(inputs, columns), *notes))
    # Stated windows say how many layers there are, whatever else does.
    model = ModelShape() if model_config.natten_parameter_list else ModelShape(num_layers=model_config.num_layers)
    try:
        if items.temporal_causal:
            _require_supertokens(batch.layout, items, vision[0])
        return with_attention(batch, items, attention, model, assumption, model_config.cosmos_release or "original")
    except SeqvizError as error:
        message = "Cosmos's attention would refuse or misread this pack, so the declared mask is drawn."
        refusal = Finding("attention-refuses", "error", message, " ".join(error.problems), topic="mask")
        return replace(batch, findings=(*batch.findings, refusal))


def _require_supertokens(layout: Layout, media: VisionItems, vision: Media) -> None:
    splits = layout.splits
    split = find_run(splits.start, vision.indexes[offsets(vision.sizes)[:-1]])
    room = (splits.mode[split] == Mode.FULL) & (media.frames * media.frame_sizes <= splits.length[split])
    if not room.all() or len(np.unique(split)) < len(split):
        raise SeqvizError(
            f"Supertokens need one clip in each full split, with {media.action_slots} action slots before each frame. "
            "Give every sample actions, or none."
        )


_ROLES: Roles = {
    **{
        f"{name}.{part}": ()
        for name in _KINDS
        for part in ("sequence_indexes", "mse_loss_indexes", "timesteps", "token_shapes", "condition_mask", "spans")
    },
    **dict.fromkeys((VIEWS, "num_vision_items_per_sample", "num_lidar_items_per_sample"), ()),
    **dict.fromkeys(
        ("control_weights", "vision_item_split_lens", "enable_per_camera_vae_encoding", "sample_n_views"), ()
    ),
    **dict.fromkeys(("null_action_supertokens", "num_action_tokens_per_supertoken"), ()),
}
SPLITS = Convention(
    name="splits",
    title="plain splits",
    rank=40,
    recognises=is_pack,
    roles=PACK_ROLES,
    anchors=PACK_ANCHORS,
    traits=Traits(splits=True, pre_shifted=True),
    read=read_pack,
)
COSMOS = replace(
    SPLITS,
    name="cosmos",
    title="Cosmos",
    rank=30,
    recognises=lambda clues: is_pack(clues) and bool(clues.filling({**_ROLES, "text_indexes": ()})),
    roles={**PACK_ROLES, **_ROLES},
    traits=TRAITS,
    read=_read,
    finish=_with_runtime,
)
