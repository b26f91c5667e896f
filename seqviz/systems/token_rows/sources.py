"""A record of where a run of tokens came from."""

import re
from dataclasses import dataclass

from seqviz.core.errors import SeqvizError
from seqviz.systems.token_rows.validation import require_count

HEX_DIGEST = re.compile("[0-9a-fA-F]{64}")
_BYTES_PER_TOKEN = 4  # tokens are int32
_ERROR_CODE_BY_DIGEST = {
    "component_sha256": "component_digest",
    "payload_work_id": "work_digest",
    "object_sha256": "object_digest",
}
# Each span is two fields, `<span>_byte_start` and `<span>_byte_end`.
_SPANS = ("object_compressed", "source_uncompressed", "packet")


@dataclass(frozen=True, kw_only=True)
class SourceRange:
    """Traces a run of tokens from a zstd-compressed object in storage into a token array, which is called the packet.

    It gives three half-open spans of bytes: in the compressed object, in its uncompressed content, and in the packet.
    A token is 4 bytes. Digests are 64 hex digits.

    Args:
        component_sha256: The digest of the corpus component that the tokens belong to.
        payload_work_id: The digest that identifies the work that they are part of.
        object_path: The object's absolute path. seqviz never opens it.
        object_sha256: The digest of the object.
        object_byte_count: The size of the compressed object.
        object_compressed_byte_start: Where the span starts in the compressed object.
        object_compressed_byte_end: Where it ends.
        source_uncompressed_byte_start: Where the tokens start in the uncompressed content.
        source_uncompressed_byte_end: Where they end.
        packet_byte_start: Where the tokens start in the packet.
        packet_byte_end: Where they end.
        global_cursor: The place of the tokens in their corpus.

    Raises:
        SeqvizError: If a digest, the path or a number is not valid; or if a span is empty, reaches past the object or
            cuts a token; or if the uncompressed span and the packet's span differ in length.

    Example:
        >>> from seqviz import token_rows
        >>> digest = "ab" * 32
        >>> source = token_rows.SourceRange(
        ...     component_sha256=digest, payload_work_id=digest, global_cursor=0,
        ...     object_path="/corpus/part-0.zst", object_sha256=digest, object_byte_count=1_000,
        ...     object_compressed_byte_start=0, object_compressed_byte_end=25,
        ...     source_uncompressed_byte_start=0, source_uncompressed_byte_end=40,
        ...     packet_byte_start=8, packet_byte_end=48,
        ... )
        >>> source.tokens
        range(2, 12)
    """

    component_sha256: str
    payload_work_id: str
    object_path: str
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
        for name, code in _ERROR_CODE_BY_DIGEST.items():
            digest = getattr(self, name)
            if not (isinstance(digest, str) and HEX_DIGEST.fullmatch(digest)):
                raise SeqvizError(f"{name}: this is not a SHA-256 digest. Give 64 hex digits.", code=code)
        if not (isinstance(self.object_path, str) and self.object_path.startswith("/")):
            raise SeqvizError("object_path: it is not absolute. Begin it with /.", code="path")
        span_fields = [f"{span}_byte_{end}" for span in _SPANS for end in ("start", "end")]
        for name in (*span_fields, "object_byte_count", "global_cursor"):
            require_count(getattr(self, name), name, code="integers")
        self._check_spans()

    def _check_spans(self) -> None:
        compressed = range(self.object_compressed_byte_start, self.object_compressed_byte_end)
        source = range(self.source_uncompressed_byte_start, self.source_uncompressed_byte_end)
        packet = range(self.packet_byte_start, self.packet_byte_end)
        for name, span in zip(_SPANS, (compressed, source, packet), strict=True):
            if not span:
                raise SeqvizError(f"{name}_byte_end: the span is empty. End it after its start.", code="ranges")
        if compressed.stop > self.object_byte_count:
            raise SeqvizError(
                f"object_compressed_byte_end: it lies past the object's {self.object_byte_count:,} bytes. "
                "Correct it, or object_byte_count.",
                code="ranges",
            )
        if len(source) != len(packet):
            raise SeqvizError(
                f"The source span has {len(source):,} bytes and the packet span {len(packet):,}. Make them equal.",
                code="ranges",
            )
        if any(end % _BYTES_PER_TOKEN for end in (source.start, source.stop, packet.start, packet.stop)):
            raise SeqvizError(
                f"The source or packet span cuts a token. Make their ends multiples of {_BYTES_PER_TOKEN}.",
                code="ranges",
            )

    @property
    def tokens(self) -> range:
        """The indexes of the tokens in the packet."""
        return range(self.packet_byte_start // _BYTES_PER_TOKEN, self.packet_byte_end // _BYTES_PER_TOKEN)
