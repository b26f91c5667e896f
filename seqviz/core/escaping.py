"""Making text from a user's file safe to print.

A terminal obeys the control characters in what it is sent, so a name in a file could clear the screen or forge a line
of the verdict. Errors and findings pass their text through `visible` when they are made. Whatever else prints a
user's text does so line by line.
"""

import unicodedata

_SIGNS = {"\n": "↵", "\t": "⇥", "\r": "␍"}
_JOINERS = "\u200c\u200d"  # scripts and emoji need them, and they move nothing
_HIDDEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def visible(text: str) -> str:
    r"""The text on one line, with nothing in it that a terminal would obey.

    Newlines and tabs become signs. Other control characters, and marks that turn the direction of text, are written
    as Python writes them, such as `\x1b`. A second call changes nothing more.
    """
    return text if text.isprintable() else "".join(map(_visible_character, text))


def _visible_character(character: str) -> str:
    if character in _JOINERS or unicodedata.category(character) not in _HIDDEN_CATEGORIES:
        return character
    return _SIGNS.get(character) or character.encode("unicode_escape").decode()
