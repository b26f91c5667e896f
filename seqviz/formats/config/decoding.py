"""From a file's bytes to its text, however it was saved."""

import re

from charset_normalizer import from_bytes

from seqviz.core.errors import SeqvizError

_8_BIT_ENCODINGS = ["utf_8", "cp1252"]
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# By default the library rejects text that looks unlike prose, as a vocabulary does.
_ACCEPT_ANY_TEXT = 1e9
_OPENING_FENCE = re.compile(r"(\s*+)```\w*+[ \t]*+(?=\n)")
_INDENT_AND_KEY = re.compile(r"^[ \t\xa0-]*+(?:[\w.\"'-]++[ \xa0]*+[:=][ \xa0]*+)?", re.MULTILINE)


def decode(data: bytes) -> str:
    """Decode a file to text with plain newlines, no byte-order mark and no Markdown fence."""
    # UTF-16 and UTF-32 put zero bytes in every ASCII character.
    encodings = _WIDE_ENCODINGS if b"\0" in data[:4096].rstrip(b"\0") else _8_BIT_ENCODINGS
    readings = from_bytes(data, cp_isolation=encodings, threshold=_ACCEPT_ANY_TEXT, preemptive_behaviour=False)
    best = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    # Old Windows tools end a file with Ctrl-Z, and some pad it with zeros.
    text = "" if best is None else str(best).lstrip("\ufeff").rstrip("\x00\x1a")
    if best is None or "\0" in text:
        raise SeqvizError("this is not a text file, or a damaged one. Save it as UTF-8.")
    # Windows-1252 accepts any bytes, so one stray byte in UTF-8 text would garble all its other accents.
    if best.encoding == "cp1252" and not data.decode(errors="ignore").isascii():
        raise SeqvizError("this mixes UTF-8 with another encoding. Save it as UTF-8.")
    return _without_fence(text.replace("\r\n", "\n").replace("\r", "\n"))


def _without_fence(text: str) -> str:
    """Remove the code fence around text that was copied from Markdown. Line numbers stay the same."""
    fence = _OPENING_FENCE.match(text)
    return fence[1] + text[fence.end() :].rstrip().removesuffix("```") if fence else text


def with_plain_spaces(text: str) -> str:
    """Replace the no-break spaces that web pages put in indentation and after keys. Those inside values stay."""
    if "\xa0" not in text:
        return text
    return _INDENT_AND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text)
