"""Tokens as the pieces of text that stand for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.table import NO_ID, Slices
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, kept_before, run_starts
from seqviz.formats.chat.words import Words

_SHORTEST_RUN = 4  # of one special token, to be folded

Look = Literal["word", "special", "unknown", "padding", "run", "label"]


@dataclass(frozen=True)
class Piece:
    """One token; the tokens of one character; a folded run; or a label that is no token of the row."""

    start: int
    stop: int  # equals `start` for a label
    text: str
    kind: Look
    trained: float  # the share of its tokens that are predicted
    details: str = ""
    hidden: bool = False  # whether it is padding, or masked as padding is


def folded_segments(layout: Layout) -> Bools:
    """Those without words to read: media, texts of which only the length is known, and padding of one id."""
    table = layout.segments
    folded = table.modality != Modality.TEXT
    if not isinstance(layout.ids, Slices):
        return folded | np.array([ids is None or isinstance(ids, range) for ids in layout.ids])[table.content]
    if (ids := layout.ids.values) is None:
        return np.ones_like(folded)
    # A mask may hide words, and those are what the reader is looking for.
    varied = np.minimum.reduceat(ids, table.start) < np.maximum.reduceat(ids, table.start)
    return folded & ~(varied & (table.modality == Modality.PADDING))


@dataclass(frozen=True, eq=False)
class Decoder:
    batch: Batch

    @cached_property
    def words(self) -> Words:
        """Without any, the special ids still have their names."""
        model_config, words = self.batch.model_config, Words.of(self.batch) or Words({})
        named = [
            (model_config.pad_token_id, "pad"),
            (model_config.bos_token_id, "bos"),
            *((n, "eos") for n in model_config.eos_token_id),
        ]
        names = {n: f"⟨{name} {n}⟩" for n, name in named if n is not None and not words.knows(n)}
        return Words({**words.strings, **names}, words.tokenizer, words.special_ids | {*names}, words.guesses_special)

    @cached_property
    def folded(self) -> Bools:
        return folded_segments(self.batch.layout)

    @cached_property
    def _predicting(self) -> tuple[Ints, Ints]:
        table = self.batch.layout.segments
        own = (table.loss != Loss.NONE) & (table.weight != 0)
        return table.start[own], table.length[own]

    @cached_property
    def _row_edges(self) -> Ints:
        return self.batch.layout.row_offsets

    def counts(self, start: int, stop: int) -> tuple[int, int]:
        """The real tokens of a passage, and how many targets it has."""
        row = int(find_run(self._row_edges[:-1], start))
        # The token before a passage predicts its first, and its last predicts for the next.
        ends = ints([start - (start != self._row_edges[row]), stop - (stop != self._row_edges[row + 1])])
        padding = np.diff(kept_before(*self._padding, ints([start, stop])))[0]
        return stop - start - int(padding), max(0, int(np.diff(kept_before(*self._predicting, ends))[0]))

    def counts_of_all(self) -> tuple[int, int]:
        return self.batch.layout.length - int(self._padding[1].sum()), int(self._predicting[1].sum())

    @cached_property
    def _padding(self) -> tuple[Ints, Ints]:
        table = self.batch.layout.segments
        return table.start[table.modality == Modality.PADDING], table.length[table.modality == Modality.PADDING]

    def whole(self, token: int, stop: int) -> int:
        """The first token from this one on that does not start in the middle of a character."""
        layout = self.batch.layout
        spelling = self.words.spelt(layout.token_ids(layout.tokens(np.arange(token, min(token + 4, stop)))))
        opening = [spelling.data[start : start + 1] for start in spelling.edges.tolist()]
        return token + next((n for n, byte in enumerate(opening) if not b"\x80" <= byte <= b"\xbf"), 0)

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """For tokens of one row."""
        table = self.batch.layout.segments
        own = np.arange(int(find_run(table.start, start)), int(find_run(table.start, stop - 1)) + 1)
        folded = self.folded[own]
        first = run_starts(folded, table.kind[own] * folded, table.item[own] * folded)
        for segments in np.split(own, first[1:]):
            span = max(start, int(table.start[segments[0]])), min(stop, int(table.stop[segments[-1]]))
            if not self.folded[segments[0]] or self._is_lone(*span):
                yield from self._spelt(*span)
            else:
                yield from self._runs(segments, *span)

    def _is_lone(self, start: int, stop: int) -> bool:
        """Whether it is one hidden token between real ones, which may be an EOS that shares the pad's id."""
        layout, row = self.batch.layout, find_run(self._row_edges, start)
        if not layout.inferred or stop - start > 1 or start == self._row_edges[row] or stop == self._row_edges[row + 1]:
            return False
        tokens = layout.tokens([start - 1, start, stop])
        hidden = layout.segments.modality[tokens.segment] == Modality.PADDING
        return hidden.tolist() == [False, True, False] and self.words.knows(layout.token_ids(tokens)[1])

    def _predicted(self, token: int) -> bool:
        layout = self.batch.layout
        if token == self._row_edges[find_run(self._row_edges, token)]:
            return False
        before, own = layout.tokens(token - 1), layout.tokens(token)
        segment, ids = before.segment[0], layout.token_ids(own)
        predicts = layout.segments.loss[segment] == Loss.CROSS_ENTROPY and layout.segments.weight[segment] != 0
        return bool(predicts and (ids[0] == NO_ID or layout.token_labels(before)[0] in (ids[0], NO_ID, IGNORE)))

    def _runs(self, segments: Ints, start: int, stop: int) -> Iterator[Piece]:
        """A piece for each stretch that is trained, or is not. Only cross-entropy predicts the next token."""
        table, kind = self.batch.layout.segments, self.batch.layout.kinds[self.batch.layout.segments.kind[segments[0]]]
        loss = table.loss[segments] * (table.weight[segments] != 0)
        starts = np.maximum(table.start[segments], start)
        edges = np.unique(np.concatenate([starts, starts + 1, [stop]]))
        denoised = loss[find_run(starts, edges[:-1])] == Loss.MSE
        predicted = loss[find_run(starts, edges[:-1] - 1)] == Loss.CROSS_ENTROPY
        predicted[0] = self._predicted(start)
        first = run_starts(denoised, predicted)
        for n, (low, high) in zip(first, pairwise([*edges[first].tolist(), stop]), strict=True):
            state = "denoised" if denoised[n] else "trained" if predicted[n] else "not trained"
            details = f"{pluralize(high - low, 'token')} of {kind.label}\n{self._place(low, high)}\n{state}"
            look: Look = "padding" if kind.modality == Modality.PADDING else "run"
            yield Piece(
                low,
                high,
                "denoised " * bool(denoised[n]) + kind.label,
                look,
                float(denoised[n] or predicted[n]),
                details,
            )

    def _place(self, start: int, stop: int) -> str:
        row = int(find_run(self._row_edges[:-1], start))
        first, last = start - self._row_edges[row], stop - 1 - self._row_edges[row]
        tokens = f"token {first:,}" if first == last else f"tokens {first:,} to {last:,}"
        return tokens + f" of row {row:,}" * (len(self._row_edges) > 2)

    def _spelt(self, start: int, stop: int) -> Iterator[Piece]:
        layout, words, table = self.batch.layout, self.words, self.batch.layout.segments
        row = int(find_run(self._row_edges[:-1], start))
        opening, end = self._row_edges[row : row + 2].tolist()
        # With a token more on each side, for the labels that reach in and out.
        tokens = layout.tokens(np.arange(start - 1, stop + 1).clip(opening, end - 1))
        ids, labels, weights = layout.token_ids(tokens), layout.token_labels(tokens), table.weight[tokens.segment]
        predicts = (labels != IGNORE) & (weights != 0)
        predicts[0] &= start > opening
        # A label is shown on the next token where it is that token, and otherwise on its own.
        reaches = predicts[:-1] & ((labels[:-1] == ids[1:]) | (ids[1:] == NO_ID)) & (tokens.index[:-1] < end - 1)
        trained, stray = reaches[:-1].tolist(), (predicts[:-1] & ~reaches)[1:].tolist()
        own, texts = ids[1:-1].tolist(), words.running(ids[1:-1].tolist())
        positions = [", ".join(f"{value:.10g}" for value in each) for each in layout.positions(tokens).T[1:].tolist()]
        hidden = (table.modality[tokens.segment] == Modality.PADDING)[1:].tolist()
        of_row = f" of row {row:,}" * (len(self._row_edges) > 2)

        def named(token_id: int) -> str:
            return f"{token_id} “{visible(words.piece(token_id))}”" if words.knows(token_id) else str(token_id)

        def details(n: int) -> str:
            place = start + n - opening
            loss = f"label {labels[n]}, predicted at token {place - 1:,}" if trained[n] else "label −100, not trained"
            return (
                f"token {place:,}{of_row}{' · padding' * hidden[n]}\nid {named(own[n])}\n{loss}\n"
                f"position {positions[n]} · weight {weights[n] * trained[n]:g}"
            )

        for first, last in pairwise(self._edges(own, trained, stray)):
            token_id, span = own[first], (start + first, start + last)
            piece = Piece(*span, "".join(texts[first:last]), "word", sum(trained[first:last]) / (last - first))
            if words.is_special(token_id):
                piece = replace(piece, text=words.piece(token_id), kind="special")
            elif not words.knows(token_id):
                kind = layout.kinds[table.kind[tokens.segment[first + 1]]]
                piece = (
                    replace(piece, kind="unknown")
                    if kind.unit
                    else replace(piece, text=f"⟨{kind.label}⟩", kind="special")
                )
            if piece.kind != "word" and last - first > 1:
                yield replace(piece, details=f"{self._place(*span)}\nid {named(token_id)}", hidden=hidden[first])
            else:
                yield replace(piece, details="\n\n".join(map(details, range(first, last))), hidden=hidden[first])
            for n in range(first, last):
                if stray[n]:
                    label, place = int(labels[n + 1]), start + n - opening
                    why = f"label {named(label)}, predicted at token {place:,}{of_row}\nIt is not the next token."
                    yield Piece(span[1], span[1], words.piece(label), "label", 1, why)

    def _edges(self, ids: list[int], trained: list[bool], stray: list[bool]) -> list[int]:
        """Where pieces start: not inside a character, nor inside a long run of one special token."""
        words, inside = self.words, np.zeros(len(ids) + 1, dtype=bool)
        spelling = words.spelt(ints(ids))
        opening = np.frombuffer(spelling.data + b"\0", dtype=np.uint8)[spelling.edges[:-1]]
        is_word = np.array([words.knows(each) and not words.is_special(each) for each in ids])
        inside[1:-1] = (opening[1:] >> 6 == 2) & is_word[1:] & is_word[:-1]
        runs = np.append(run_starts(ints(ids), ints(trained), ints(stray)), len(ids))
        for first, last in pairwise(runs.tolist()):
            if last - first >= _SHORTEST_RUN and not is_word[first] and not stray[first]:
                inside[first + 1 : last] = True
        return np.flatnonzero(~inside).tolist()
