"""A tokenizer with its special tokens and chat template. `formats/tokenizer.py` loads one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, indexes_to_flags, ints
from seqviz.core.validation.fields import display_value

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes each byte as one character. A printable byte is itself, and the others count up from 256.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE_BYTES)))
}
_ROW_BYTES = 16
_STAND_IN = b"\xff"  # for a token that does not fit its row. UTF-8 never has this byte
_RESERVED_BYTES = re.compile(rb"[\0\xff]")
_PICK_ANOTHER = "Pick another tokenizer."
_LONGEST_CAUSE = 200


@dataclass(frozen=True, eq=False)
class Tokenizer:
    name: str
    backend: Any  # a `tokenizers.Tokenizer`
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # such as `eos_token`, with their text
    chat_template: str = ""
    stop_ids: tuple[int, ...] = ()  # the ids that end generation, from generation_config.json
    # Holds the `Vocabulary` once it is made. Copies with other settings share the list, and so decode nothing again.
    shared: list["Vocabulary"] = field(default_factory=list, repr=False)

    def encode(self, caption: str) -> list[int]:
        return self.encode_with_offsets(caption)[0]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the text's ids, and each token's start and stop in the text. No special token is added."""
        with refusing_failures(f"{self.name} cannot encode a caption", _PICK_ANOTHER):
            encoding = self.backend.encode(text, add_special_tokens=False)
            return encoding.ids, encoding.offsets

    def id_of(self, name: str) -> int | None:
        """Return the id of a named token, such as `pad_token`, or None if the tokenizer has none."""
        if name not in self.named_tokens:
            return None
        with refusing_failures(f"{self.name} cannot look up its `{name}`", _PICK_ANOTHER):
            return self.backend.token_to_id(self.named_tokens[name])

    @property
    def size(self) -> int:
        """One more than the largest id."""
        return self.vocabulary.size

    @property
    def added_tokens(self) -> dict[int, str]:
        """The tokens that are never split, by id."""
        return self.vocabulary.added_tokens

    def added_among(self, ids: Ints) -> list[int]:
        """List the added tokens that occur in `ids`, in order."""
        # The flags have a false one at each end, to which the ids outside the vocabulary are clipped.
        return sorted(set(ids[self.vocabulary.is_added.take(ids + 1, mode="clip")].tolist()))

    def piece(self, token_id: int) -> bytes | None:
        """Decode one token to the UTF-8 that it adds to a text, which may be only part of a character.

        Returns None for an id that is not in the vocabulary.
        """
        return self.vocabulary.piece(token_id)

    @cached_property
    def vocabulary(self) -> "Vocabulary":
        if not self.shared:
            self.shared.append(Vocabulary(self.name, self.backend))
        return self.shared[0]


class Vocabulary:
    """The text of a tokenizer's ids. Each is decoded once, when a batch first has it.

    Attributes:
        lengths: [size] each token's length in bytes, or -1 if it has not been decoded, or does not exist.
        is_blank: [size] whether each is only white space.
    """

    def __init__(self, name: str, backend: Any) -> None:
        self.name, self.backend = name, backend
        self.added_tokens = {number: token.content for number, token in backend.get_added_tokens_decoder().items()}
        past_added_tokens = max(self.added_tokens, default=-1) + 1
        self.size = max(int(backend.get_vocab_size(with_added_tokens=False)), past_added_tokens)
        self.is_added = indexes_to_flags(ints(list(self.added_tokens)) + 1, self.size + 2)  # by id + 1
        self.lengths = np.full(self.size, -1, dtype=np.int32)
        self.is_blank = np.zeros(self.size, dtype=bool)
        self._pieces: dict[int, bytes | None] = {}
        # Each token's bytes, filled up with zeros, so that a whole batch's text is one lookup.
        self._rows = np.zeros(self.size, dtype=f"S{_ROW_BYTES}")
        self._fits_row = np.zeros(self.size, dtype=bool)

    def piece(self, token_id: int) -> bytes | None:
        if not 0 <= token_id < self.size:
            return self._piece(token_id)
        if token_id not in self._pieces:
            piece = self._piece(token_id)
            if piece is not None:
                fits_row = len(piece) <= _ROW_BYTES and not _RESERVED_BYTES.search(piece)
                self._rows[token_id], self._fits_row[token_id] = piece if fits_row else _STAND_IN, fits_row
                # The length is set last, since another thread takes it for a sign that the rest is there.
                self.is_blank[token_id], self.lengths[token_id] = piece.isspace(), len(piece)
            self._pieces[token_id] = piece
        return self._pieces[token_id]

    def decodes(self, ids: Ints) -> bool:
        """Fill the tables for these ids, and say whether all of them exist."""
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.size:
            return False
        new_ids = ids[self.lengths.take(ids) < 0]
        return not len(new_ids) or all(self.piece(token_id) is not None for token_id in np.unique(new_ids).tolist())

    def text(self, ids: Ints) -> bytes:
        """Join the bytes of ids for which `decodes` is true."""
        parts = self._rows.take(ids).tobytes().translate(None, b"\0").split(_STAND_IN)
        others = [self.piece(token_id) or b"" for token_id in ids[~self._fits_row.take(ids)].tolist()]
        return b"".join(chain.from_iterable(zip(parts, [*others, b""], strict=True)))

    def _piece(self, token_id: int) -> bytes | None:
        if token_id in self.added_tokens:
            return self.added_tokens[token_id].encode()
        token = self.backend.id_to_token(token_id) if 0 <= token_id < 2**32 else None
        if token is None:
            return None
        if self._is_byte_level and all(character in _BYTE_OF_CHARACTER for character in token):
            return bytes(_BYTE_OF_CHARACTER[character] for character in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        return self._decoded(token).encode()

    def _decoded(self, token: str) -> str:
        if (decoder := self.backend.decoder) is None:
            return f" {token}"
        with refusing_failures(f"{self.name} cannot decode the token {display_value(token)}", _PICK_ANOTHER):
            # Decoders drop the space before a text's first word, so another token goes first.
            return decoder.decode(["a", token])[1:]

    @cached_property
    def _is_byte_level(self) -> bool:
        # "Ċ" is how byte-level BPE writes a newline.
        return self._decoded("Ċ") == "\n"


@contextmanager
def refusing_failures(problem: str, remedy: str) -> Iterator[None]:
    """Turn an exception or a panic inside the block into a `SeqvizError` that reads "problem (cause). Remedy"."""
    try:
        yield
    except BaseException as error:
        # A panic is no `Exception`, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise SeqvizError(f"{problem} ({str(error)[:_LONGEST_CAUSE]}). {remedy}") from None


def default_template(value: Any) -> str:
    """Pick the chat template to use. Some models have several, by name, and then the default one is picked."""
    if isinstance(value, list):
        value = {str(entry.get("name")): entry.get("template") for entry in value if isinstance(entry, Mapping)}
    if isinstance(value, Mapping):
        value = value.get("default") or next(iter(value.values()), None)
    return value if isinstance(value, str) else ""
