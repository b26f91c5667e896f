"""Findings about cameras, LiDAR and position groups that are faithful to Cosmos, but may surprise the user."""

from collections.abc import Iterator

from seqviz.core.layout import Finding, Modality
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.schema import EXPLICIT_TIMES


def sensor_warnings(pack: Pack) -> Iterator[Finding]:
    """Yield the findings that `pack_input_sequence` also raises as Python warnings."""
    yield from _overlapping_groups(pack)
    yield from _lidar_factor(pack)


def camera_times(pack: Pack) -> Iterator[Finding]:
    """Say whether one instant has the same position in every camera, since either answer can surprise."""
    number = pack.first_with(lambda sample: sample.has_cameras)
    if number is None:
        return
    sample = pack.samples[pack.entry_of(number)]
    if sample.times:
        frames = sample.latents[-1][0] // sample.views[-1]
        if sample.times[-1][:frames] == sample.times[-1][frames : 2 * frames]:
            message = (
                f"With explicit times, the cameras of sample {number} have identical positions, so positions do not "
                "tell one camera from another."
            )
            yield Finding("cameras-share-positions", "note", message, topic="positions")
        return
    table = pack.layout.segments
    camera_starts = table.start[(table.sample == number) & (table.modality == Modality.VISION) & (table.first == 0)]
    starts = camera_starts[[-sample.views[-1], -1]]  # of the target's first and last camera
    early, late = pack.layout.positions(pack.layout.tokens(starts))[0]
    message = (
        f"In sample {number}, one instant has another time in each camera: frame 0 is at {early:,.7g} in camera 0, "
        f"and at {late:,.7g} in camera {sample.views[-1] - 1}."
    )
    if sample.lidar:
        message += " LiDAR matches only camera 0."
    yield Finding(
        "cameras-differ-in-time",
        "note",
        message,
        f"vision_temporal_position_mode: {EXPLICIT_TIMES} gives every camera the same times.",
        tokens=(int(starts[1]),),
        topic="positions",
    )


def _overlapping_groups(pack: Pack) -> Iterator[Finding]:
    """A later member of a group sets the clock back, so the next new item lands where another already lies."""
    for number, sample in enumerate(pack.samples):
        groups = sample.groups
        if not groups:
            continue
        # An item gets new times if it has no group, or is the first of its group.
        has_new_times = [group is None or group not in groups[:item] for item, group in enumerate(groups)]
        newest = 0
        for item in range(1, len(groups)):
            if has_new_times[item] and not has_new_times[item - 1] and groups[item - 1] != groups[newest]:
                yield Finding(
                    "groups-overlap",
                    "warning",
                    f"samples[{number}]: vision item {item} is placed after item {item - 1}, which went back to its "
                    "group's time. It lands on the times of an earlier item, and the model cannot tell the two apart "
                    "by time.",
                    "Put the items without a group before the group's last member, as in [0, null, null, 0].",
                    topic="positions",
                )
                return
            if has_new_times[item]:
                newest = item


def _lidar_factor(pack: Pack) -> Iterator[Finding]:
    """Report LiDAR that takes the video's temporal compression factor, because it was given none."""
    options, tcf = pack.options, pack.options.temporal_compression_factor
    if options.lidar_temporal_compression_factor or tcf == 1 or not options.enable_fps_modulation:
        return
    if pack.first_with(lambda sample: sample.lidar and sample.lidar.fps) is not None:
        yield Finding(
            "lidar-factor-null",
            "warning",
            f"lidar_temporal_compression_factor is null, so it is taken as {tcf}. The LiDAR VAE keeps every sweep, so "
            f"sweeps lie {tcf} times too far apart in time.",
            "Set lidar_temporal_compression_factor: 1.",
            topic="positions",
        )
