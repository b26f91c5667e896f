"""A stand-in for a tokenizer, so that a conversation can be read without one."""

import re
import zlib

from seqviz.formats.chat.words import TAG

# The pieces are roughly those of a byte-pair tokenizer.
_PIECE = re.compile(
    rf"{TAG.pattern}"  # a special token, such as <|im_start|>
    r"| ?[A-Za-z]{1,12}"  # an English word, with the space before it
    r"| ?[\u00c0-\u06ff]{1,4}"  # a few accented, Greek, Cyrillic, Hebrew or Arabic letters
    rf"| ?(?:(?!{TAG.pattern})[!-/:-@\[-`{{-~]){{1,3}}"  # punctuation, up to any special token
    r"|\n+| +(?= )"  # line breaks, or all but the last of several spaces
    r"|.",  # any other character alone, such as a digit
    re.DOTALL,
)
_FIRST_ID = 1_000_000  # above any real vocabulary
_ID_COUNT = 2**23


class Estimator:
    """Cuts text into likely tokens. An id is a hash of its text, so two batches agree on their ids."""

    def __init__(self) -> None:
        self.strings: dict[int, str] = {}  # the text of every id given out so far

    def id_of_text(self, text: str) -> int:
        token_id = _FIRST_ID + zlib.crc32(text.encode()) % _ID_COUNT
        # Where two pieces hash alike, the later one takes the next free id.
        while self.strings.setdefault(token_id, text) != text:
            token_id += 1
        return token_id

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Give the ids, and the range of characters that each one covers."""
        pieces = list(_PIECE.finditer(text))
        return [self.id_of_text(piece[0]) for piece in pieces], [piece.span() for piece in pieces]
