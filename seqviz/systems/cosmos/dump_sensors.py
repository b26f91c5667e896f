"""The cameras, controls and LiDAR of a Cosmos dump."""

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
    """Cameras and controls, under the names that the packer gives them."""
    media = [each for each in columns.media if each.kind.grid and has_grids(columns, each)]
    cameras = next((views_of(inputs, columns, each) for each in media if each.kind is IMAGE), ())
    if not (cameras or "control_weights" in inputs or any(each.kind is LIDAR for each in media)):
        return
    for medium in media:
        assert medium.shapes is not None
        edges, found = offsets(medium.sizes).tolist(), defaultdict(list)
        numbers = expand_runs(counts := _item_counts(columns, medium))[1].tolist()
        targets = set((offsets(counts)[1:] - 1).tolist())
        for item, frames in enumerate(medium.shapes[:, 0].tolist()):
            views = cameras[item] if cameras and medium.kind is IMAGE else 1
            title = "" if item in targets else f"control {numbers[item]}"
            for view, tokens in enumerate(medium.indexes[edges[item] : edges[item + 1]].reshape(views, -1)):
                camera = view if views > 1 else None
                found[segments.item_kind(medium.kind.modality, frames > views, title, camera)].append(tokens)
        yield from ((kind, np.concatenate(tokens)) for kind, tokens in found.items())


def _item_counts(columns: DumpColumns, medium: Media) -> Ints:
    """For each sample that has this stream."""
    return np.unique(columns.document[medium.indexes[offsets(medium.sizes)[:-1]]], return_counts=True)[1]


def views_of(inputs: DumpInputs, columns: DumpColumns, vision: Media) -> list[int]:
    """Empty for one camera each, and where the counts do not fit the items, which is a finding."""
    views = inputs.flat(VIEWS)
    # A training batch counts cameras by sample. They are separate views if its flag is there, whatever its value.
    if views is None and "enable_per_camera_vae_encoding" in inputs and "sample_n_views" in inputs:
        counts, by_sample = _item_counts(columns, vision), inputs["sample_n_views"].whole.ravel()
        views = np.repeat(by_sample, counts) if len(by_sample) == len(counts) else None
    return views.tolist() if views is not None and _views_fit(views, vision) and (views > 1).any() else []


def _views_fit(views: Ints, vision: Media) -> bool:
    assert vision.shapes is not None
    in_range = len(views) == len(vision.shapes) and ((views >= 1) & (views <= MOST_VIEWS)).all()
    return bool(in_range and not (vision.shapes[:, 0] % views).any())


def misfit_lists(inputs: DumpInputs, columns: DumpColumns) -> Iterator[Finding]:
    """The network finds cameras and controls by these lists, where seqviz finds them by the indexes."""
    for medium in (each for each in columns.media if each.kind.grid and len(each.indexes)):
        counts, name = _item_counts(columns, medium), medium.kind.modality.name.lower()
        wanted = {f"num_{name}_items_per_sample": counts}
        if medium.kind is IMAGE:
            wanted["vision_item_split_lens"] = medium.sizes
            if VIEWS in inputs and not _views_fit(inputs[VIEWS].whole.ravel(), medium):
                yield _misfit(inputs[VIEWS].key, "Give each vision item a count of cameras that divides its frames.")
            if "control_weights" in inputs and inputs["control_weights"].values.size not in (0, (counts - 1).sum()):
                yield _misfit(inputs["control_weights"].key, "Give one weight for each vision item before the target.")
        for role, right in wanted.items():
            given = inputs.flat(role)
            # A sample without the stream may be given any count, since the packer does not read it.
            if given is not None and role.startswith("num") and len(given) == len(columns.starts):
                given = given[np.unique(columns.document[medium.indexes])]
            if given is not None and len(given) and not np.array_equal(given, right):
                yield _misfit(inputs[role].key, f"The indexes and shapes give {right[:8].tolist()}.")


def _misfit(key: str, fix: str) -> Finding:
    message = f"{key} does not fit the pack's items, so the network would cut cameras or controls in the wrong places."
    return Finding("item-lists-disagree", "error", message, fix, topic="mask")


def weights_of(inputs: DumpInputs, columns: DumpColumns, vision: Media) -> list[tuple[float, ...]]:
    counts = _item_counts(columns, vision) - 1
    if "control_weights" not in inputs or (values := inputs["control_weights"].values.ravel()).size != counts.sum():
        return []
    return [tuple(each.tolist()) for each in np.split(values, offsets(counts)[1:-1])]


def noisy_by_condition_mask(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """Without loss indexes, as at inference, `condition_mask` still says which frames are noisy."""
    for medium in (each for each in columns.media if each.kind.grid and each.fits):
        name = medium.kind.modality.name.lower()
        if f"{name}.mse_loss_indexes" in inputs or f"{name}.condition_mask" not in inputs:
            continue
        assert medium.shapes is not None
        clean, frames = inputs[f"{name}.condition_mask"].values.ravel() > 0, medium.shapes[:, 0]
        if len(clean) == frames.sum():
            denoised = np.zeros(columns.length, dtype=bool) if columns.denoised is None else columns.denoised.copy()
            denoised[medium.indexes] = ~np.repeat(clean, np.repeat(medium.shapes[:, 1:].prod(axis=1), frames))
            columns = replace(columns, denoised=denoised)
    return columns
