"""Cutting sections into pages of about one size, so that no view depends on the size of the batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from seqviz.core.layout import Layout
from seqviz.core.run_lengths import Bools, Floats, Ints, find_run, ints, offsets
from seqviz.figures.transcripts.sections import Passage, TranscriptSection

PAGE_TOKENS = 3000
# In tokens: the room that a title takes, and a run that is folded.
_TITLE, _FOLD = 40, 2


class Slice(NamedTuple):
    """The part of a passage that is on one page."""

    passage: Passage
    start: int
    stop: int


class Pages:
    """Every passage has a place on one scale of reading. The two sides of a pair share theirs, and so turn together."""

    def __init__(
        self, layout: Layout, folded: Bools, sections: Sequence[TranscriptSection], size: int = PAGE_TOKENS
    ) -> None:
        table, self.sections = layout.segments, sections
        self._folded, self._token_edges = folded, np.append(table.start, layout.length)
        self._room_edges = offsets(np.where(folded, _FOLD, table.length))
        self._passages = [passage for section in sections for passage in section.all_passages]
        self._start, self._stop = ints([(each.start, each.stop) for each in self._passages]).T
        self._room = np.rint(self._before(self._stop) - self._before(self._start)).astype(np.int64) + _TITLE
        self._first = offsets([len(section.all_passages) for section in sections])
        beside = ints([self._first[n + 1] - 1 for n, section in enumerate(sections) if section.side_by_side])
        advance = self._room.copy()
        advance[beside] = np.maximum(self._room[beside], self._room[beside - 1])
        advance[beside - 1] = 0
        places = offsets(advance)
        self._place, self._section_edges = places[:-1], places[self._first]
        self._edges = self._page_edges(size)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def _before(self, tokens: ArrayLike) -> Floats:
        return np.interp(ints(tokens), self._token_edges, self._room_edges)

    def _page_edges(self, size: int) -> Ints:
        """A page ends with a section where it can, and else with a passage."""
        edges, end = [0], int(self._section_edges[-1])
        while edges[-1] < end:
            limit = edges[-1] + size
            breaks = (int(each[find_run(each, limit)]) for each in (self._section_edges, self._place))
            edges.append(next((each for each in breaks if each > edges[-1] + size // 4 or each == end), limit))
        return ints(edges)

    def slices(self, page: int) -> list[tuple[TranscriptSection, list[Slice]]]:
        low, high = self._edges[page : page + 2].tolist()
        found = []
        for number in range(int(find_run(self._section_edges, low)), int(find_run(self._section_edges, high - 1)) + 1):
            own = [
                Slice(self._passages[n], self._token(n, low), self._token(n, high))
                for n in range(self._first[number], self._first[number + 1])
                if self._place[n] < high and self._place[n] + self._room[n] > low
            ]
            if own := [each for each in own if each.start < each.stop or each.passage.start == each.passage.stop]:
                found.append((self.sections[number], own))
        return found

    def _token(self, passage: int, place: int) -> int:
        """The passage's first token at or after this place. A folded run is never cut."""
        start, stop, into = int(self._start[passage]), int(self._stop[passage]), place - self._place[passage] - _TITLE
        if into <= 0 or into >= self._room[passage] - _TITLE:
            return start if into <= 0 else stop
        room = round(float(self._before(start))) + into
        segment = min(int(find_run(self._room_edges, room)), len(self._folded) - 1)
        token = self._token_edges[segment] + (0 if self._folded[segment] else room - self._room_edges[segment])
        return min(max(int(token), start), stop)

    @cached_property
    def _in_order(self) -> Ints:
        return np.lexsort((self._stop, self._start))

    def _holding(self, tokens: Ints) -> Ints:
        return self._in_order[np.maximum(find_run(self._start[self._in_order], tokens), 0)]

    def shows(self, tokens: Ints) -> Bools:
        """False in the copies of a prompt that is shown once, and in rows that were left out."""
        own = self._holding(tokens)
        return (self._start[own] <= tokens) & (tokens < self._stop[own])

    def shown_as(self, token: int) -> int:
        """The token itself or, in a copy of a prompt, its like in the one that is shown."""
        if not self.shows(ints([token]))[0]:
            for prompt in (section.prompt for section in self.sections if section.prompt):
                for start in prompt.copies:
                    if 0 <= token - start < prompt.stop - prompt.start:
                        return prompt.start + token - start
        return token

    def places(self, tokens: Ints) -> Floats:
        """On the scale of reading, for tokens that are shown."""
        own, segment = self._holding(tokens), find_run(self._token_edges[:-1], tokens)
        room = np.where(self._folded[segment], self._room_edges[segment + 1] - 1, self._before(tokens))
        return np.add(room - np.rint(self._before(self._start[own])), self._place[own] + _TITLE)

    def page_of(self, token: int) -> int:
        place = self.places(ints([self.shown_as(token)]))[0]
        return int(np.clip(find_run(self._edges, int(place)), 0, len(self) - 1))
