"""`seqviz.transcript` and the `Transcript` that it returns."""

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
from seqviz.formats.chat.words import TokenDecoder
from seqviz.formats.dumps.decoder_tokens import with_decoder_tokens
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context


def transcript(
    batch: Any, tokenizer: Any = None, *, context: ContextArgument = None, rows: Iterable[int] | None = None
) -> "Transcript":
    """Show a batch as text, with the trained tokens and the findings marked.

    Args:
        batch: Anything that `seqviz.check` takes.
        tokenizer: A transformers tokenizer or processor, a folder, a tokenizer.json or a Hugging Face name. A dump
            that was saved with a tokenizer needs none. Without any, tokens show as ids.
        context: Overrides for the model config, as for `seqviz.check`.
        rows: The rows to show. A row brings its preference pair or its group with it. The default is all rows.

    Returns:
        A `Transcript`. Print it, or display it in a notebook.

    Raises:
        SeqvizError: If the batch or the tokenizer cannot be read, or `rows` is empty or names a row that is not there.

    Example:
        >>> import seqviz
        >>> text = seqviz.transcript({"input_ids": [[5, 6, 7, 8]], "labels": [[-100, -100, 7, 8]]})
        >>> text.summary()
        '2 of 4 tokens trained (50.0%)'
    """
    opened = as_batch(batch, read_context(context), make_context(tokenizer=tokenizer))
    picked = None
    if rows is not None:
        row_count = len(opened.layout.row_lens)
        # The limit stops an endless iterator.
        picked = frozenset(_checked_number("row", row, row_count) for row in islice(rows, 2 * row_count))
        if not picked:
            raise SeqvizError("rows: there are none. Give at least one, or None for all.")
    return Transcript(opened, check(opened), picked)


def _checked_number(name: str, number: Any, count: int, first: int = 0) -> int:
    """Return `number` as an int, if it is one of the `count` numbers from `first` on."""
    if not hasattr(number, "__index__") or not first <= number < first + count:
        raise SeqvizError(f"There is no {name} {number!r}. Use {first} to {first + count - 1}.")
    return operator.index(number)


@dataclass(frozen=True, eq=False, repr=False)
class Transcript:
    """A batch as text. `print` shows all of it. A notebook or a prompt shows its first page, and `page(n)` another.

    Attributes:
        batch: The batch that is shown.
        findings: What `seqviz.check` found in it.
        rows: The rows that were picked, or None for all.
        only: The one page to show, counted from 0, or None for all.
        page_tokens: About how many tokens a page holds.
        page_count: The number of pages.

    Example:
        >>> import seqviz
        >>> text = seqviz.transcript({"input_ids": [[5, 6, 7, 8]], "labels": [[-100, -100, 7, 8]]})
        >>> "Row 0 · 4 tokens · 2 trained" in str(text)
        True
    """

    batch: Batch
    findings: Findings
    rows: frozenset[int] | None = None
    only: int | None = None
    page_tokens: int = PAGE_TOKENS

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", with_decoder_tokens(self.batch))

    @property
    def page_count(self) -> int:
        return len(self.pages)

    def page(self, number: int) -> "Transcript":
        """Pick one page.

        Args:
            number: The page's number, counted from 1.

        Returns:
            A transcript that shows only that page.

        Raises:
            SeqvizError: If there is no such page.

        Example:
            >>> import seqviz
            >>> text = seqviz.transcript({"input_ids": [list(range(5, 5005))]})
            >>> "Page 2 of 2." in str(text.page(2))
            True
        """
        only = _checked_number("page", number, self.page_count, 1) - 1
        return Transcript(self.batch, self.findings, self.rows, only, self.page_tokens)

    def opening_at_finding(self) -> "Transcript":
        """Pick the page that has the most severe finding, or the first page if no finding points at tokens."""
        if not self.placed:
            return self.page(1)
        _, tokens = self.placed[0]
        return self.page(self.pages.page_of(int(tokens[0])) + 1)

    def siblings(self) -> Iterator["Transcript"]:
        """Yield a transcript for every batch in this batch's file. If rows were picked, yield only this one."""
        batches = self.batch.siblings() if self.batch.batch_names and self.rows is None else [self.batch]
        return (self if batch is self.batch else Transcript(batch, self.findings) for batch in batches)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return str(self if self.only is not None or self.page_count == 1 else self.page(1))

    def _repr_html_(self) -> str:
        return markup.STYLE + self.html("`.page(n)` gives another.")

    def lines(self, colour: bool = False) -> Iterator[str]:
        """Yield the transcript as lines for a terminal, with ANSI colours if `colour` is set."""
        yield from terminal.heading(self.batch.name, self.summary(), self.remarks(), colour)
        decoder = Decoder(self.batch, printed_apart=self._marked)
        for number in range(self.page_count) if self.only is None else [self.only]:
            yield from terminal.page_lines(self._page(self.pages.slices(number), decoder), colour)
        if self.only is not None:
            yield f"\nPage {self.only + 1:,} of {self.page_count:,}."
        yield ""
        yield from terminal.finding_lines(self.unplaced, "", colour)
        yield f"{self.findings.summary()}."

    def html(self, more: str = "", *, findings: bool = True) -> str:
        """Write one page as HTML that needs no script. The page that embeds it must include `markup.STYLE`.

        `more` tells the reader where to find the other pages. Without `findings`, those that point at no token and
        the verdict are left out.
        """
        number = self.only or 0
        remarks = [f"{self.summary()}.", *self.remarks()]
        if findings:
            remarks.append(f"{self.findings.summary()}.")
        footer = [f"Page {number + 1:,} of {self.page_count:,}. {more}"] if self.page_count > 1 else []
        return markup.standalone(self.read(number), remarks, self.unplaced if findings else (), footer)

    def summary(self) -> str:
        real, trained = self.decoder.total_counts()
        if not self.batch.layout.loss_is_known:
            return f"{pluralize(real, 'token')}; the model was given no labels, so its loss is not known"
        return f"{trained:,} of {pluralize(real, 'token')} trained ({percent(trained, max(real, trained, 1))})"

    def remarks(self) -> list[str]:
        """List what was estimated or assumed to make this text."""
        batch, turns, completions = self.batch, turns_in(self.batch), self.batch.part(Completions)
        remarks = []
        if batch.estimated and self.has_words:
            remarks.append("Without a tokenizer, tokens are estimated and ids are made up.")
        if not self.has_words and self.has_ids:
            remarks.append("There are no words without a tokenizer, so tokens show as ids.")
        if turns and turns.assumption:
            remarks.append(turns.assumption)
        if completions and completions.assumption:
            remarks.append(f"Assumed: {completions.assumption}.")
        if batch.batch_names:
            remarks.append(f"This is `{batch.model_config.batch_name}`, one of {len(batch.batch_names):,} batches.")
        return remarks

    @property
    def has_words(self) -> bool:
        return TokenDecoder.of(self.batch) is not None

    @property
    def has_ids(self) -> bool:
        return not self.decoder.folded.all()

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.batch)

    @property
    def _errors_and_warnings(self) -> list[Finding]:
        """Those of this batch only, since `findings` may cover all the batches of a file."""
        names = ("", self.batch.model_config.batch_name)
        return [finding for finding in self.findings if finding.severity != "note" and finding.batch in names]

    @cached_property
    def placed(self) -> list[tuple[Finding, Ints]]:
        """The errors and warnings that point at tokens, most severe first, with those tokens' flat indexes."""
        row_edges, length = self.batch.layout.row_offsets, self.batch.layout.length
        placed = []
        for finding in self._errors_and_warnings:
            row_start = row_edges[min(finding.row, len(row_edges) - 1)]
            tokens = np.sort(row_start + ints(finding.tokens))
            tokens = tokens[tokens < length]
            if len(tokens):
                placed.append((finding, tokens))
        return placed

    @property
    def unplaced(self) -> list[Finding]:
        """The errors and warnings that point at no token."""
        placed = {id(finding) for finding, _ in self.placed}
        return [finding for finding in self._errors_and_warnings if id(finding) not in placed]

    @cached_property
    def _marked(self) -> Ints:
        """The tokens that have findings, sorted."""
        return np.unique(np.concatenate([ints([]), *(tokens for _, tokens in self.placed)]))

    @cached_property
    def pages(self) -> Pages:
        sections = sections_of(self.batch, self._marked)
        if self.rows is not None:
            sections = [section for section in sections if any(part.row in self.rows for part in section.passages)]
        return Pages(self.batch.layout, self.decoder.folded, sections, self.page_tokens)

    @cached_property
    def _speakers(self) -> tuple[Ints, list[str]]:
        return speakers(self.batch)

    def read(self, number: int) -> TranscriptPage:
        """Decode a page. Unlike in `page`, the number counts from 0."""
        return self._page(self.pages.slices(number), self.decoder)

    def opening_of(self, title: str, start: int, stop: int, most: int) -> TranscriptPage:
        """Decode at most `most` tokens from the start of a span, which must lie in one row."""
        passage = Passage(title, start, stop, int(find_run(self.batch.layout.row_offsets, start)))
        part = Slice(passage, start, min(stop, start + most))
        return self._page([(TranscriptSection((passage,)), [part])], self.decoder)

    def _page(self, slices: list[tuple[TranscriptSection, list[Slice]]], decoder: Decoder) -> TranscriptPage:
        sections = tuple((section, tuple(self._excerpt(part, decoder) for part in parts)) for section, parts in slices)
        pieces = [piece for _, excerpts in sections for excerpt in excerpts for piece in excerpt.pieces]
        spans = ints([(piece.start, piece.stop) for piece in pieces]).reshape(-1, 2)
        marks: dict[Piece, str] = {}
        # The most severe finding goes last, so that its mark wins.
        for finding, tokens in reversed(self.placed):
            touched = np.flatnonzero(np.diff(np.searchsorted(tokens, spans)))
            marks |= dict.fromkeys((pieces[number] for number in touched), finding.severity)
        return TranscriptPage(sections, marks)

    def _excerpt(self, part: Slice, decoder: Decoder) -> Excerpt:
        passage = part.passage
        start, stop = self._page_break(passage, part.start), self._page_break(passage, part.stop)
        real, trained = self.decoder.counts(passage.start, passage.stop)
        trained_text = f"{trained:,}" if trained else "none"
        summary = pluralize(real, "token")
        if self.batch.layout.loss_is_known:
            summary += f" · {trained_text} trained"
        if (start, stop) != (passage.start, passage.stop):
            row_start = self.batch.layout.row_offsets[passage.row]
            summary += f" · only tokens {start - row_start:,} to {stop - 1 - row_start:,} are here"

        turn_starts, roles = self._speakers
        first, last = find_run(turn_starts, [start, stop - 1]).tolist()
        edges = [start, *turn_starts[first + 1 : last + 1].tolist(), stop]
        turns = []
        for number, (low, high) in enumerate(pairwise(edges), first):
            if low < high:
                pieces = tuple(decoder.pieces(low, high))
                turns.append(
                    Turn(roles[number], pieces, self._sample_title(passage, low), self._findings_in(low, high))
                )
        return Excerpt(passage, summary, tuple(turns))

    def _page_break(self, passage: Passage, token: int) -> int:
        """Move a break inside a passage forward, if it would split a character between two pages."""
        if passage.start < token < passage.stop:
            return self.decoder.next_character_start(token, passage.stop)
        return token

    def _sample_title(self, passage: Passage, token: int) -> str:
        """Return the title of the sample that starts at this token, unless the passage's title already says it."""
        if token not in self._packed_samples:
            return ""
        title = f"Sample {self._packed_samples[token]:,}"
        return "" if title == passage.title else title

    def _findings_in(self, start: int, stop: int) -> tuple[Finding, ...]:
        numbers = np.flatnonzero((start <= self._first_tokens) & (self._first_tokens < stop))
        return tuple(self.placed[number][0] for number in numbers)

    @cached_property
    def _first_tokens(self) -> Ints:
        return ints([tokens[0] for _, tokens in self.placed])

    @cached_property
    def _packed_samples(self) -> dict[int, int]:
        """For every sample that shares its row with another: the start of its first turn, and its number."""
        layout = self.batch.layout
        edges, run_samples = layout.sample_runs
        samples, first_runs = np.unique(run_samples, return_index=True)
        is_sample = samples != NO_SAMPLE
        starts, samples = edges[first_runs][is_sample], samples[is_sample]
        row = find_run(layout.row_offsets[:-1], starts)
        shares_row = np.bincount(row)[row] > 1
        turn_starts, _ = self._speakers
        first_turns = turn_starts[find_run(turn_starts, starts[shares_row])]
        return dict(zip(first_turns.tolist(), samples[shares_row].tolist(), strict=True))
