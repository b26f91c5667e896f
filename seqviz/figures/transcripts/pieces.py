"""Decodes a batch's tokens into the pieces of text that a transcript shows.

A layout's labels are already shifted: the label at token `i` is what the model must predict for token `i + 1`. A
transcript marks the token that is predicted as "trained", so it looks at the label of the token before.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.measured_loss import DENOISED, UNEXPLAINED
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.table import NO_ID, Slices
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, offsets, run_starts, true_runs
from seqviz.formats.chat.words import TokenDecoder

_SHORTEST_RUN = 4  # a special token that repeats this often is shown once, with a count

PieceKind = Literal["word", "special", "unknown", "padding", "run", "label"]


@dataclass(frozen=True)
class Piece:
    """The smallest unit of a transcript.

    It is usually one token. It can also be the several tokens of one character, a folded run such as an image or
    padding, or a label that differs from the next token.
    """

    start: int
    stop: int  # equals `start` for a label
    text: str
    kind: PieceKind
    trained: float  # the share of its tokens that the loss predicts
    details: str = ""  # the hover text
    hidden: bool = False  # whether the attention mask treats it as padding
    weight: float | None = None  # its measured weight, from -1 to 1 as a share of the batch's largest


def folded_segments(layout: Layout) -> Bools:
    """Say which segments have no words to read: media, text of which only the length is known, and plain padding."""
    table = layout.segments
    folded = table.modality != Modality.TEXT
    if not isinstance(layout.ids, Slices):
        return folded | np.array([ids is None or isinstance(ids, range) for ids in layout.ids])[table.content]
    if (ids := layout.ids.values) is None:
        return np.ones_like(folded)
    # Padding whose ids vary is probably real text that the mask hides, which the reader must see.
    varied = np.minimum.reduceat(ids, table.start) < np.maximum.reduceat(ids, table.start)
    return folded & ~(varied & (table.modality == Modality.PADDING))


def _span_counter(starts: Ints, lengths: Ints) -> Callable[[int, int], int]:
    """Make a function that counts the tokens of these ascending runs in a span, without a pass over all the runs."""
    totals = offsets(lengths)

    def before(token: int) -> int:
        run = int(find_run(starts, token))
        return 0 if run < 0 else int(totals[run] + min(token - starts[run], lengths[run]))

    return lambda start, stop: before(stop) - before(start)


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns spans of one batch into `Piece`s, and counts their real and trained tokens.

    Attributes:
        batch: The batch.
        printed_apart: For plain text, which has nothing to hover over: the tokens that have findings, sorted. All other
            neighbouring words that are trained alike then make one piece, without details, which is far quicker.
    """

    batch: Batch
    printed_apart: Ints | None = None

    @cached_property
    def words(self) -> TokenDecoder:
        """The batch's vocabulary. Where it lacks the pad, BOS and EOS ids, they get names such as `⟨eos 2⟩`."""
        model_config, words = self.batch.model_config, TokenDecoder.of(self.batch) or TokenDecoder({})
        roles = [(model_config.pad_token_id, "pad"), (model_config.bos_token_id, "bos")]
        roles += [(token_id, "eos") for token_id in model_config.eos_token_id]
        names = {
            token_id: f"⟨{role} {token_id}⟩"
            for token_id, role in roles
            if token_id is not None and not words.knows(token_id)
        }
        return TokenDecoder(
            {**words.strings, **names}, words.tokenizer, words.special_ids | {*names}, words.guesses_special
        )

    @cached_property
    def folded(self) -> Bools:
        return folded_segments(self.batch.layout)

    @cached_property
    def _predicting(self) -> tuple[Ints, Ints]:
        """The starts and lengths of the segments that have a loss."""
        if measured := self.batch.layout.seen_loss:
            starts, stops = true_runs(measured.has_loss)
            return starts, stops - starts
        table = self.batch.layout.segments
        has_loss = (table.loss != Loss.NONE) & (table.weight != 0)
        return table.start[has_loss], table.length[has_loss]

    @cached_property
    def _row_edges(self) -> Ints:
        return self.batch.layout.row_offsets

    def counts(self, start: int, stop: int) -> tuple[int, int]:
        """Count the real tokens, and the trained ones, in a span of one row."""
        row = int(find_run(self._row_edges[:-1], start))
        # The tokens that predict this span lie one to the left, except at the row's ends.
        first = start if start == self._row_edges[row] else start - 1
        last = stop if stop == self._row_edges[row + 1] else stop - 1
        trained = self._count_predicting(first, last)
        padding = self._count_padding(start, stop)
        return stop - start - padding, max(0, trained)

    @cached_property
    def _count_predicting(self) -> Callable[[int, int], int]:
        return _span_counter(*self._predicting)

    @cached_property
    def _count_padding(self) -> Callable[[int, int], int]:
        return _span_counter(*self._padding)

    def total_counts(self) -> tuple[int, int]:
        """Count the real tokens, and the trained ones, in the whole batch."""
        (_, padding_lengths), (_, predicting_lengths) = self._padding, self._predicting
        return self.batch.layout.length - int(padding_lengths.sum()), int(predicting_lengths.sum())

    @cached_property
    def _padding(self) -> tuple[Ints, Ints]:
        """The starts and lengths of the segments of padding."""
        table = self.batch.layout.segments
        return table.start[table.modality == Modality.PADDING], table.length[table.modality == Modality.PADDING]

    def next_character_start(self, token: int, stop: int) -> int:
        """Find the first token, from this one on, that does not start in the middle of a UTF-8 character."""
        layout = self.batch.layout
        decoded = self.words.decode_all(layout.token_ids(layout.tokens(np.arange(token, min(token + 4, stop)))))
        for offset, start in enumerate(decoded.edges.tolist()):
            if not b"\x80" <= decoded.data[start : start + 1] <= b"\xbf":
                return token + offset
        return token

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """Yield the pieces of a span that lies in one row."""
        table = self.batch.layout.segments
        in_span = np.arange(int(find_run(table.start, start)), int(find_run(table.start, stop - 1)) + 1)
        folded = self.folded[in_span]
        # Neighbouring text is decoded together, and so are the folded segments of one item.
        group_starts = run_starts(folded, table.kind[in_span] * folded, table.item[in_span] * folded)
        for segments in np.split(in_span, group_starts[1:]):
            span = max(start, int(table.start[segments[0]])), min(stop, int(table.stop[segments[-1]]))
            if not self.folded[segments[0]] or self._is_lone_masked_token(*span):
                yield from self._text_pieces(*span)
            else:
                yield from self._folded_pieces(segments, *span)

    def _is_lone_masked_token(self, start: int, stop: int) -> bool:
        """Whether the span is one masked token between real ones. It may be an EOS that shares the pad's id."""
        layout, row = self.batch.layout, find_run(self._row_edges, start)
        if not layout.inferred or stop - start > 1 or start == self._row_edges[row] or stop == self._row_edges[row + 1]:
            return False
        tokens = layout.tokens([start - 1, start, stop])
        hidden = layout.segments.modality[tokens.segment] == Modality.PADDING
        return hidden.tolist() == [False, True, False] and self.words.knows(layout.token_ids(tokens)[1])

    def _is_predicted(self, token: int) -> bool:
        """Whether the token before this one has a cross-entropy loss whose label may be this token."""
        layout = self.batch.layout
        if token == self._row_edges[find_run(self._row_edges, token)]:
            return False
        if measured := layout.seen_loss:
            return bool(measured.has_loss[token - 1])
        before, token_id = layout.tokens(token - 1), layout.token_ids(layout.tokens(token))[0]
        segment = before.segment[0]
        if layout.segments.loss[segment] != Loss.CROSS_ENTROPY or layout.segments.weight[segment] == 0:
            return False
        return bool(token_id == NO_ID or layout.token_labels(before)[0] in (token_id, NO_ID, IGNORE))

    def _folded_pieces(self, segments: Ints, start: int, stop: int) -> Iterator[Piece]:
        """Yield one piece for every stretch of folded segments that is denoised, trained, or neither."""
        table = self.batch.layout.segments
        kind = self.batch.layout.kinds[table.kind[segments[0]]]
        piece_kind: PieceKind = "padding" if kind.modality == Modality.PADDING else "run"
        loss = table.loss[segments] * (table.weight[segments] != 0)
        starts = np.maximum(table.start[segments], start)
        # An MSE loss is on the token itself, but cross-entropy predicts the next token. So the state can change at
        # a segment's first token and at its second.
        edges = np.unique(np.concatenate([starts, starts + 1, [stop]]))
        denoised = loss[find_run(starts, edges[:-1])] == Loss.MSE
        predicted = loss[find_run(starts, edges[:-1] - 1)] == Loss.CROSS_ENTROPY
        if measured := self.batch.layout.seen_loss:
            changes = start + run_starts(measured.has_loss[start:stop])
            edges = np.union1d(edges, np.concatenate([changes, changes + 1]))
            denoised = measured.targets[edges[:-1]] == DENOISED
            predicted = measured.has_loss[edges[:-1] - 1] & (measured.targets[edges[:-1] - 1] != DENOISED)
        predicted[0] = self._is_predicted(start)
        stretches = run_starts(denoised, predicted)
        for stretch, (low, high) in zip(stretches, pairwise([*edges[stretches].tolist(), stop]), strict=True):
            if denoised[stretch]:
                text, state, trained = f"denoised {kind.label}", "denoised", 1.0
            elif predicted[stretch]:
                text, state, trained = kind.label, "trained", 1.0
            else:
                text, state, trained = kind.label, "not trained", 0.0
            details = f"{pluralize(high - low, 'token')} of {kind.label}\n{self._format_span(low, high)}\n{state}"
            yield Piece(low, high, text, piece_kind, trained, details)

    def _format_span(self, start: int, stop: int) -> str:
        """For example "tokens 4 to 9 of row 2"."""
        row = int(find_run(self._row_edges[:-1], start))
        first, last = start - self._row_edges[row], stop - 1 - self._row_edges[row]
        tokens = f"token {first:,}" if first == last else f"tokens {first:,} to {last:,}"
        return tokens + self._row_suffix(row)

    def _row_suffix(self, row: int) -> str:
        return f" of row {row:,}" if len(self._row_edges) > 2 else ""

    def _format_id(self, token_id: int) -> str:
        if not self.words.knows(token_id):
            return str(token_id)
        return f"{token_id} “{visible(self.words.piece(token_id))}”"

    def _text_pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """Yield the pieces of a span of text. A label that is not the next token gets an extra piece."""
        layout, words, table = self.batch.layout, self.words, self.batch.layout.segments
        row = int(find_run(self._row_edges[:-1], start))
        row_start, row_stop = self._row_edges[row : row + 2].tolist()
        of_row = self._row_suffix(row)

        # These arrays have one more token on each side, for the labels that point into the span and out of it. So
        # the span's token `offset` is at `offset + 1` in them, and the token that predicts it is at `offset`.
        tokens = layout.tokens(np.arange(start - 1, stop + 1).clip(row_start, row_stop - 1))
        ids, labels, weights = layout.token_ids(tokens), layout.token_labels(tokens), table.weight[tokens.segment]
        if measured := layout.seen_loss:
            # A gradient that no target explains is shown on the next token.
            targets, weights = measured.targets[tokens.index], measured.weights[tokens.index]
            labels = np.where(targets == UNEXPLAINED, np.roll(ids, -1), targets)
        has_label = (labels != IGNORE) & (weights != 0)
        has_label[0] &= start > row_start
        matches_next = (labels[:-1] == ids[1:]) | (ids[1:] == NO_ID)
        predicts_next = has_label[:-1] & matches_next & (tokens.index[:-1] < row_stop - 1)

        # These lists start at the span's first token.
        span_ids = ids[1:-1].tolist()
        texts = words.running(span_ids)
        trained = predicts_next[:-1].tolist()
        stray_label = (has_label[:-1] & ~predicts_next)[1:].tolist()
        hidden = (table.modality[tokens.segment] == Modality.PADDING)[1:-1].tolist()
        is_printed = self.printed_apart is not None
        positions = [] if is_printed else layout.positions(tokens).T[1:].tolist()

        def token_details(offset: int) -> str:
            column = start + offset - row_start
            padding = " · padding" if hidden[offset] else ""
            loss = "no gradient, not trained" if measured else "label −100, not trained"
            if trained[offset]:
                loss = f"label {labels[offset]}, predicted at token {column - 1:,}"
            position = ", ".join(f"{value:.10g}" for value in positions[offset])
            return (
                f"token {column:,}{of_row}{padding}\nid {self._format_id(span_ids[offset])}\n{loss}\n"
                f"position {position} · {weight_details(offset)}"
            )

        def weight_details(offset: int) -> str:
            weight = weights[offset] if trained[offset] else 0
            if not measured:
                return f"weight {weight:g}"
            return "weight not known" if np.isnan(weight) else f"measured weight {weight:.3g}"

        for first, last in pairwise(self._piece_edges(start, span_ids, trained, stray_label, hidden)):
            token_id, span = span_ids[first], (start + first, start + last)
            text = "".join(texts[first:last])
            piece_kind: PieceKind = "word"
            if words.is_special(token_id):
                text, piece_kind = words.piece(token_id), "special"
            elif not words.knows(token_id):
                kind = layout.kinds[table.kind[tokens.segment[first + 1]]]
                if kind.unit:
                    piece_kind = "unknown"
                else:
                    text, piece_kind = f"⟨{kind.label}⟩", "special"

            if is_printed:
                details = ""
            elif piece_kind != "word" and last - first > 1:
                details = f"{self._format_span(*span)}\nid {self._format_id(token_id)}"
            else:
                details = "\n\n".join(map(token_details, range(first, last)))
            share = sum(trained[first:last]) / (last - first)
            weight = float(measured.relative_weights[tokens.index[first:last]].mean()) if measured and share else None
            yield Piece(*span, text, piece_kind, share, details, hidden[first], weight)

            for offset in range(first, last):
                if stray_label[offset]:
                    label, column = int(labels[offset + 1]), start + offset - row_start
                    details = (
                        f"label {self._format_id(label)}, predicted at token {column:,}{of_row}\n"
                        "It is not the next token."
                    )
                    yield Piece(span[1], span[1], words.piece(label), "label", 1, details)

    def _piece_edges(
        self, start: int, ids: list[int], trained: list[bool], stray_label: list[bool], hidden: list[bool]
    ) -> list[int]:
        """Find where pieces start: at every token, except inside a character or a long run of one special token."""
        words = self.words
        joins_previous = np.zeros(len(ids) + 1, dtype=bool)

        decoded = words.decode_all(ints(ids))
        first_byte = np.frombuffer(decoded.data + b"\0", dtype=np.uint8)[decoded.edges[:-1]]
        continues_character = first_byte >> 6 == 0b10  # a UTF-8 continuation byte
        is_word = np.array(list(map(self._is_word, ids)))
        joins_previous[1:-1] = continues_character[1:] & is_word[1:] & is_word[:-1]

        runs = np.append(run_starts(ints(ids), ints(trained), ints(stray_label)), len(ids))
        long_runs = np.flatnonzero(np.diff(runs) >= _SHORTEST_RUN)
        for first, last in zip(runs[long_runs].tolist(), runs[long_runs + 1].tolist(), strict=True):
            if not is_word[first] and not stray_label[first]:
                joins_previous[first + 1 : last] = True

        if self.printed_apart is not None:
            # A character of several tokens stays a piece by itself, since only some of them may be trained.
            is_plain = is_word & ~joins_previous[:-1] & ~joins_previous[1:] & ~np.array(stray_label)
            low, high = np.searchsorted(self.printed_apart, [start, start + len(ids)])
            is_plain[self.printed_apart[low:high] - start] = False
            state = ints(trained) + 2 * ints(hidden)
            joins_previous[1:-1] |= is_plain[1:] & is_plain[:-1] & (state[1:] == state[:-1])
        return np.flatnonzero(~joins_previous).tolist()

    @cached_property
    def _is_word(self) -> Callable[[int], bool]:
        words = self.words
        return cache(lambda token_id: words.knows(token_id) and not words.is_special(token_id))
