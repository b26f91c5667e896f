"""The NVIDIA Cosmos system: its sequence packer, its attention, and the files that it reads and writes.

It adds two config layouts. `cosmos` packs samples as Cosmos does, and `splits` builds a Cosmos-style mask from splits
that the user lists. `SYSTEM` refers to its parts as "module:name" strings, so that they are imported only when used.
"""

from seqviz.core.batch import Batch, Traits
from seqviz.core.layout import Modality
from seqviz.core.registry import Packer, Page, System
from seqviz.systems.cosmos.presets import DEFAULT_PRESET, PRESETS, TRAITS


def _has_video(batch: Batch) -> bool:
    """Whether this is a Cosmos batch with video. A version 1 snapshot names no system, but records supertokens."""
    saved_as_supertokens = batch.position_basis == "specified" and bool(batch.model_config.video_temporal_causal)
    return (batch.system == "cosmos" or saved_as_supertokens) and Modality.VISION in batch.layout.modality_counts


SYSTEM = System(
    name="cosmos",
    findings=(
        "action-clock-drift",
        "attention-falls-back",
        "attention-refuses",
        "axis-dropped",
        "bfloat16-merges-times",
        "cameras-differ-in-time",
        "cameras-share-positions",
        "condition-out-of-range",
        "context-parallel-heads",
        "continuation-action-time",
        "controls-replace-mask",
        "empty-full-split",
        "grids-do-not-tile",
        "groups-overlap",
        "item-lists-disagree",
        "items-isolated",
        "lidar-factor-null",
        "lidar-isolated",
        "multiview-assumed-off",
        "natten-setting-ignored",
        "ordinal-pairing",
        "over-budget",
        "pixels-dropped",
        "rows-left-out",
        "scope-ignored",
        "sound-clock-drift",
        "supertoken-actions-clean",
        "supertoken-closing-token",
        "supertoken-sound",
        "wide-item-moves-clock",
    ),
    packers={
        "cosmos": Packer(
            f"{__name__}.schema:Schema",
            f"{__name__}.configured:pack",
            TRAITS,
            f"{__name__}.switches:cosmos_switches",
            f"{__name__}.pages.form:cosmos_sample",
            clips_of=f"{__name__}.clips:clips_of",
            config_of_clips=f"{__name__}.clips:config_of_clips",
        ),
        "splits": Packer(
            f"{__name__}.splits:Schema",
            f"{__name__}.splits:pack",
            Traits(splits=True),
            f"{__name__}.splits:splits_switches",
            f"{__name__}.pages.form:splits_sample",
        ),
    },
    presets=PRESETS,
    samples={
        "rule-": "Masks written as rules",
        "tiny-": "Token by token",
        "cosmos-": "Cosmos3 workloads",
        "multiview-": "Cameras, controls and LiDAR",
        "supertokens-": "Supertokens",
        "attention-": "Sparse attention",
        "large-": "Large packs",
    },
    pages=(
        Page(
            title="Supertokens",
            about="by frame",
            hint="Each row is one latent frame as the model reads it: action slots, then patches. A row sees the "
            "text, itself and the rows above.",
            draw=f"{__name__}.pages.supertokens:supertokens_panel",
            applies=_has_video,
            otherwise="Supertokens are made of a Cosmos batch's video, and this one has none.",
            sample="supertokens-training",
        ),
    ),
    conventions=(f"{__name__}.dump:COSMOS", f"{__name__}.dump:SPLITS"),
    contributions={
        "files.importers": f"{__name__}.importers.opening",
        "home.panels": f"{__name__}.pages.origins:origins_panel",
        "mask.query_panels": f"{__name__}.pages.cameras:cameras_panel",
        "runtime.views": f"{__name__}.pages.runtime:runtime_views",
        "cost.panels": f"{__name__}.pages.clips:clips_panel",
        "report.sections": f"{__name__}.figures.sections:report_sections",
        "pack.summaries": f"{__name__}.importers.explaining:summary_lines",
        "plan.shape_pricers": f"{__name__}.pricing:price_shapes",
    },
    defaults={
        "config.layout": "cosmos",
        "plan.preset": DEFAULT_PRESET,
        "plan.sample_table": "datasets/video-mix.csv",
        "home.sample": "tiny-video-with-actions",
        "positions.sample": "tiny-sound-and-actions",
        "compare.sample": "cosmos-policy",
    },
)
