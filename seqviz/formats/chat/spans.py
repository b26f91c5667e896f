"""The turns in a conversation's text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from seqviz.core.model.turn_markers import Role, TurnMarkers
from seqviz.formats.chat.words import TAG

_EMPTY_THINKING = rb"(?:\s*<think>)?(?:\s*</think>)?\s*"


class TurnSpan(NamedTuple):
    """A turn, in bytes of UTF-8: header, preamble, words, end marker."""

    role: Role
    start: int
    body: int  # after the header
    words: int  # after the preamble and white space
    close: int  # where the end marker starts; without one, where the turn stops
    stop: int  # after the end marker


class SpanFinder:
    def __init__(self, markers: TurnMarkers) -> None:
        self._roles = {
            text.rstrip().encode(): (role, text.encode())
            for role, own in markers.headers.items()
            for text in own
            if text.strip()
        }
        self._header = re.compile(_either([text.decode() for text in self._roles]))
        # `User:` may be words of a message, and so counts only where a turn can start.
        self._plain = {text for text in self._roles if not TAG.search(text.decode())}
        self._ends = {role: re.compile(_either(own)) for role, own in markers.ends.items() if own}
        self._preamble = re.compile(rb"\s*(?:%b)?%b" % (_either(markers.preambles), _EMPTY_THINKING))
        self._opening = markers.opening.encode()
        self._any_end = tuple(text.encode() for own in markers.ends.values() for text in own)
        self._has_system_header = "system" in markers.headers

    def find(self, data: bytes, start: int, stop: int) -> list[TurnSpan]:
        """In one document. Text before the first header, as in a row that was cut, is in no turn."""
        headers: list[re.Match[bytes]] = []
        for match in self._header.finditer(data, start, stop):
            if match[0] not in self._plain or self._may_start(data, headers[-1] if headers else None, match):
                headers.append(match)
        spans = []
        if headers and self._opening and not self._has_system_header and data.startswith(self._opening, start):
            body, first = start + len(self._opening), headers[0].start()
            if data[body:first].strip():
                spans.append(TurnSpan("system", start, body, body, first, first))
        for match, limit in zip(headers, [*(each.start() for each in headers[1:]), stop], strict=False):
            role, whole = self._roles[match[0]]
            body = match.start() + len(whole) if data.startswith(whole, match.start(), limit) else match.end()
            end = self._ends[role].search(data, body, limit) if role in self._ends else None
            close, last = end.span() if end else (limit, limit)
            preamble = self._preamble.match(data, body, close) if role == "assistant" else None
            spans.append(TurnSpan(role, match.start(), body, preamble.end() if preamble else body, close, last))
        return spans

    def _may_start(self, data: bytes, previous: re.Match[bytes] | None, match: re.Match[bytes]) -> bool:
        if previous is None:
            return True
        before = data[max(previous.end(), match.start() - 500) : match.start()]
        if self._roles[previous[0]][0] in self._ends:
            return before.rstrip().removesuffix(self._opening).rstrip().endswith(self._any_end)
        return before[-1:].isspace()


def find_spans(data: bytes, markers: TurnMarkers) -> list[TurnSpan]:
    return SpanFinder(markers).find(data, 0, len(data))


def _either(texts: Iterable[str]) -> bytes:
    """The longest wins. With no texts, nothing matches."""
    return b"|".join(re.escape(text.encode()) for text in sorted(texts, key=len, reverse=True)) or rb"(?!)"
