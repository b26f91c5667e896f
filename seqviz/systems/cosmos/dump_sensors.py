"""Read the cameras, controls and LiDAR of a Cosmos dump, and check the lists that describe them.

An item is one image, video or LiDAR clip. In each stream, a sample's last item is its target and the earlier ones are
controls. The cameras (views) of one item are concatenated along its frame axis.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.core.layout import Finding, Kind, Modality
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, expand_runs, offsets
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.layout import has_grids
from seqviz.systems.cosmos.packing import segments
from seqviz.systems.cosmos.schema import MOST_VIEWS

LIDAR = segments.item_kind(Modality.LIDAR, True)
VIEWS = "num_views_per_vision_item"


def sensor_kinds(inputs: DumpInputs, columns: DumpColumns) -> Iterator[tuple[Kind, Ints]]:
    """Yield the tokens of each camera and control, with the kind that seqviz's packer would give them."""
    media = [medium for medium in columns.media if medium.kind.grid and has_grids(columns, medium)]
    views_per_item = next((views_of(inputs, columns, medium) for medium in media if medium.kind is IMAGE), ())
    if not (views_per_item or "control_weights" in inputs or any(medium.kind is LIDAR for medium in media)):
        return
    for medium in media:
        if medium.kind.modality is Modality.OTHER:
            continue
        assert medium.shapes is not None
        item_offsets = offsets(medium.sizes).tolist()
        items_per_sample = _items_per_sample(columns, medium)
        number_in_sample = expand_runs(items_per_sample)[1].tolist()
        targets = set((offsets(items_per_sample)[1:] - 1).tolist())
        tokens_by_kind = defaultdict(list)
        for item, frames in enumerate(medium.shapes[:, 0].tolist()):
            views = views_per_item[item] if views_per_item and medium.kind is IMAGE else 1
            title = "" if item in targets else f"control {number_in_sample[item]}"
            is_video = frames > views
            item_tokens = medium.indexes[item_offsets[item] : item_offsets[item + 1]]
            for view, tokens in enumerate(item_tokens.reshape(views, -1)):
                camera = view if views > 1 else None
                tokens_by_kind[segments.item_kind(medium.kind.modality, is_video, title, camera)].append(tokens)
        for kind, token_arrays in tokens_by_kind.items():
            yield kind, np.concatenate(token_arrays)


def _items_per_sample(columns: DumpColumns, medium: Media) -> Ints:
    """Count a stream's items in each sample. Samples without the stream are left out."""
    first_tokens = medium.indexes[offsets(medium.sizes)[:-1]]
    _, counts = np.unique(columns.document[first_tokens], return_counts=True)
    return counts


def views_of(inputs: DumpInputs, columns: DumpColumns, vision: Media) -> list[int]:
    """Return the number of cameras of each vision item.

    The list is empty if every item has one camera, or if the dump's counts do not fit its items.
    """
    views = inputs.flat(VIEWS)
    # A training batch counts cameras per sample. Cosmos treats them as separate views whenever the key
    # `enable_per_camera_vae_encoding` is present, whatever its value.
    if views is None and "enable_per_camera_vae_encoding" in inputs and "sample_n_views" in inputs:
        items_per_sample = _items_per_sample(columns, vision)
        views_per_sample = inputs["sample_n_views"].whole.ravel()
        if len(views_per_sample) == len(items_per_sample):
            views = np.repeat(views_per_sample, items_per_sample)
    if views is None or not _views_fit(views, vision) or (views == 1).all():
        return []
    return views.tolist()


def _views_fit(views: Ints, vision: Media) -> bool:
    """Whether there is one camera count for each item, which divides that item's frames."""
    assert vision.shapes is not None
    in_range = len(views) == len(vision.shapes) and ((views >= 1) & (views <= MOST_VIEWS)).all()
    return bool(in_range and not (vision.shapes[:, 0] % views).any())


def item_list_findings(inputs: DumpInputs, columns: DumpColumns) -> Iterator[Finding]:
    """Report the per-item and per-sample lists that disagree with the dump's token indexes.

    The network finds cameras and controls from these lists, while seqviz finds them from the indexes. If the two
    disagree, the network does something other than what is drawn.
    """
    for medium in columns.media:
        if not medium.kind.grid or not len(medium.indexes):
            continue
        items_per_sample = _items_per_sample(columns, medium)
        stream = medium.kind.stream
        expected_lists = {f"num_{stream}_items_per_sample": items_per_sample}
        if medium.kind is IMAGE:
            expected_lists["vision_item_split_lens"] = medium.sizes
            if VIEWS in inputs and not _views_fit(inputs[VIEWS].whole.ravel(), medium):
                yield _disagreement(
                    inputs[VIEWS].key, "Give each vision item a count of cameras that divides its frames."
                )
            control_count = (items_per_sample - 1).sum()
            if "control_weights" in inputs and inputs["control_weights"].values.size not in (0, control_count):
                yield _disagreement(
                    inputs["control_weights"].key, "Give one weight for each vision item before the target."
                )
        for role, expected in expected_lists.items():
            given = inputs.flat(role)
            if given is None:
                continue
            # A sample without the stream may be given any count, since the packer does not read it.
            if role.startswith("num") and len(given) == len(columns.starts):
                given = given[np.unique(columns.document[medium.indexes])]
            if len(given) and not np.array_equal(given, expected):
                yield _disagreement(inputs[role].key, f"The indexes and shapes give {expected[:8].tolist()}.")


def _disagreement(key: str, fix: str) -> Finding:
    message = f"{key} does not fit the pack's items, so the network would cut cameras or controls in the wrong places."
    return Finding("item-lists-disagree", "error", message, fix, topic="mask")


def weights_of(inputs: DumpInputs, columns: DumpColumns, vision: Media) -> list[tuple[float, ...]]:
    """Return the weights of each sample's controls. The list is empty unless the dump has one for every control."""
    if "control_weights" not in inputs:
        return []
    controls_per_sample = _items_per_sample(columns, vision) - 1
    weights = inputs["control_weights"].values.ravel()
    if weights.size != controls_per_sample.sum():
        return []
    return [tuple(of_sample.tolist()) for of_sample in np.split(weights, offsets(controls_per_sample)[1:-1])]


def noisy_by_condition_mask(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """Mark the noisy tokens from `condition_mask` in streams that have no loss indexes, as at inference."""
    for medium in columns.media:
        if not (medium.kind.grid and medium.fits):
            continue
        stream = medium.kind.stream
        if f"{stream}.mse_loss_indexes" in inputs or f"{stream}.condition_mask" not in inputs:
            continue
        assert medium.shapes is not None
        frame_is_clean = inputs[f"{stream}.condition_mask"].values.ravel() > 0
        frames_per_item = medium.shapes[:, 0]
        if len(frame_is_clean) == frames_per_item.sum():
            tokens_per_frame = np.repeat(medium.shapes[:, 1:].prod(axis=1), frames_per_item)
            denoised = np.zeros(columns.length, dtype=bool) if columns.denoised is None else columns.denoised.copy()
            denoised[medium.indexes] = ~np.repeat(frame_is_clean, tokens_per_frame)
            columns = replace(columns, denoised=denoised)
    return columns
