"""From a file's bytes to its text, however it was saved."""

import re

from charset_normalizer import from_bytes

from seqviz.core.errors import SeqvizError

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ANY_TEXT = 1e9  # the library would turn down what looks unlike prose, as a vocabulary does
_OPENING_FENCE = re.compile(r"(\s*+)```\w*+[ \t]*+(?=\n)")
_INDENT_AND_KEY = re.compile(r"^[ \t\xa0-]*+(?:[\w.\"'-]++[ \xa0]*+[:=][ \xa0]*+)?", re.MULTILINE)


def decode(data: bytes) -> str:
    """Text with plain newlines and no byte-order mark."""
    encodings = _WIDE if b"\0" in data[:4096].rstrip(b"\0") else _NARROW
    found = from_bytes(data, cp_isolation=encodings, threshold=_ANY_TEXT, preemptive_behaviour=False)
    best = min(found, key=lambda each: each.encoding != "utf_8", default=None)
    # Old Windows tools end a file with Ctrl-Z, and some pad it with zeros.
    text = "\0" if best is None else str(best).lstrip("\ufeff").rstrip("\x00\x1a")
    if "\0" in text:
        raise SeqvizError("this is not a text file, or a damaged one. Save it as UTF-8.")
    # Windows-1252 takes any bytes, so it would garble the UTF-8 around a stray one.
    if best and best.encoding == "cp1252" and not data.decode(errors="ignore").isascii():
        raise SeqvizError("this mixes UTF-8 with another encoding. Save it as UTF-8.")
    return _without_fence(text.replace("\r\n", "\n").replace("\r", "\n"))


def _without_fence(text: str) -> str:
    """What is copied from Markdown may come with its fence. Line numbers stay."""
    fence = _OPENING_FENCE.match(text)
    return fence[1] + text[fence.end() :].rstrip().removesuffix("```") if fence else text


def with_plain_spaces(text: str) -> str:
    """Web pages put no-break spaces in indentation and after keys. Those inside values stay."""
    return _INDENT_AND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text) if "\xa0" in text else text
