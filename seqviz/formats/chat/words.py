"""The text of a batch's tokens."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, ints, offsets
from seqviz.core.tokenizer import Tokenizer

# In `token_strings`, a byte that is only part of a character is written as SentencePiece writes it.
_LOOSE_BYTE = re.compile(rb"<0x([89A-F][0-9A-F])>")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
TAG = re.compile(r"<<?/?[^<>\s]{1,60}>>?|〈[^〈〉\s]{1,60}〉|\[/?g?[A-Z_]{3,40}\]")
"""What a special token looks like, where no tokenizer says which they are."""

TEXT_BYTES = 256 * 1024**2
_QUOTED_CHARACTERS = 60
_OF_BATCH: WeakKeyDictionary[Batch, "Words | None"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Words:
    """Methods take token ids. An id whose text is unknown reads as `⟨501⟩`, and a token without an id as nothing."""

    strings: Mapping[int, str]  # these win over the tokenizer's
    tokenizer: Tokenizer | None = None
    special_ids: frozenset[int] = frozenset()
    guesses_special: bool = True  # whether what looks like a special token is taken for one
    _bytes: dict[int, bytes | None] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, batch: Batch) -> "Words | None":
        """From the fact `token_strings` and the batch's tokenizer. None where there is neither."""
        if batch not in _OF_BATCH:
            model_config, tokenizer = batch.model_config, batch.context.tokenizer
            listed = {*model_config.special_token_ids, *(tokenizer.added_tokens if tokenizer else ())}
            named = {
                model_config.pad_token_id,
                model_config.bos_token_id,
                model_config.image_token_id,
                model_config.video_token_id,
            }
            special = frozenset({*listed, *model_config.eos_token_id, *(each for each in named if each is not None)})
            known = tokenizer or model_config.token_strings
            _OF_BATCH[batch] = cls(model_config.token_strings, tokenizer, special, not listed) if known else None
        return _OF_BATCH[batch]

    def _known(self, token_id: int) -> bytes | None:
        if token_id not in self._bytes:
            if (text := self.strings.get(token_id)) is not None:
                data = text.encode(errors="replace")
                self._bytes[token_id] = _LOOSE_BYTE.sub(lambda byte: bytes([int(byte[1], 16)]), data)
            else:
                self._bytes[token_id] = self.tokenizer.piece(token_id) if self.tokenizer else None
        return self._bytes[token_id]

    def _data(self, token_id: int) -> bytes:
        known = self._known(token_id)
        return known if known is not None else b"" if token_id == NO_ID else f"⟨{token_id}⟩".encode()

    def knows(self, token_id: int) -> bool:
        return self._known(int(token_id)) is not None

    def is_special(self, token_id: int) -> bool:
        return token_id in self.special_ids or (self.guesses_special and bool(TAG.fullmatch(self.piece(token_id))))

    def piece(self, token_id: int) -> str:
        """One token alone. Bytes that are only part of a character read as `<0xE4>`."""
        text = self._data(int(token_id)).decode(errors="surrogateescape")
        return _ESCAPED_BYTE.sub(lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.piece(each) for each in ids]

    def running(self, ids: Iterable[int]) -> list[str]:
        """What each token adds to the text. A character split over tokens goes to the last of them."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        texts = [decoder.decode(self._data(int(each))) for each in ids]
        if texts:
            texts[-1] += decoder.decode(b"", final=True)
        return texts

    def text(self, ids: Iterable[int]) -> str:
        return b"".join(self._data(int(each)) for each in ids).decode(errors="replace")

    def spelt(self, ids: Ints) -> "Spelling":
        """Many tokens at once, for searching."""
        used, which = _distinct(ids)
        data = np.array([self._data(each) for each in used.tolist()], dtype=object)
        edges = offsets(ints([len(each) for each in data])[which])
        limits.require_within(int(edges[-1]), TEXT_BYTES, "bytes of text", "Save fewer rows, or shorter token_strings.")
        blank = np.array([each.isspace() for each in data], dtype=bool)
        return Spelling(b"".join(data[which].tolist()), edges, blank[which])

    def quoted(self, ids: Iterable[int]) -> str:
        """For a message: short, on one line and with no control codes."""
        text = visible(self.text(ids))
        half = _QUOTED_CHARACTERS // 2
        return f"“{text if len(text) <= _QUOTED_CHARACTERS else f'{text[:half]}…{text[-half:]}'}”"


@dataclass(frozen=True, eq=False)
class Spelling:
    """Tokens as UTF-8, end to end."""

    data: bytes
    edges: Ints  # each token's first byte, then the length
    blank: Bools  # the tokens that are nothing but white space

    def token_at(self, places: Ints) -> Ints:
        """The tokens that hold these bytes."""
        return ints(np.searchsorted(self.edges, places, side="right") - 1)

    def token_from(self, places: Ints) -> Ints:
        """The first tokens that start at these bytes or later."""
        return ints(np.searchsorted(self.edges, places, side="left"))


def _distinct(ids: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse. Where tokens outnumber the vocabulary, a table is quicker than sorting."""
    if not len(ids) or int(ids.max()) - int(least := ids.min()) > len(ids):
        return np.unique(ids, return_inverse=True)
    present = np.bincount(places := ids - least) > 0
    return np.flatnonzero(present) + least, (np.cumsum(present) - 1)[places]
