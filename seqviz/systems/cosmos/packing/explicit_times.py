"""The times that UniAE gives a clip's latent frames: the right edge of the pixel frames that each one covers."""

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.schema import Options


def uniae_times(frames: int, options: Options) -> tuple[float, ...]:
    """One for each latent frame of a clip of this many pixel frames."""
    options.require_uniae_chunks()
    tcf, pad = options.temporal_compression_factor, options.uniae_pad_frames
    run = options.uniae_chunk_frames - 2 * pad
    most = 1 + -(-(frames - 1) // run) * options.uniae_chunk_frames // tcf
    limits.require_within(min(most, frames + 2 * pad * most), limits.FRAME_SEGMENTS, "latent frames", "Use fewer.")
    times = [0.0]
    for first in range(1, frames, run):
        last = min(first + run, frames) - 1
        padded = last - first + 1 + 2 * pad
        if padded % tcf:
            short, long = frames - padded % tcf, frames + -padded % tcf
            raise SeqvizError(
                f"UniAE pads the last run of {frames} frames to {padded}, which {tcf} does not divide. "
                f"Give {max(short, first)} or {long} frames."
            )
        times += [min(max(first + stop - 1 - pad, first), last) / tcf for stop in range(tcf, padded + 1, tcf)]
    return tuple(times)
