"""A tokenizer with its special tokens and chat template. `formats/tokenizer.py` loads one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes the bytes that print as themselves, and the others as the characters from 256 on.
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTED} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTED)))
}
_PICK_ANOTHER = "Pick another tokenizer."
_LONGEST_CAUSE = 200


@dataclass(frozen=True, eq=False)
class Tokenizer:
    name: str
    backend: Any  # a `tokenizers.Tokenizer`
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # such as `eos_token`, with their text
    chat_template: str = ""
    stop_ids: tuple[int, ...] = ()  # of generation_config.json

    def encode(self, caption: str) -> list[int]:
        return self.encode_with_offsets(caption)[0]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and the characters that each stands for. No special token is added."""
        with refusing_failures(f"{self.name} cannot encode a caption", _PICK_ANOTHER):
            encoding = self.backend.encode(text, add_special_tokens=False)
            return encoding.ids, encoding.offsets

    def id_of(self, name: str) -> int | None:
        """Of a named token, such as `pad_token`."""
        if name not in self.named_tokens:
            return None
        with refusing_failures(f"{self.name} cannot look up its `{name}`", _PICK_ANOTHER):
            return self.backend.token_to_id(self.named_tokens[name])

    @cached_property
    def added_tokens(self) -> dict[int, str]:
        """The tokens that are never split, by id."""
        return {number: token.content for number, token in self.backend.get_added_tokens_decoder().items()}

    def piece(self, token_id: int) -> bytes | None:
        """What the token adds to running text, as UTF-8. That may be only part of a character."""
        if token_id in self.added_tokens:
            return self.added_tokens[token_id].encode()
        if not 0 <= token_id < 2**32 or (token := self.backend.id_to_token(token_id)) is None:
            return None
        if self._is_byte_level and all(each in _BYTES for each in token):
            return bytes(_BYTES[each] for each in token)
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
        value = {str(each.get("name")): each.get("template") for each in value if isinstance(each, Mapping)}
    if isinstance(value, Mapping):
        value = value.get("default") or next(iter(value.values()), None)
    return value if isinstance(value, str) else ""
