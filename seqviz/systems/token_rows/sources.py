"""Where a run of tokens came from."""

import re
from dataclasses import dataclass

from seqviz.systems.token_rows.validation import is_count, require

HEX_DIGEST = re.compile("[0-9a-fA-F]{64}")
_TOKEN_BYTES = 4
_DIGESTS = {"component_sha256": "component_digest", "payload_work_id": "work_digest", "object_sha256": "object_digest"}
_SPANS = ("object_compressed", "source_uncompressed", "packet")


@dataclass(frozen=True, kw_only=True)
class SourceRange:
    """Traces bytes from a zstd-compressed object into a token array. Spans are half-open."""

    component_sha256: str
    payload_work_id: str
    object_path: str  # only carried, never opened
    object_sha256: str
    object_byte_count: int
    object_compressed_byte_start: int
    object_compressed_byte_end: int
    source_uncompressed_byte_start: int
    source_uncompressed_byte_end: int
    packet_byte_start: int
    packet_byte_end: int
    global_cursor: int

    def __post_init__(self) -> None:
        for name, code in _DIGESTS.items():
            digest = getattr(self, name)
            valid = isinstance(digest, str) and HEX_DIGEST.fullmatch(digest) is not None
            require(valid, code, f"{name}: this is not a SHA-256 digest. Give 64 hex digits.")
        absolute = isinstance(self.object_path, str) and self.object_path.startswith("/")
        require(absolute, "path", "object_path: it is not absolute. Begin it with /.")
        ends = [f"{span}_byte_{end}" for span in _SPANS for end in ("start", "end")]
        for name in (*ends, "object_byte_count", "global_cursor"):
            value = getattr(self, name)
            require(is_count(value), "integers", f"{name}: {value!r} will not do. Give an int from 0.")
        self._check_spans()

    def _check_spans(self) -> None:
        spans = [range(getattr(self, f"{name}_byte_start"), getattr(self, f"{name}_byte_end")) for name in _SPANS]
        for name, span in zip(_SPANS, spans, strict=True):
            require(bool(span), "ranges", f"{name}_byte_end: the span is empty. End it after its start.")
        compressed, source, packet = spans
        require(
            compressed.stop <= self.object_byte_count,
            "ranges",
            f"object_compressed_byte_end: it lies past the object's {self.object_byte_count:,} bytes. Correct one.",
        )
        require(
            len(source) == len(packet),
            "ranges",
            f"The source span has {len(source):,} bytes and the packet span {len(packet):,}. Make them equal.",
        )
        require(
            not any(end % _TOKEN_BYTES for span in (source, packet) for end in (span.start, span.stop)),
            "ranges",
            f"The source or packet span cuts a token. Make their ends multiples of {_TOKEN_BYTES}.",
        )

    @property
    def tokens(self) -> range:
        """The indexes in the token array that the range fills."""
        return range(self.packet_byte_start // _TOKEN_BYTES, self.packet_byte_end // _TOKEN_BYTES)
