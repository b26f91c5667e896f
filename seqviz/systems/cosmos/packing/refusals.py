"""Refuse samples that combine cameras, LiDAR, controls, groups or explicit times in ways that Cosmos cannot pack."""

from collections.abc import Sequence

from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.packing.samples import Sample
from seqviz.systems.cosmos.schema import EXPLICIT_TIMES, Options


def require_packable(sample: Sample, options: Options, explicit: bool) -> None:
    """Raise if the sample does not fit the options. `explicit` says whether the pack takes explicit times."""
    if explicit and sample.action:
        raise SeqvizError(f"{EXPLICIT_TIMES} has no times for actions. Remove them, or use latent_index.")
    if explicit and sample.latents and not sample.times:
        raise SeqvizError(f"{EXPLICIT_TIMES} needs each vision item's temporal_positions. Give one number a frame.")
    if not sample.is_extended:
        return
    used = {
        "views": sample.has_cameras,
        "temporal_positions": sample.times,
        "temporal_position_groups": sample.groups,
        "control_weights": sample.weights,
        "lidar": sample.lidar,
    }
    key = next(name for name, value in used.items() if value)
    if not options.mrope:
        raise SeqvizError(f"{key} needs three position rows. Set position_embedding_type: unified_3d_mrope.")
    if options.video_temporal_causal:
        raise SeqvizError(f"supertokens have no rule for {key}. Remove it, or turn video_temporal_causal off.")
    if sample.times and not explicit:
        raise SeqvizError(
            f"temporal_positions are refused in latent_index mode. Set vision_temporal_position_mode: {EXPLICIT_TIMES}."
        )
    items = len(sample.latents)
    if sample.groups and len(sample.groups) != items:
        raise SeqvizError(
            f"there are {len(sample.groups)} temporal_position_groups for {items} vision items. Give an integer or "
            "null for each: context first, target last."
        )
    if sample.groups and sample.share_temporal_positions and items > 1:
        raise SeqvizError("temporal_position_groups and share_temporal_positions both place the items. Keep one.")
    if sample.weights and len(sample.weights) != items - 1:
        raise SeqvizError(
            f"there are {len(sample.weights)} control_weights for {items - 1} context items. Give one for each."
        )


def require_weights_on_all(samples: Sequence[Sample]) -> None:
    """Raise if only some of the samples with vision have control weights."""
    last_with = last_without = None
    for number, sample in enumerate(samples):
        if sample.latents and sample.weights:
            last_with = number
        elif sample.latents:
            last_without = number
    if last_with is not None and last_without is not None:
        raise SeqvizError(
            f"samples[{last_without}]: it has no control_weights, but samples[{last_with}] has. Give them to "
            "every sample with vision, or to none."
        )


def require_explicit_options(options: Options) -> None:
    """Raise if an option is set that explicit times cannot be combined with."""
    for key, off in (("video_temporal_causal", "false"), ("initial_mrope_temporal_offset", "0")):
        if getattr(options, key):
            raise SeqvizError(f"options.{key}: {EXPLICIT_TIMES} refuses it. Set it to {off}, or use latent_index.")
