"""Reads WAV, FLAC and MP3 files, through libsndfile."""

import io
import re
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.errors import SeqvizError

_EXPORT_AGAIN = "Export it again as WAV, FLAC or MP3."
# Recorders that write to a pipe cannot go back to fill in the size, and leave 0 or a number near the largest.
_UNKNOWN_SIZE = 0x7FFF_0000
# What libsndfile logs when a WAV's header declares more bytes of audio than the file has.
_TRUNCATION_LOG_LINE = re.compile(r"^data : (?P<declared>\d+) \(should be (?P<actual>\d+)\)", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Recording:
    """A sound file whose header has been read. Slice it, as in `recording[:16_000]`, to decode part of its audio."""

    sample_rate: int
    channels: int
    frames: int  # audio samples in each channel
    content: bytes

    def __len__(self) -> int:
        return self.frames

    def __getitem__(self, frames: slice) -> NDArray[np.float32]:
        """Decode these frames to floats between -1 and 1, and average the channels."""
        start, stop, _ = frames.indices(self.frames)
        try:
            values, _ = soundfile.read(
                io.BytesIO(self.content), stop - start, start, dtype="float32", always_2d=True, fill_value=0
            )
        except soundfile.LibsndfileError as error:
            raise SeqvizError(f"this sound file is damaged ({error.error_string}) {_EXPORT_AGAIN}") from None
        # A file of floats can hold NaN, or values so large that their mean would overflow.
        return np.nan_to_num(values).clip(-1e6, 1e6).mean(axis=1)


def parse_recording(content: bytes) -> Recording:
    """Read the header of a sound file. Refuse a file that is damaged, cut short or too long."""
    content = _repair_wav_header(content)
    try:
        info = soundfile.info(io.BytesIO(content))
    except soundfile.LibsndfileError as error:
        raise SeqvizError(f"this is no sound file, or a damaged one ({error.error_string}) {_EXPORT_AGAIN}") from None
    # libsndfile reads as much as there is of a file that was cut short, and only logs that it was.
    if sizes := _TRUNCATION_LOG_LINE.search(info.extra_info):
        declared, actual = int(sizes["declared"]), int(sizes["actual"])
        if actual < declared < _UNKNOWN_SIZE:
            raise SeqvizError(
                f"the WAV file is cut short: it has {actual:,} of its {declared:,} bytes of samples. "
                "Copy or export it again."
            )
    limits.require_within(info.frames * info.channels, limits.FILE_BYTES, "samples", "Use a shorter recording.")
    return Recording(info.samplerate, info.channels, info.frames, content)


def _repair_wav_header(content: bytes) -> bytes:
    """Repair the two mistakes of WAV writers that libsndfile does not tolerate. Other files are returned unchanged.

    A WAV file is "RIFF", its size, "WAVE", and then chunks. A chunk is a four-byte name, a four-byte size and a body.
    """
    data_start = content.find(b"data", 12, 2**16)
    if content[:4] != b"RIFF" or data_start < 0:
        return content

    # A writer that never closed its file leaves the data's size at 0. The largest size means "read to the end".
    was_closed = int.from_bytes(content[4:8], "little") == len(content) - 8
    if not was_closed and content[data_start + 4 : data_start + 8] == bytes(4):
        return content[: data_start + 4] + b"\xff" * 4 + content[data_start + 8 :]

    # Chunks must start at even offsets, but some writers forget the pad byte after a chunk of odd size.
    format_start = content.find(b"fmt ", 12, data_start)
    for chunk_start in (format_start, data_start):
        if chunk_start > 0 and chunk_start % 2 == 1:
            return content[:chunk_start] + b"\0" + content[chunk_start:]
    return content
