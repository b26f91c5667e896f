"""Each stream of a sample in seconds and in mRoPE time, to see whether they keep step."""

import numpy as np

from seqviz.core.layout import Modality
from seqviz.core.layout.items import items_of
from seqviz.core.layout.timeline import Timeline
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.segments import NULL_SLOT

_MOST_POINTS = 400


def timelines(pack: Pack, sample: int, sound_fps: float) -> list[Timeline]:
    """Video, LiDAR, actions and sound, all counted from the clock at which the sample's media start."""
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
        hidden = {Modality.VISION: (len(source.latents) - 1) * source.share_temporal_positions}
        hidden[Modality.LIDAR] = len(source.lidar_latents) - 1
        items = [item for item in items if item.number >= hidden.get(item.kind.modality, 0)]
    video_fps = (source.vision and source.vision.fps) or options.base_fps
    result = []
    for item in items:
        modality, segment = item.kind.modality, item.segments[0]
        own_fps = getattr(streams[modality], "fps", None)
        fps = own_fps or (sound_fps if modality is Modality.SOUND else video_fps)
        per_second = fps / compression.get(modality, 1)
        frames = np.unique(np.linspace(0, item.frames - 1, min(item.frames, _MOST_POINTS)).astype(np.int64))
        times = item.times(layout, frames).astype(np.float64)
        speed = float(table.base_rate[segment]) if table.rate[segment] else per_second * int(table.step[segment])
        # A later camera's offset is its place in the item, and no delay.
        seconds = (frames + (0 if item.kind.camera else table.offset[segment])) / per_second
        if modality is Modality.VISION and source.times:
            seconds = np.array(source.times[item.number])[frames] / per_second
            speed = options.base_fps / tcf if options.enable_fps_modulation and own_fps else per_second
        label, camera = item.kind.label, item.kind.camera
        result.append(Timeline(modality, label, fps, own_fps is None, seconds, times - origin, origin, speed, camera))
    return result
