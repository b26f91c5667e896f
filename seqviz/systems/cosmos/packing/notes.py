"""Findings about packs that are faithful to Cosmos, but may surprise the user. Each is reported once per batch."""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np

from seqviz.core.layout import Finding, Modality, Mode
from seqviz.core.layout.findings import span_tokens
from seqviz.core.layout.items import grids_of
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.timeline import Timeline, drift, head_start, target_video
from seqviz.core.run_lengths import round_to_dtype, run_starts
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.samples import Sample, SlotCase
from seqviz.systems.cosmos.packing.sensor_notes import camera_times, sensor_warnings
from seqviz.systems.cosmos.packing.timeline import timelines
from seqviz.systems.cosmos.schema import AUGUST_2026

_USUAL_SOUND_FPS = 25


def pack_findings(pack: Pack) -> Iterator[Finding]:
    rules = [dropped_conditions, over_budget, _empty_generation, _supertoken_notes]
    if pack.options.mrope:
        rules += [_sound_drift, _action_drift, _wide_item, _low_precision, sensor_warnings, camera_times]
    for rule in rules:
        yield from rule(pack)


def dropped_conditions(pack: Pack) -> Iterator[Finding]:
    """Report conditioning indexes that lie outside their stream, which Cosmos drops silently."""
    for number, (sample, case) in enumerate(zip(pack.samples, pack.cases, strict=True)):
        # This runs on every batch of a loader, so skip the common sample quickly.
        if not ((sample.vision and sample.vision.clean) or sample.action or sample.sound or sample.lidar):
            continue
        for name, stream in (
            ("vision", sample.vision),
            ("LiDAR", sample.lidar),
            ("action", None if case else sample.action),  # actions in supertokens are always clean
            ("sound", sample.sound),
        ):
            if not stream or not stream.clean or isinstance(stream.clean, range):
                continue
            dropped = [index for index in stream.clean if not 0 <= index < stream.length]
            if dropped:
                yield Finding(
                    "condition-out-of-range",
                    "warning",
                    f"samples[{number}]: the {name} conditioning indexes {dropped[:8]} are out of range and are "
                    "dropped, so they condition nothing.",
                    f"Use 0 to {stream.length - 1}." + (_count_hint(sample) if name == "vision" else ""),
                    topic="layout",
                )
                return


def _count_hint(sample: Sample) -> str:
    return " They count the latent frames of one camera." if sample.has_cameras else " They count latent frames."


def over_budget(pack: Pack) -> Iterator[Finding]:
    budget, length = pack.options.max_num_tokens, pack.length
    if budget and length > budget:
        yield Finding(
            "over-budget",
            "warning",
            f"The pack has {length:,} tokens, {length - budget:,} over its budget of {budget:,}. The packer does "
            "not check this.",
            "Remove samples, or raise max_num_tokens.",
            tokens=span_tokens(budget, length),
            topic="layout",
        )


def _empty_generation(pack: Pack) -> Iterator[Finding]:
    splits = pack.layout.splits
    empty = splits.document[(splits.mode == Mode.FULL) & (splits.length == 0)]
    if len(empty):
        message = f"Sample {empty[0]} has only text, yet it keeps a full split of length 0, which repeats an offset."
        yield Finding("empty-full-split", "note", message, topic="layout")


def _supertoken_notes(pack: Pack) -> Iterator[Finding]:
    if pack.media.action_slots:
        message = "Actions in supertokens are always clean: they never carry loss, whatever condition_steps says."
        yield Finding("supertoken-actions-clean", "note", message, topic="supertokens")
    if SlotCase.CONTINUATION in pack.cases and pack.options.cosmos_release != AUGUST_2026:
        message = (
            "In a continuation, a supertoken's first action shares its frame's time. In training, the last one does."
        )
        yield Finding("continuation-action-time", "note", message, topic="supertokens")


def _sound_drift(pack: Pack) -> Iterator[Finding]:
    yield from _drift(pack, Modality.SOUND, "sound-clock-drift")


def _action_drift(pack: Pack) -> Iterator[Finding]:
    yield from _drift(pack, Modality.ACTION, "action-clock-drift")


def _drift(pack: Pack, modality: Modality, rule: str) -> Iterator[Finding]:
    """Report the samples in which a stream does not keep step with the video. Those with one remedy share a note."""
    notes: dict[Hashable, tuple[str, str] | None] = {}
    message_by_fix: dict[str, str] = {}
    samples_by_fix: Counter[str] = Counter()
    numbers = pack.first_samples.tolist()
    for number, next_number, sample, case in zip(
        numbers, [*numbers[1:], pack.layout.sample_count], pack.samples, pack.cases, strict=False
    ):
        stream = getattr(sample, modality.label)
        if not (stream and stream.length > 1 and sample.vision):
            continue
        # Timelines are slow to make, so samples whose clocks are set alike are judged together.
        clocks = (stream.fps, sample.vision.fps, case, tuple(sample.latents[:-1]), sample.share_temporal_positions)
        if clocks not in notes:
            notes[clocks] = _drift_note(pack, number, sample, modality)
        if note := notes[clocks]:
            message, fix = note
            message_by_fix.setdefault(fix, message)
            samples_by_fix[fix] += next_number - number
    for fix, message in message_by_fix.items():
        if others := samples_by_fix[fix] - 1:
            message += f" They are also out of step in {pluralize(others, 'other sample')}."
        yield Finding(rule, "note", message, fix, topic="positions")


def _drift_note(pack: Pack, number: int, sample: Sample, modality: Modality) -> tuple[str, str] | None:
    """Return the message and the fix for one sample, or None if its stream keeps step with its video."""
    lines = timelines(pack, number, _USUAL_SOUND_FPS)
    stream, video = [line for line in lines if line.modality is modality][-1], target_video(lines)
    if video is None:
        return None
    at_start, at_end = head_start(stream, video), drift(stream, video)
    sentences, fixes = [], []
    if at_start:
        side = "after" if at_start > 0 else "before"
        sentences.append(f"{modality.label} starts {abs(at_start):.4g} positions {side} its target video.")
        if len(sample.latents) > 1 and not sample.share_temporal_positions:
            fixes.append("The context items come first on the clock. share_temporal_positions starts them together.")
    if abs(at_end - at_start) > 1e-3:
        sentences.append(
            f"{'It' if sentences else modality.label} advances {stream.speed:g} positions a second and video "
            f"{video.speed:g}. After {stream.seconds[-1]:.3g} s they are {abs(at_end):.4g} positions apart."
        )
        fixes.append(_fix_for_speed(pack, stream, video))
    return (f"In sample {number}, {' '.join(sentences)}", " ".join(fixes).strip()) if sentences else None


def _fix_for_speed(pack: Pack, stream: Timeline, video: Timeline) -> str:
    """Advise the settings that are still missing for the two to advance alike."""
    options = pack.options
    without_fps = " and the ".join(line.modality.label for line in (video, stream) if line.assumed)
    if not options.enable_fps_modulation:
        return "Turn on enable_fps_modulation" + (", and give every stream its fps." if without_fps else ".")
    if without_fps:
        return f"Give the {without_fps} an fps, without which fps modulation does not apply."
    tcf = options.temporal_compression_factor
    if stream.modality is Modality.SOUND and options.sound_base_temporal_compression_factor != tcf:
        return f"sound_base_temporal_compression_factor: {tcf} aligns them. Cosmos3 ships without it."
    return ""


def _wide_item(pack: Pack) -> Iterator[Finding]:
    """Report a vision item whose height or width, and not its last frame, sets the clock of what follows it."""
    layout, table = pack.layout, pack.layout.segments
    last_segment = np.append(run_starts(table.sample, table.modality, table.item)[1:], len(table)) - 1
    last_segment = last_segment[table.modality[last_segment] == Modality.VISION]  # one per vision item
    sample = table.sample[last_segment]
    last_time = layout.times(last_segment, layout.tokens(table.stop[last_segment] - 1).frame)
    last_in_space = table.corner[last_segment] + np.maximum(table.height[last_segment], table.width[last_segment]) - 1
    # What follows is the next item, or the closing token at the sample's end.
    sample_ends = np.searchsorted(table.sample, sample, side="right") - 1
    following = np.minimum(last_segment + 1, sample_ends)
    following = np.where(table.modality[following] == Modality.VISION, following, sample_ends)
    wide = np.flatnonzero((last_in_space > np.ceil(last_time)) & (table.clock[following] == last_in_space + 1))
    if len(wide):
        item = wide[0]
        yield Finding(
            "wide-item-moves-clock",
            "note",
            f"In sample {sample[item]}, an item ends at time {last_time[item]:g}, but what follows starts at "
            f"{last_in_space[item] + 1}: the clock moves past its largest height or width too.",
            tokens=(int(table.start[following[item]]),),
            topic="positions",
        )


def _low_precision(pack: Pack) -> Iterator[Finding]:
    """Report frames of the longest clip that would share a time if positions were cast to bfloat16."""
    longest = max((sample.vision.length for sample in pack.samples if sample.vision), default=0)
    sample = pack.first_with(lambda candidate: candidate.vision and candidate.vision.length == longest)
    if sample is None:
        return
    target = [item for item in grids_of(pack.layout, sample) if item.kind.modality is Modality.VISION][-1]
    frames = np.arange(min(target.frames, 100_000))
    times = target.times(pack.layout, frames)
    distinct = len(np.unique(round_to_dtype(times, "bfloat16")))
    if distinct < len(frames):
        yield Finding(
            "bfloat16-merges-times",
            "note",
            f"Cast to bfloat16, the {len(frames)} frames of sample {sample} would have "
            f"{pluralize(distinct, 'distinct time')}, "
            f"because they start at {times[0]:,.0f}.",
            "Keep positions and rotary angles in float32.",
            topic="positions",
        )
