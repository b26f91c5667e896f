"""Sound files, read by libsndfile."""

import io
import re
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.errors import SeqvizError

_EXPORT = "Export it again as WAV, FLAC or MP3."
# Recorders that write to a pipe cannot go back to fill in the size, and leave 0 or a number near the largest.
_UNKNOWN_SIZE = 0x7FFF_0000
_SHORT_DATA = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples are decoded only when they are asked for."""

    sample_rate: int
    channels: int
    frames: int
    content: bytes

    def __len__(self) -> int:
        return self.frames

    def __getitem__(self, frames: slice) -> NDArray[np.float32]:
        """Between -1 and 1, with the channels averaged."""
        start, stop, _ = frames.indices(self.frames)
        try:
            values, _ = soundfile.read(
                io.BytesIO(self.content), stop - start, start, dtype="float32", always_2d=True, fill_value=0
            )
        except soundfile.LibsndfileError as error:
            raise SeqvizError(f"this sound file is damaged ({error.error_string}) {_EXPORT}") from None
        return np.nan_to_num(values).clip(-1e6, 1e6).mean(axis=1)


def parse_recording(content: bytes) -> Recording:
    content = _readable(content)
    try:
        info = soundfile.info(io.BytesIO(content))
    except soundfile.LibsndfileError as error:
        raise SeqvizError(f"this is no sound file, or a damaged one ({error.error_string}) {_EXPORT}") from None
    # The library reads what there is of a file that is cut short, and only logs it.
    if (short := _SHORT_DATA.search(info.extra_info)) and int(short[2]) < int(short[1]) < _UNKNOWN_SIZE:
        raise SeqvizError(
            f"the WAV file is cut short: it has {int(short[2]):,} of its {int(short[1]):,} bytes of samples. "
            "Copy or export it again."
        )
    limits.require_within(info.frames * info.channels, limits.FILE_BYTES, "samples", "Use a shorter recording.")
    return Recording(info.samplerate, info.channels, info.frames, content)


def _readable(content: bytes) -> bytes:
    """The two habits of WAV writers that the library does not forgive: a size of 0, and a forgotten pad byte."""
    if content[:4] != b"RIFF" or (data := content.find(b"data", 12, 2**16)) < 0:
        return content
    closed = int.from_bytes(content[4:8], "little") == len(content) - 8
    if not closed and content[data + 4 : data + 8] == bytes(4):
        return content[: data + 4] + b"\xff" * 4 + content[data + 8 :]
    form = content.find(b"fmt ", 12, data)
    odd = next((at for at in (form, data) if at > 0 and at % 2), None)
    return content if odd is None else content[:odd] + b"\0" + content[odd:]
