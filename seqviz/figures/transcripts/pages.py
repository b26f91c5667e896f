"""Cuts a transcript's sections into pages of about one size, so that no view grows with the batch.

Pages are measured in "room": a token of text takes 1, while a title or a folded run (an image, or padding) takes a
fixed amount. All passages are laid end to end in reading order, and a "place" is the room before some point.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, ints, offsets
from seqviz.figures.transcripts.sections import Passage, TranscriptSection

PAGE_TOKENS = 3000
_TITLE_ROOM = 40
_FOLDED_ROOM = 2


class Slice(NamedTuple):
    """The part of a passage that is on one page."""

    passage: Passage
    start: int
    stop: int


class Pages:
    """The page breaks of a transcript, and the page that any token is on.

    The two sides of a preference pair are shown side by side, so they start at the same place and turn pages together.

    Args:
        layout: The batch's layout.
        folded: For every segment, whether it is shown as a short label instead of as text.
        sections: The sections to show, in reading order.
        size: The room on one page.
    """

    def __init__(
        self, layout: Layout, folded: Bools, sections: Sequence[TranscriptSection], size: int = PAGE_TOKENS
    ) -> None:
        table = layout.segments
        self.sections = sections
        self._folded = folded
        # The segments' edges, in tokens and in room.  [segments + 1]
        self._token_edges = np.append(table.start, layout.length)
        self._room_edges = offsets(np.where(folded, _FOLDED_ROOM, table.length))

        self._passages = [passage for section in sections for passage in section.all_passages]
        self._start, self._stop = ints([(passage.start, passage.stop) for passage in self._passages]).T
        text_room = self._room_before(self._stop) - self._room_before(self._start)
        self._room = np.rint(text_room).astype(np.int64) + _TITLE_ROOM  # [passages]
        self._first_passage = offsets([len(section.all_passages) for section in sections])  # [sections + 1]

        # A pair's left side does not advance the place, and its right side advances it by the longer of the two.
        pairs = ints([number for number, section in enumerate(sections) if section.side_by_side])
        right = self._first_passage[pairs + 1] - 1
        advance = self._room.copy()
        advance[right] = np.maximum(self._room[right], self._room[right - 1])
        advance[right - 1] = 0
        places = offsets(advance)
        self._place = places[:-1]  # where every passage starts
        self._section_edges = places[self._first_passage]
        self._page_edges = self._break_pages(size)

    def __len__(self) -> int:
        return len(self._page_edges) - 1

    def _room_before(self, tokens: ArrayLike) -> Floats:
        """Return the room that all the batch's earlier tokens take, without titles."""
        return np.interp(ints(tokens), self._token_edges, self._room_edges)

    def _break_pages(self, size: int) -> Ints:
        """End a page after a section, or else after a passage, unless that leaves it under a quarter full."""
        edges, end = [0], int(self._section_edges[-1])
        while edges[-1] < end:
            start = edges[-1]
            stop = start + size
            for breaks in (self._section_edges, self._place):
                last_break = int(breaks[find_run(breaks, start + size)])
                if last_break > start + size // 4 or last_break == end:
                    stop = last_break
                    break
            edges.append(stop)
        return ints(edges)

    def slices(self, page: int) -> list[tuple[TranscriptSection, list[Slice]]]:
        """Return the sections on a page, with the parts of their passages that are on it. Pages count from 0."""
        low, high = self._page_edges[page : page + 2].tolist()
        first, last = find_run(self._section_edges, [low, high - 1]).tolist()
        on_page = []
        for section in range(first, last + 1):
            parts = []
            for number in range(self._first_passage[section], self._first_passage[section + 1]):
                if self._place[number] >= high or self._place[number] + self._room[number] <= low:
                    continue
                passage = self._passages[number]
                part = Slice(passage, self._token_at(number, low), self._token_at(number, high))
                # A passage with no tokens at all still shows its title.
                if part.start < part.stop or passage.start == passage.stop:
                    parts.append(part)
            if parts:
                on_page.append((self.sections[section], parts))
        return on_page

    def _token_at(self, passage: int, place: int) -> int:
        """Find the passage's first token at or after this place. A folded run is never cut."""
        start, stop = int(self._start[passage]), int(self._stop[passage])
        into_text = place - self._place[passage] - _TITLE_ROOM
        if into_text <= 0:
            return start
        if into_text >= self._room[passage] - _TITLE_ROOM:
            return stop
        room = round(float(self._room_before(start))) + into_text
        segment = min(int(find_run(self._room_edges, room)), len(self._folded) - 1)
        token = self._token_edges[segment]
        if not self._folded[segment]:
            token += room - self._room_edges[segment]
        return min(max(int(token), start), stop)

    @cached_property
    def _in_token_order(self) -> Ints:
        return np.lexsort((self._stop, self._start))

    def _passage_of(self, tokens: Ints) -> Ints:
        """Find the last passage that starts at or before every token. It may end before the token."""
        order = self._in_token_order
        return order[np.maximum(find_run(self._start[order], tokens), 0)]

    def shows(self, tokens: Ints) -> Bools:
        """Say which tokens are on some page. Repeats of a shared prompt are not, nor are rows that were left out."""
        passage = self._passage_of(tokens)
        return (self._start[passage] <= tokens) & (tokens < self._stop[passage])

    def shown_as(self, token: int) -> int:
        """Map a token in a repeat of a shared prompt to the copy that is shown. Any other token stays as it is."""
        if not self.shows(ints([token]))[0]:
            for prompt in (section.prompt for section in self.sections if section.prompt):
                for start in prompt.copies:
                    if 0 <= token - start < prompt.stop - prompt.start:
                        return prompt.start + token - start
        return token

    def places(self, tokens: Ints) -> Floats:
        """Return the places of tokens that are shown. Sorting by them gives the reading order."""
        passage, segment = self._passage_of(tokens), find_run(self._token_edges[:-1], tokens)
        room = np.where(self._folded[segment], self._room_edges[segment + 1] - 1, self._room_before(tokens))
        into_text = room - np.rint(self._room_before(self._start[passage]))
        return np.add(into_text, self._place[passage] + _TITLE_ROOM)

    def page_of(self, token: int) -> int:
        """Find the page, counted from 0, that shows this token."""
        place = self.places(ints([self.shown_as(token)]))[0]
        return int(np.clip(find_run(self._page_edges, int(place)), 0, len(self) - 1))
