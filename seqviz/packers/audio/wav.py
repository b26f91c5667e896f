"""WAV files as people save them. Python's own `wave` reads neither float nor extensible ones."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqviz.errors import SeqvizError

_PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8), _A_LAW: (1,), _MU_LAW: (1,)}
# Recorders that write to a pipe cannot go back to fill in the size, and leave one of these.
_UNKNOWN_SIZES = range(0x7FFF_0000, 0x8000_1000), range(0xFFFF_0000, 2**32)
_MOST_CHUNKS = 1_000
_EXPORT = "Export it again as a PCM or float WAV."


@dataclass(frozen=True, eq=False)
class Wav:
    """Samples are decoded only when they are asked for."""

    sample_rate: int
    channels: int
    encoding: int
    width: int  # bytes in one channel's sample
    order: str  # "<" or ">"
    data: memoryview

    def __len__(self) -> int:
        return len(self.data) // (self.channels * self.width)

    def __getitem__(self, frames: slice) -> NDArray[np.float32]:
        """Between -1 and 1, with the channels averaged."""
        start, stop, _ = frames.indices(len(self))
        size = self.channels * self.width
        values = self._decoded(np.frombuffer(self.data[start * size : stop * size], np.uint8))
        return values.reshape(-1, self.channels) @ np.full(self.channels, 1 / self.channels, dtype=np.float32)

    def _decoded(self, raw: NDArray[np.uint8]) -> NDArray[np.float32]:
        if self.encoding == _FLOAT:
            return np.nan_to_num(raw.view(f"{self.order}f{self.width}"), nan=0).clip(-1e6, 1e6).astype(np.float32)
        if self.encoding != _PCM:
            return _companded(self.encoding)[raw]
        if self.width == 1:
            return (raw.astype(np.float32) - np.float32(128)) / np.float32(128)
        if self.width == 3:
            raw = np.pad(raw.reshape(-1, 3), [(0, 0), (1, 0) if self.order == "<" else (0, 1)]).reshape(-1)
        whole = raw.view(f"{self.order}i{2 if self.width == 2 else 4}")
        return whole.astype(np.float32) / np.float32(2 ** (8 * whole.itemsize - 1))


def _companded(encoding: int) -> NDArray[np.float32]:
    """The value of each byte, by ITU-T G.711."""
    byte = np.arange(256) ^ (0x55 if encoding == _A_LAW else 0xFF)
    high, exponent, mantissa = byte >= 128, (byte >> 4) & 7, byte & 15
    if encoding == _A_LAW:
        size = np.where(exponent == 0, 16 * mantissa + 8, (8 * mantissa + 132) << exponent)
    else:
        size = ((8 * mantissa + 132) << exponent) - 132
    return (np.where(high == (encoding == _A_LAW), size, -size) / 32768).astype(np.float32)


def parse_wav(content: bytes) -> Wav:
    if content[:4] not in (b"RIFF", b"RIFX", b"RF64", b"BW64") or content[8:12] != b"WAVE":
        raise SeqvizError(f"this is not a WAV file. {_EXPORT}")
    order = ">" if content.startswith(b"RIFX") else "<"
    chunks = dict(_chunks(content, order))
    if len(chunks.get(b"fmt ", b"")) < 16 or b"data" not in chunks:
        raise SeqvizError(f"the WAV file is cut short, or lacks its format or its samples. {_EXPORT}")
    form = chunks[b"fmt "]
    encoding, channels, rate, _, frame, bits = struct.unpack_from(f"{order}HHIIHH", form)
    if encoding == _EXTENSIBLE and len(form) >= 28:
        encoding = struct.unpack_from(f"{order}I", form, 24)[0]
    if encoding not in _WIDTHS:
        raise SeqvizError(f"the WAV file is compressed (format {encoding:#x}). {_EXPORT}")
    if not rate or not channels or frame % channels or frame // channels not in _WIDTHS[encoding]:
        raise SeqvizError(f"the WAV header is damaged: {channels} channels of {bits} bits at {rate} Hz. {_EXPORT}")
    return Wav(rate, channels, encoding, frame // channels, order, chunks[b"data"])


def _chunks(content: bytes, order: str) -> Iterator[tuple[bytes, memoryview]]:
    """Up to the last that is needed, since tags at the end are often malformed."""
    view, start, wanted, long_size = memoryview(content), 12, {b"fmt ", b"data"}, None
    for _ in range(_MOST_CHUNKS):
        if not wanted or start + 8 > len(content):
            return
        name, size = struct.unpack_from(f"{order}4sI", content, start)
        start += 8
        if name == b"ds64":
            long_size = int.from_bytes(content[start + 8 : start + 16], "little")
        if name == b"data":
            size = _data_size(content, start, long_size or size)
        wanted.discard(name)
        yield name, view[start : start + size]
        start += size
        # A chunk of odd size is followed by a zero, which some writers forget.
        start += size % 2 and content[start : start + 1] == b"\0"


def _data_size(content: bytes, start: int, stated: int) -> int:
    left = len(content) - start
    never_filled_in = not stated and int.from_bytes(content[4:8], "little") != len(content) - 8
    if never_filled_in or (stated > left and any(stated in sizes for sizes in _UNKNOWN_SIZES)):
        return left
    if stated > left:
        raise SeqvizError(
            f"the WAV file is cut short: it has {left:,} of its {stated:,} bytes of samples. Copy or export it again."
        )
    return stated
