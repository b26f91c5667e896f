"""The times that UniAE gives a clip's latent frames: the right edge of the pixel frames that each one covers."""

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.schema import Options


def uniae_times(frames: int, options: Options) -> tuple[float, ...]:
    """Return the time of each latent frame, for a clip of `frames` pixel frames.

    Frame 0 is encoded alone. The others are cut into runs, and each run is padded at both ends by repeating its
    first and last frame. A latent frame's time is the number of the last pixel frame in it, divided by the temporal
    compression factor.
    """
    options.require_uniae_chunks()
    tcf, pad = options.temporal_compression_factor, options.uniae_pad_frames
    run_length = options.uniae_chunk_frames - 2 * pad
    run_count = -(-(frames - 1) // run_length)
    upper_bound = 1 + run_count * options.uniae_chunk_frames // tcf
    upper_bound = min(upper_bound, frames + 2 * pad * upper_bound)
    limits.require_within(upper_bound, limits.FRAME_SEGMENTS, "latent frames", "Use fewer.")
    times = [0.0]
    for first in range(1, frames, run_length):
        last = min(first + run_length, frames) - 1
        padded = last - first + 1 + 2 * pad
        if padded % tcf:
            fewer, more = frames - padded % tcf, frames + -padded % tcf
            raise SeqvizError(
                f"UniAE pads the last run of {frames} frames to {padded}, which {tcf} does not divide. "
                f"Give {max(fewer, first)} or {more} frames."
            )
        for stop in range(tcf, padded + 1, tcf):
            right_edge = first - pad + stop - 1
            times.append(min(max(right_edge, first), last) / tcf)
    return tuple(times)
