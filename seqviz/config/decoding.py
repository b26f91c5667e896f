"""From a file's bytes to its text, however it was saved."""

import codecs
import re

from seqviz.errors import SeqvizError

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OPENING_FENCE = re.compile(r"(\s*+)```\w*+[ \t]*+(?=\n)")
_INDENT_AND_KEY = re.compile(r"^[ \t\xa0-]*+(?:[\w.\"'-]++[ \xa0]*+[:=][ \xa0]*+)?", re.MULTILINE)


def encoding_of(data: bytes) -> str:
    """By the byte-order mark, or by where the zero bytes of UTF-16 fall."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:512:2].count(0), data[1:512:2].count(0)
    if max(even, odd) > len(data[:512]) // 4 and min(even, odd) * 8 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def decode(data: bytes, *, whole: bool = True) -> str:
    """Text with plain newlines and no byte-order mark. What is not UTF is read as Windows-1252.

    The start of a file, which is not `whole`, may end in the middle of a character.
    """
    encoding = encoding_of(data)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError:
        if encoding != "utf-8":
            raise SeqvizError(f"this looks like {encoding.upper()} but is damaged. Save it again as UTF-8.") from None
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    # Old Windows tools end a file with Ctrl-Z, and some pad it with zeros.
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if "\x00" in text:
        raise SeqvizError("this is not a text file. Save the config as YAML, JSON or TOML.")
    return _without_fence(text.replace("\r\n", "\n").replace("\r", "\n"))


def _without_fence(text: str) -> str:
    """What is copied from Markdown may come with its fence. Line numbers stay."""
    fence = _OPENING_FENCE.match(text)
    return fence[1] + text[fence.end() :].rstrip().removesuffix("```") if fence else text


def with_plain_spaces(text: str) -> str:
    """Web pages put no-break spaces in indentation and after keys. Those inside values stay."""
    return _INDENT_AND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text) if "\xa0" in text else text
