"""Each stream of a sample in seconds and in mRoPE time, to show whether the streams stay in step."""

import numpy as np

from seqviz.core.layout import Modality
from seqviz.core.layout.items import items_of
from seqviz.core.layout.timeline import Timeline
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.segments import NULL_SLOT

_MAX_POINTS = 400


def timelines(pack: Pack, sample: int, sound_fps: float) -> list[Timeline]:
    """Return a timeline for each item of a sample, counted from the clock at which the sample's media start.

    `sound_fps` is the rate to assume for sound that states none. Other such streams take the video's rate.
    """
    layout, table, options = pack.layout, pack.layout.segments, pack.options
    source = pack.samples[pack.entry_of(sample)]
    streams = {
        Modality.VISION: source.vision,
        Modality.LIDAR: source.lidar,
        Modality.ACTION: source.action,
        Modality.SOUND: source.sound,
    }
    tcf = options.temporal_compression_factor
    compression = {Modality.VISION: tcf, Modality.LIDAR: options.lidar_temporal_compression_factor or tcf}
    items = [item for item in items_of(layout, sample) if item.kind.modality in streams and item.kind != NULL_SLOT]
    origin = min((float(table.clock[item.segments[0]]) for item in items), default=0.0)
    if source.is_extended:
        # A control that shares its target's times would only hide the target's line.
        first_shown = {Modality.LIDAR: len(source.lidar_latents) - 1}
        if source.share_temporal_positions:
            first_shown[Modality.VISION] = len(source.latents) - 1
        items = [item for item in items if item.number >= first_shown.get(item.kind.modality, 0)]
    video_fps = (source.vision and source.vision.fps) or options.base_fps
    result = []
    for item in items:
        modality, segment = item.kind.modality, item.segments[0]
        stated_fps = getattr(streams[modality], "fps", None)
        fps = stated_fps or (sound_fps if modality is Modality.SOUND else video_fps)
        latent_fps = fps / compression.get(modality, 1)
        frames = np.unique(np.linspace(0, item.frames - 1, min(item.frames, _MAX_POINTS)).astype(np.int64))
        times = item.times(layout, frames).astype(np.float64)
        speed = float(table.base_rate[segment]) if table.rate[segment] else latent_fps * int(table.step[segment])
        # A later camera's offset is its place in the item, and no delay.
        seconds = (frames + (0 if item.kind.camera else table.offset[segment])) / latent_fps
        if modality is Modality.VISION and source.times:
            seconds = np.array(source.times[item.number])[frames] / latent_fps
            speed = options.base_fps / tcf if options.enable_fps_modulation and stated_fps else latent_fps
        label, camera = item.kind.label, item.kind.camera
        result.append(
            Timeline(modality, label, fps, stated_fps is None, seconds, times - origin, origin, speed, camera)
        )
    return result
