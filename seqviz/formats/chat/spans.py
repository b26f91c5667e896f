"""Find the turns in a conversation's text, given its turn markers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from seqviz.core.model.turn_markers import Role, TurnMarkers
from seqviz.formats.chat.words import TAG

_EMPTY_THINKING = rb"(?:\s*<think>)?(?:\s*</think>)?\s*"
_LOOK_BEHIND_BYTES = 500  # enough for an end marker, an opening and white space


class TurnSpan(NamedTuple):
    """Where the parts of one turn lie, as offsets into UTF-8 text.

    For example:

        <|im_start|>assistant <think></think> Paris.<|im_end|>
        ^start                ^body           ^words^close    ^stop
    """

    role: Role
    start: int
    body: int  # after the header
    words: int  # after the preamble and white space
    close: int  # where the end marker starts; equal to `stop` if there is none
    stop: int  # after the end marker


class SpanFinder:
    """Compiles one set of markers, to search many samples with them."""

    def __init__(self, markers: TurnMarkers) -> None:
        # A header is searched for without its trailing white space, which a tokenizer may have changed.
        self._role_and_full_header = {
            header.rstrip().encode(): (role, header.encode())
            for role, headers in markers.headers.items()
            for header in headers
            if header.strip()
        }
        self._header_pattern = re.compile(_any_of(header.decode() for header in self._role_and_full_header))
        # A header with no special token, such as `User:`, can also occur inside a message.
        self._ambiguous_headers = {header for header in self._role_and_full_header if not TAG.search(header.decode())}
        self._end_patterns = {role: re.compile(_any_of(ends)) for role, ends in markers.ends.items() if ends}
        self._all_ends = tuple(end.encode() for ends in markers.ends.values() for end in ends)
        self._preamble_pattern = re.compile(rb"\s*(?:%b)?%b" % (_any_of(markers.preambles), _EMPTY_THINKING))
        self._opening = markers.opening.encode()
        self._has_system_header = "system" in markers.headers

    def find(self, data: bytes, start: int, stop: int) -> list[TurnSpan]:
        """Find the turns of the sample `data[start:stop]`.

        Text before the first header, as in a sample whose beginning was cut off, is in no turn.
        """
        headers: list[re.Match[bytes]] = []
        for header in self._header_pattern.finditer(data, start, stop):
            if not headers or header[0] not in self._ambiguous_headers or self._follows_turn(data, headers[-1], header):
                headers.append(header)
        if not headers:
            return []

        spans = []
        # In a format with no system header, the system prompt is the text between the opening and the first header.
        if self._opening and not self._has_system_header and data.startswith(self._opening, start):
            body, first_header = start + len(self._opening), headers[0].start()
            if data[body:first_header].strip():
                spans.append(TurnSpan("system", start, body, body, first_header, first_header))

        next_starts = [header.start() for header in headers[1:]] + [stop]
        for header, next_start in zip(headers, next_starts, strict=True):
            spans.append(self._turn_at(data, header, next_start))
        return spans

    def _turn_at(self, data: bytes, header: re.Match[bytes], limit: int) -> TurnSpan:
        """Read the turn that `header` opens. It stops after its end marker, or at `limit` if it has none."""
        role, full_header = self._role_and_full_header[header[0]]
        start = header.start()
        body = start + len(full_header) if data.startswith(full_header, start, limit) else header.end()
        end = self._end_patterns[role].search(data, body, limit) if role in self._end_patterns else None
        close, stop = end.span() if end else (limit, limit)
        preamble = self._preamble_pattern.match(data, body, close) if role == "assistant" else None
        words = preamble.end() if preamble else body
        return TurnSpan(role, start, body, words, close, stop)

    def _follows_turn(self, data: bytes, previous_header: re.Match[bytes], header: re.Match[bytes]) -> bool:
        """Check that a header comes where the previous turn can end: after an end marker, or else white space."""
        previous_role, _ = self._role_and_full_header[previous_header[0]]
        before = data[max(previous_header.end(), header.start() - _LOOK_BEHIND_BYTES) : header.start()]
        if previous_role in self._end_patterns:
            return before.rstrip().removesuffix(self._opening).rstrip().endswith(self._all_ends)
        return before[-1:].isspace()


def find_spans(data: bytes, markers: TurnMarkers) -> list[TurnSpan]:
    """Find the turns of a single conversation."""
    return SpanFinder(markers).find(data, 0, len(data))


def _any_of(texts: Iterable[str]) -> bytes:
    """Build a regular expression that matches any of the texts, longest first. With no texts, it never matches."""
    longest_first = sorted(texts, key=len, reverse=True)
    return b"|".join(re.escape(text.encode()) for text in longest_first) or rb"(?!)"
