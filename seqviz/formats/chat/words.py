"""Decode a batch's token ids to text, with its tokenizer or with the `token_strings` of its model config."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, ints, offsets
from seqviz.core.tokenizer import Tokenizer

# `token_strings` writes a byte that is only part of a character as SentencePiece does: `<0xE4>`.
_BYTE_NOTATION = re.compile(rb"<0x([89A-F][0-9A-F])>")
# Python's "surrogateescape" decodes such a byte to the code point 0xDC00 + byte.
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
TAG = re.compile(r"<<?/?[^<>\s]{1,60}>>?|〈[^〈〉\s]{1,60}〉|\[/?g?[A-Z_]{3,40}\]")
"""What a special token usually looks like: `<|im_end|>`, `</s>`, `<<SYS>>`, `[INST]` or `[gMASK]`."""

TEXT_BYTES = 256 * 1024**2
_QUOTED_CHARACTERS = 60
_WORDS_OF_BATCH: WeakKeyDictionary[Batch, "TokenDecoder | None"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class TokenDecoder:
    """A decoder from token ids to text.

    An id whose text is unknown decodes to its number in brackets, such as `⟨501⟩`. `NO_ID` decodes to nothing.
    """

    strings: Mapping[int, str]  # text by id, which takes priority over the tokenizer's
    tokenizer: Tokenizer | None = None
    special_ids: frozenset[int] = frozenset()
    guesses_special: bool = True  # whether a token that matches `TAG` also counts as special
    _bytes_cache: dict[int, bytes | None] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, batch: Batch) -> "TokenDecoder | None":
        """Return the batch's decoder, or None if it has neither a tokenizer nor `token_strings`."""
        if batch not in _WORDS_OF_BATCH:
            _WORDS_OF_BATCH[batch] = _words_of(batch)
        return _WORDS_OF_BATCH[batch]

    def knows(self, token_id: int) -> bool:
        return self._known_bytes(int(token_id)) is not None

    def is_special(self, token_id: int) -> bool:
        return token_id in self.special_ids or (self.guesses_special and bool(TAG.fullmatch(self.piece(token_id))))

    def piece(self, token_id: int) -> str:
        """Decode one token by itself. A byte that is only part of a character is written like `<0xE4>`."""
        text = self._bytes(int(token_id)).decode(errors="surrogateescape")
        return _ESCAPED_BYTE.sub(lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.piece(token_id) for token_id in ids]

    def running(self, ids: Iterable[int]) -> list[str]:
        """Return what each token adds to the text. A character split over two tokens gives `["", "é"]`."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        texts = [decoder.decode(self._bytes(int(token_id))) for token_id in ids]
        if texts:
            texts[-1] += decoder.decode(b"", final=True)
        return texts

    def text(self, ids: Iterable[int]) -> str:
        return b"".join(self._bytes(int(token_id)) for token_id in ids).decode(errors="replace")

    def decode_all(self, ids: Ints) -> "DecodedText":
        """Decode a whole batch's tokens into one byte string that can be searched."""
        has_id = ids != NO_ID
        entries = ids if has_id.all() else ids[has_id]
        vocabulary = self.tokenizer.vocabulary if self.tokenizer and self._agrees_with_tokenizer else None
        lengths: NDArray[Any]
        if vocabulary is not None and vocabulary.decodes(entries):
            lengths, is_blank, join = vocabulary.lengths, vocabulary.is_blank, vocabulary.text
        else:
            distinct_ids, entries = _unique_with_inverse(entries)
            pieces = np.array([self._bytes(token_id) for token_id in distinct_ids.tolist()], dtype=object)
            lengths = ints([len(piece) for piece in pieces])
            is_blank = np.array([piece.isspace() for piece in pieces], dtype=bool)

            def join(ids: Ints) -> bytes:
                return b"".join(pieces[ids].tolist())

        token_lengths, blank = np.zeros(len(ids), dtype=np.int64), np.zeros(len(ids), dtype=bool)
        token_lengths[has_id], blank[has_id] = lengths.take(entries), is_blank.take(entries)
        edges = offsets(token_lengths)
        limits.require_within(int(edges[-1]), TEXT_BYTES, "bytes of text", "Save fewer rows, or shorter token_strings.")
        return DecodedText(join(entries), edges, blank)

    @cached_property
    def _agrees_with_tokenizer(self) -> bool:
        """Whether `strings` changes no token's text, so that the tokenizer's own tables can be used."""
        tokenizer = self.tokenizer
        return tokenizer is not None and all(self._known_bytes(n) == tokenizer.piece(n) for n in self.strings)

    def quoted(self, ids: Iterable[int]) -> str:
        """Decode tokens for a message: in quotes, on one line, with no control codes, and shortened in the middle."""
        text = visible(self.text(ids))
        if len(text) > _QUOTED_CHARACTERS:
            half = _QUOTED_CHARACTERS // 2
            text = f"{text[:half]}…{text[-half:]}"
        return f"“{text}”"

    def _known_bytes(self, token_id: int) -> bytes | None:
        if token_id not in self._bytes_cache:
            data = None
            if (text := self.strings.get(token_id)) is not None:
                data = _BYTE_NOTATION.sub(lambda match: bytes([int(match[1], 16)]), text.encode(errors="replace"))
            elif self.tokenizer:
                data = self.tokenizer.piece(token_id)
            self._bytes_cache[token_id] = data
        return self._bytes_cache[token_id]

    def _bytes(self, token_id: int) -> bytes:
        known = self._known_bytes(token_id)
        if known is not None:
            return known
        return b"" if token_id == NO_ID else f"⟨{token_id}⟩".encode()


@dataclass(frozen=True, eq=False)
class DecodedText:
    """The decoded text of N tokens, with the byte range of each token in it."""

    data: bytes  # UTF-8
    edges: Ints  # [N + 1]; token i is `data[edges[i] : edges[i + 1]]`
    blank: Bools  # [N]; true for a token that is only white space

    def token_at(self, byte_offsets: Ints) -> Ints:
        """Find the token that contains each of these bytes."""
        return ints(np.searchsorted(self.edges, byte_offsets, side="right") - 1)

    def token_from(self, byte_offsets: Ints) -> Ints:
        """Find the first token that starts at or after each of these bytes."""
        return ints(np.searchsorted(self.edges, byte_offsets, side="left"))


def _words_of(batch: Batch) -> TokenDecoder | None:
    config, tokenizer = batch.model_config, batch.context.tokenizer
    if not tokenizer and not config.token_strings:
        return None
    listed_ids = set(config.special_token_ids)
    if tokenizer:
        listed_ids.update(tokenizer.added_tokens)
    named_ids = (config.pad_token_id, config.bos_token_id, config.image_token_id, config.video_token_id)
    special_ids = listed_ids | set(config.eos_token_id) | {token_id for token_id in named_ids if token_id is not None}
    return TokenDecoder(config.token_strings, tokenizer, frozenset(special_ids), guesses_special=not listed_ids)


def _unique_with_inverse(ids: Ints) -> tuple[Ints, Ints]:
    """Do what `np.unique(ids, return_inverse=True)` does, by counting where that is quicker than sorting."""
    if not len(ids):
        return np.unique(ids, return_inverse=True)
    smallest = ids.min()
    if int(ids.max()) - int(smallest) > len(ids):
        return np.unique(ids, return_inverse=True)
    shifted = ids - smallest
    is_present = np.bincount(shifted) > 0
    return np.flatnonzero(is_present) + smallest, (np.cumsum(is_present) - 1)[shifted]
