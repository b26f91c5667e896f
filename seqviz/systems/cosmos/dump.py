"""Read a dump of Cosmos's `PackedSequence`, and work out the attention that the network would apply to it.

`COSMOS` is the convention of those dumps. `SPLITS` is that of dumps which have split lengths and attention modes but
none of Cosmos's other fields.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Kind, Layout, Modality, Mode
from seqviz.core.layout.view import Media
from seqviz.core.model.config import ModelConfig
from seqviz.core.model.shape import ModelShape
from seqviz.core.run_lengths import Ints, find_run, offsets
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.keys import Convention, DumpInputs, Roles
from seqviz.formats.dumps.layout import has_grids
from seqviz.formats.dumps.media import read_shapes
from seqviz.formats.dumps.packed import PACK_ANCHORS, PACK_ROLES, indexes_of, is_pack, read_pack
from seqviz.systems.cosmos.attention.layers import with_attention
from seqviz.systems.cosmos.attention.runtime import IMPLEMENTATIONS, VisionItems
from seqviz.systems.cosmos.attention.unknown import unknown_scope, with_unknown_effects
from seqviz.systems.cosmos.dump_newer import (
    CAPTION_VIEWS,
    CAPTIONS,
    STREAM_PARTS,
    further_kinds,
    keys_that_may_change_the_mask,
    position_restarts,
    with_captions_apart,
    with_further_streams,
    with_unknown_settings,
)
from seqviz.systems.cosmos.dump_sensors import (
    LIDAR,
    VIEWS,
    item_list_findings,
    noisy_by_condition_mask,
    sensor_kinds,
    views_of,
    weights_of,
)
from seqviz.systems.cosmos.packing import segments
from seqviz.systems.cosmos.presets import TRAITS
from seqviz.systems.cosmos.schema import Attention, Implementation, SpecialTokens

_KIND_OF_STREAM = {"vision": IMAGE, "lidar": LIDAR, "action": segments.ACTION, "sound": segments.SOUND}
_MULTIVIEW_UNKNOWN = Finding(
    "multiview-assumed-off",
    "note",
    "No field of a dump says whether multiview attention was on, so it is assumed off: every camera, control and "
    "LiDAR token is drawn as seeing all the others.",
    "If it was on, give `attention_scope` in the context; if not, `attn_implementation: two_way`.",
    topic="mask",
)


def _read_media(inputs: DumpInputs, length: int) -> tuple[Media, ...]:
    """Read the token indexes and the item shapes of each stream that the dump has."""
    media = []
    for name, kind in (_KIND_OF_STREAM | further_kinds(inputs)).items():
        if f"{name}.sequence_indexes" not in inputs:
            continue
        role = f"{name}.token_shapes"
        has_shapes = role in inputs
        # An action or sound item may be given as a length alone, which becomes (length, 1, 1).
        lengths_only = has_shapes and not kind.grid and inputs[role].values.shape[1:] != (3,)
        shapes = read_shapes(inputs, role, 1 if lengths_only else 3)
        if shapes is not None and lengths_only:
            shapes = np.pad(shapes, ((0, 0), (0, 2)), constant_values=1)
        key = inputs[role].key if has_shapes else ""
        media.append(Media(kind, indexes_of(inputs, f"{name}.sequence_indexes", length), shapes, key))
    return tuple(media)


def _named_tokens(inputs: DumpInputs, columns: DumpColumns) -> tuple[tuple[Kind, Ints], ...]:
    """Find the special tokens, null action slots, cameras and controls, as (kind, token indexes).

    They get the kinds that seqviz's packer gives them, so that Compare can match a dump with a packed config.
    """
    parts = []
    special = SpecialTokens()
    if columns.ids is not None:
        for kind, token_ids in (
            (segments.EOS, inputs.model_config.eos_token_id or (special.eos_token_id,)),
            (segments.OPENING, (special.start_of_generation,)),
            (segments.CLOSING, (special.end_of_generation,)),
        ):
            parts.append((kind, np.flatnonzero(np.isin(columns.ids, token_ids) & ~columns.loss_mask)))
        if (bos := inputs.model_config.bos_token_id) is not None:
            parts.append((segments.BOS, np.flatnonzero(columns.boundaries.flags & (columns.ids == bos))))
    slots = inputs.number("num_action_tokens_per_supertoken")
    for medium in columns.media:
        if medium.kind is segments.ACTION and slots and inputs.number("null_action_supertokens"):
            step_in_item = medium.places[1]
            parts.append((segments.NULL_SLOT, medium.indexes[step_in_item < slots]))
    return (*parts, *sensor_kinds(inputs, columns))


def _read_columns(inputs: DumpInputs) -> DumpColumns:
    columns = noisy_by_condition_mask(inputs, read_pack(inputs, _read_media))
    return replace(columns, named=_named_tokens(inputs, columns), position_restarts=position_restarts(inputs, columns))


def _with_runtime(batch: Batch) -> Batch:
    """Work out Cosmos's attention, if the dump says enough. A dump's own mask stays, and is meant to equal it."""
    inputs, columns = batch.part(DumpInputs), batch.part(DumpColumns)
    assert inputs and columns
    batch = with_unknown_settings(batch, inputs)
    unknown = _unknown_effects(batch, inputs, columns)
    if not _can_derive_attention(inputs, columns) or (unknown and columns.full_mask):
        if columns.full_mask is None:
            return with_unknown_effects(with_captions_apart(batch, columns), unknown)
        return _with_mask_as_given(batch, unknown)
    derived = _with_derived_attention(batch, inputs, columns, bool(unknown))
    if columns.full_mask is None:
        return with_unknown_effects(with_captions_apart(derived, columns), unknown)
    if inputs.model_config.video_temporal_causal is None and derived.mask().count() != batch.mask().count():
        # Nothing says whether frames are causal, so the mask may follow either setting.
        causal_frames = inputs.model_config.model_copy(update={"video_temporal_causal": True})
        other = _with_derived_attention(batch, replace(inputs, model_config=causal_frames), columns)
        derived = min(derived, other, key=lambda candidate: abs(candidate.mask().count() - batch.mask().count()))
    if derived.layers is batch.layers:
        return batch
    intending = {layer: replace(batch.layer(), make_intended=layer.make_mask) for layer in derived.distinct_layers}
    return replace(batch, layers=tuple(intending[layer] for layer in derived.layers))


def _unknown_effects(batch: Batch, inputs: DumpInputs, columns: DumpColumns) -> list[str]:
    """Name the scope, keys and streams of a later Cosmos that may change the mask."""
    model_config = inputs.model_config
    unknown = unknown_scope(model_config.attention_scope)
    unknown += keys_that_may_change_the_mask(inputs, columns, batch.model_config.unknown_settings)
    # Under dense attention, a further stream is just more of its split. Every other attention has rules by stream.
    has_rules_by_stream = (
        _stated_implementation(model_config) in ("multiview", "three_way")
        or model_config.natten_parameter_list
        or model_config.video_temporal_causal
        or inputs.number("num_action_tokens_per_supertoken")
        or "control_weights" in inputs
    )
    if has_rules_by_stream:
        unknown += [medium.kind.label for medium in columns.media if medium.kind.modality is Modality.OTHER]
    return unknown


def _with_mask_as_given(batch: Batch, unknown: list[str]) -> Batch:
    """If the intended mask is not known, the dump's own is checked for leaks, but not compared with any other."""
    if not unknown:
        return batch
    layer = batch.layer()
    needs = f"the intended mask, which `{unknown[0][:60]}` may change in a way that seqviz does not know"
    return replace(batch, layers=(replace(layer, make_intended=layer.make_mask, undecided=needs),) * batch.num_layers)


def _with_derived_attention(batch: Batch, inputs: DumpInputs, columns: DumpColumns, is_newer: bool = False) -> Batch:
    """Give the batch the masks that Cosmos's attention would apply. A newer one may take what ours would refuse."""
    model_config = inputs.model_config
    vision = next((medium for medium in columns.media if medium.kind is IMAGE), None)
    items = _vision_items(inputs, columns, vision)
    implementation = _stated_implementation(model_config)
    if unknown_scope(model_config.attention_scope) or (is_newer and Modality.OTHER in batch.layout.modality_counts):
        return batch  # with the declared mask, which any such rule only narrows
    attention = Attention(
        implementation=implementation,
        attention_scope=model_config.attention_scope or "all_views",
        query_block_size=min(model_config.query_block_size or 128, 4096),
        natten_parameter_list=model_config.natten_parameter_list,
        cp_world_size=model_config.cp_size or 1,
    )

    # Two settings change the mask but leave no trace in a dump. Unless the context gives them, they are assumed off.
    assumed_off = []
    findings = [*batch.findings, *item_list_findings(inputs, columns)]
    if not implementation and not items.temporal_causal:
        if any(medium.kind.grid for medium in columns.media):
            assumed_off.append("multiview")
            has_sensors = items.views or batch.layout.modality_counts.keys() & {Modality.LIDAR, Modality.OTHER}
            if has_sensors and not items.has_several_controls:
                findings.append(_MULTIVIEW_UNKNOWN)
        if items.shapes and model_config.video_temporal_causal is None:
            assumed_off.append("video_temporal_causal")
    assumption = "Cosmos's attention, as the context sets it"
    if assumed_off:
        assumption += f", with {' and '.join(assumed_off)} assumed off"
    batch = replace(batch, findings=tuple(findings))

    # A list of windows has one entry per layer, so it takes precedence over `num_layers`.
    model = ModelShape() if model_config.natten_parameter_list else ModelShape(num_layers=model_config.num_layers)
    try:
        if vision is not None and items.temporal_causal:
            _require_supertokens(batch.layout, items, vision)
        return with_attention(batch, items, attention, model, assumption, model_config.cosmos_release or "original")
    except SeqvizError as error:
        if is_newer:
            return batch
        message = "Cosmos's attention would refuse or misread this pack, so the declared mask is drawn."
        refusal = Finding("attention-refuses", "error", message, " ".join(error.problems), topic="mask")
        return replace(batch, findings=(*batch.findings, refusal))


def _can_derive_attention(inputs: DumpInputs, columns: DumpColumns) -> bool:
    """Whether the dump has no kernel arguments of its own, and its grids and lengths are complete."""
    if columns.kernel:
        return False
    if not all(has_grids(columns, medium) for medium in columns.media if medium.kind.grid):
        return False
    return all(inputs[role].whole.sum() == columns.length for role in ("sample_lens", "split_lens") if role in inputs)


def _vision_items(inputs: DumpInputs, columns: DumpColumns, vision: Media | None) -> VisionItems:
    """Collect what the attention needs to know about the dump's images and videos."""
    slots = max(0, inputs.number("num_action_tokens_per_supertoken") or 0)
    shapes = vision.shapes.tolist() if vision and vision.shapes is not None else []
    return VisionItems(
        shapes=[(frames, height, width) for frames, height, width in shapes],
        temporal_causal=bool(shapes and (slots or inputs.model_config.video_temporal_causal)),
        action_slots=min(slots, columns.length),
        null_actions=bool(inputs.number("null_action_supertokens")),
        views=views_of(inputs, columns, vision) if vision and shapes else (),
        weights=weights_of(inputs, columns, vision) if vision and shapes else (),
    )


def _stated_implementation(model_config: ModelConfig) -> Implementation | None:
    """Return the Cosmos attention implementation that the model config names, if any."""
    name: Any = model_config.attn_implementation if model_config.attn_implementation in IMPLEMENTATIONS else None
    # A Cosmos model's config says two_way even when multiview is on, which only the attention scope shows.
    if model_config.attention_scope and name in (None, "two_way"):
        return "multiview"
    return name


def _require_supertokens(layout: Layout, items: VisionItems, vision: Media) -> None:
    """Refuse a pack in which some clip, with its action slots, does not have a full split to itself."""
    splits = layout.splits
    clip_starts = vision.indexes[offsets(vision.sizes)[:-1]]
    clip_splits = find_run(splits.start, clip_starts)
    in_full_split = splits.mode[clip_splits] == Mode.FULL
    fits = items.frames * items.frame_sizes <= splits.length[clip_splits]
    shares_a_split = len(np.unique(clip_splits)) < len(clip_splits)
    if shares_a_split or not (in_full_split & fits).all():
        raise SeqvizError(
            f"Supertokens need one clip in each full split, with {items.action_slots} action slots before each frame. "
            "Give every sample actions, or none."
        )


# The keys that only a Cosmos dump has. None of them has an alias.
_ROLES: Roles = {
    **{f"{name}.{part}": () for name in _KIND_OF_STREAM for part in STREAM_PARTS},
    **dict.fromkeys((CAPTIONS, CAPTION_VIEWS), ()),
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
    derive=with_further_streams,
    read=_read_columns,
    finish=_with_runtime,
)
