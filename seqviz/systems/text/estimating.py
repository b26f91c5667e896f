"""A stand-in for a tokenizer, so that a conversation can be read without one."""

import re
import zlib

from seqviz.formats.chat.words import TAG

# As byte-pair tokenizers roughly do: a common word with the space before it, digits one by one.
_PIECE = re.compile(
    rf"{TAG.pattern}| ?[A-Za-z]{{1,12}}| ?[\u00c0-\u06ff]{{1,4}}| ?(?:(?!{TAG.pattern})[!-/:-@\[-`{{-~]){{1,3}}"
    r"|\n+| +(?= )|.",
    re.DOTALL,
)
_FIRST_ID, _IDS = 1_000_000, 2**23  # clear of any real vocabulary


class Estimator:
    """Its ids are made up from their text, so two batches agree on them."""

    def __init__(self) -> None:
        self.strings: dict[int, str] = {}

    def id_of_text(self, text: str) -> int:
        number = _FIRST_ID + zlib.crc32(text.encode()) % _IDS
        while self.strings.setdefault(number, text) != text:
            number += 1
        return number

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        pieces = list(_PIECE.finditer(text))
        return [self.id_of_text(each[0]) for each in pieces], [each.span() for each in pieces]
