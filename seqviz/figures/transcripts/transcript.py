"""The transcript of a batch."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np

from seqviz.checks import Findings, check
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.completions import Completions
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.figures.transcripts import markup, terminal
from seqviz.figures.transcripts.page import Excerpt, TranscriptPage, Turn
from seqviz.figures.transcripts.pages import PAGE_TOKENS, Pages, Slice
from seqviz.figures.transcripts.pieces import Decoder, Piece
from seqviz.figures.transcripts.sections import Passage, TranscriptSection, sections_of
from seqviz.figures.transcripts.speakers import speakers, turns_in
from seqviz.formats.chat.words import Words
from seqviz.formats.opening import Given, as_batch, make_context, read_context


def transcript(
    batch: Any, tokenizer: Any = None, *, context: Given = None, rows: Iterable[int] | None = None
) -> "Transcript":
    """Anything that `check` takes, as text in which the trained tokens and the findings are marked.

    `tokenizer` is a transformers tokenizer or processor, a folder, a tokenizer.json or a Hugging Face name. A dump
    that was saved with one needs none. `rows` picks rows, each with its pair or group.
    """
    opened = as_batch(batch, read_context(context), make_context(tokenizer=tokenizer))
    count = len(opened.layout.row_lens)
    picked = None if rows is None else [_numbered("row", row, count) for row in islice(rows, 2 * count)]
    if picked == []:
        raise SeqvizError("rows: there are none. Give at least one, or None for all.")
    return Transcript(opened, check(opened), None if picked is None else frozenset(picked))


def _numbered(name: str, number: Any, count: int, first: int = 0) -> int:
    if not hasattr(number, "__index__") or not first <= number < first + count:
        raise SeqvizError(f"There is no {name} {number!r}. Use {first} to {first + count - 1}.")
    return operator.index(number)


@dataclass(frozen=True, eq=False, repr=False)
class Transcript:
    """`print` gives all of it. A notebook or a prompt shows its first page, and `page(n)` another."""

    batch: Batch
    findings: Findings
    rows: frozenset[int] | None = None
    only: int | None = None  # the one page to show, from 0
    page_tokens: int = PAGE_TOKENS

    @property
    def page_count(self) -> int:
        return len(self.pages)

    def page(self, number: int) -> "Transcript":
        """Pages count from 1."""
        only = _numbered("page", number, self.page_count, 1) - 1
        return Transcript(self.batch, self.findings, self.rows, only, self.page_tokens)

    def opening_at_finding(self) -> "Transcript":
        """The page of its gravest finding, or else its first."""
        return self.page(self.pages.page_of(int(self.placed[0][1][0])) + 1 if self.placed else 1)

    def siblings(self) -> Iterator["Transcript"]:
        """Of all the batches in its file, unless rows were picked."""
        batches = self.batch.siblings() if self.batch.batch_names and self.rows is None else [self.batch]
        return (self if each is self.batch else Transcript(each, self.findings) for each in batches)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return str(self if self.only is not None or self.page_count == 1 else self.page(1))

    def _repr_html_(self) -> str:
        return markup.STYLE + self.html("`.page(n)` gives another.")

    def lines(self, colour: bool = False) -> Iterator[str]:
        yield from terminal.heading(self.batch.name, self.summary(), self.remarks(), colour)
        for number in range(self.page_count) if self.only is None else [self.only]:
            yield from terminal.page_lines(self.read(number), colour)
        if self.only is not None:
            yield f"\nPage {self.only + 1:,} of {self.page_count:,}."
        yield ""
        yield from terminal.finding_lines(self.unplaced, "", colour)
        yield f"{self.findings.summary()}."

    def html(self, more: str = "", *, findings: bool = True) -> str:
        """One page that needs no script, and `markup.STYLE`. `more` says where to find the other pages."""
        number, last = self.only or 0, []
        if self.page_count > 1:
            last.append(f"Page {number + 1:,} of {self.page_count:,}. {more}")
        remarks = [f"{self.summary()}.", *self.remarks(), *[f"{self.findings.summary()}."] * findings]
        return markup.standalone(self.read(number), remarks, self.unplaced if findings else (), last)

    def summary(self) -> str:
        real, trained = self.decoder.counts_of_all()
        return f"{trained:,} of {pluralize(real, 'token')} trained ({percent(trained, max(real, trained, 1))})"

    def remarks(self) -> list[str]:
        """What the reader must know of how this text was got."""
        batch, turns, completions = self.batch, turns_in(self.batch), self.batch.part(Completions)
        said = {
            "Without a tokenizer, tokens are estimated and ids are made up.": batch.estimated and self.has_words,
            "There are no words without a tokenizer, so tokens show as ids.": not self.has_words and self.has_ids,
            turns.assumption if turns else "": True,
            f"Assumed: {completions.assumption}." if completions and completions.assumption else "": True,
            f"This is `{batch.model_config.batch_name}`, one of {len(batch.batch_names):,} batches.": batch.batch_names,
        }
        return [text for text, holds in said.items() if text and holds]

    @property
    def has_words(self) -> bool:
        return Words.of(self.batch) is not None

    @property
    def has_ids(self) -> bool:
        return not self.decoder.folded.all()

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.batch)

    @property
    def _own(self) -> list[Finding]:
        names = ("", self.batch.model_config.batch_name)
        return [each for each in self.findings if each.severity != "note" and each.batch in names]

    @cached_property
    def placed(self) -> list[tuple[Finding, Ints]]:
        """The errors and warnings that point at tokens, gravest first, with those on the flat axis."""
        edges = self.batch.layout.row_offsets
        found = ((each, np.sort(edges[min(each.row, len(edges) - 1)] + ints(each.tokens))) for each in self._own)
        return [(each, tokens[tokens < edges[-1]]) for each, tokens in found if len(tokens) and tokens[0] < edges[-1]]

    @property
    def unplaced(self) -> list[Finding]:
        placed = {id(each) for each, _ in self.placed}
        return [each for each in self._own if id(each) not in placed]

    @cached_property
    def pages(self) -> Pages:
        sections = sections_of(self.batch, np.unique(np.concatenate([ints([]), *(own for _, own in self.placed)])))
        if self.rows is not None:
            sections = [each for each in sections if any(passage.row in self.rows for passage in each.passages)]
        return Pages(self.batch.layout, self.decoder.folded, sections, self.page_tokens)

    @cached_property
    def _speakers(self) -> tuple[Ints, list[str]]:
        return speakers(self.batch)

    def read(self, number: int) -> TranscriptPage:
        """Pages count from 0 here."""
        return self._page(self.pages.slices(number))

    def opening_of(self, title: str, start: int, stop: int, most: int) -> TranscriptPage:
        """The first `most` of these tokens, which lie in one row."""
        passage = Passage(title, start, stop, int(find_run(self.batch.layout.row_offsets, start)))
        return self._page([(TranscriptSection((passage,)), [Slice(passage, start, min(stop, start + most))])])

    def _page(self, slices: list[tuple[TranscriptSection, list[Slice]]]) -> TranscriptPage:
        sections = tuple((section, tuple(map(self._excerpt, own))) for section, own in slices)
        pieces = [piece for _, own in sections for excerpt in own for piece in excerpt.pieces]
        spans, marks = ints([(piece.start, piece.stop) for piece in pieces]).reshape(-1, 2), dict[Piece, str]()
        for finding, tokens in reversed(self.placed):
            touched = np.flatnonzero(np.diff(np.searchsorted(tokens, spans)))
            marks |= dict.fromkeys((pieces[n] for n in touched), finding.severity)
        return TranscriptPage(sections, marks)

    def _excerpt(self, part: Slice) -> Excerpt:
        passage, speller = part.passage, self.decoder
        # A page never turns inside a character.
        start, stop = (speller.whole(n, passage.stop) if passage.start < n < passage.stop else n for n in part[1:])
        real, trained = speller.counts(passage.start, passage.stop)
        summary = f"{pluralize(real, 'token')} · {f'{trained:,}' if trained else 'none'} trained"
        openings, roles = self._speakers
        first, last = find_run(openings, [start, stop - 1]).tolist()
        edges = [start, *openings[first + 1 : last + 1].tolist(), stop]

        def title(token: int) -> str:
            own = f"Sample {self._samples[token]:,}" if token in self._samples else ""
            return "" if own == passage.title else own

        turns = tuple(
            Turn(roles[first + n], tuple(speller.pieces(*span)), title(span[0]), self._findings_in(*span))
            for n, span in enumerate(pairwise(edges))
            if span[0] < span[1]
        )
        if (start, stop) != (passage.start, passage.stop):
            opening = self.batch.layout.row_offsets[passage.row]
            summary += f" · only tokens {start - opening:,} to {stop - 1 - opening:,} are here"
        return Excerpt(passage, summary, turns)

    def _findings_in(self, start: int, stop: int) -> tuple[Finding, ...]:
        return tuple(finding for finding, tokens in self.placed if start <= tokens[0] < stop)

    @cached_property
    def _samples(self) -> dict[int, int]:
        """By their first tokens, those that share a row."""
        layout = self.batch.layout
        edges, samples = layout.sample_runs
        samples, first = np.unique(samples, return_index=True)
        starts, samples = edges[first][samples != NO_SAMPLE], samples[samples != NO_SAMPLE]
        row = find_run(layout.row_offsets[:-1], starts)
        shared = np.bincount(row)[row] > 1
        openings = self._speakers[0]
        return dict(zip(openings[find_run(openings, starts[shared])].tolist(), samples[shared].tolist(), strict=True))
