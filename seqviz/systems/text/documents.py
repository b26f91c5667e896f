"""Prompts and answers, or conversations, as a layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqviz.core.layout import Document, Layout, Loss, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.parts import PADDING, Ids
from seqviz.core.layout.text import ANSWER, PROMPT, TextPart, text_split
from seqviz.core.run_lengths import ints, run_starts
from seqviz.systems.text.schema import Options


class Example(NamedTuple):
    prompt: Ids
    answer: Ids
    repeat: int = 1
    turns: Sequence[TextPart] = ()  # a conversation has these in place of a prompt and an answer

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer) + sum(len(run.ids) for run in self.turns)

    def runs(self, options: Options) -> list[TextPart]:
        """None is empty."""
        own = self.turns or (
            TextPart(PROMPT, 0, self.prompt, options.train_on_prompt),
            TextPart(ANSWER, 0, self.answer, True),
        )
        return [run for run in own if len(run.ids)]

    def truncated(self, options: Options) -> "Example":
        if options.max_length is None or self.length <= options.max_length:
            return self
        start = 0 if options.truncation == "keep_start" else self.length - options.max_length
        prompt, answer, *turns = _cut(
            [self.prompt, self.answer, *(run.ids for run in self.turns)], start, options.max_length
        )
        return Example(
            prompt, answer, self.repeat, [run._replace(ids=ids) for run, ids in zip(self.turns, turns, strict=True)]
        )


def _cut(parts: Sequence[Ids], start: int, length: int) -> Iterator[Ids]:
    """What each of these keeps, where they lie end to end."""
    for ids in parts:
        yield ids[max(start, 0) : max(start + length, 0)]
        start -= len(ids)


def tokens_layout(examples: Sequence[Example], options: Options, width: int) -> Layout:
    """`width` is that of every row, padding included."""
    if options.padded:
        documents = [_row(example, options, width) for example in examples]
        return build_layout(documents, row_lens=[width] * sum(d.repeat for d in documents), next_token_labels=True)
    documents = [Document([text_split(example.runs(options))], example.repeat) for example in examples]
    if spare := width - sum(example.length * example.repeat for example in examples):
        documents.append(Document([_padding(spare, options)]))
    layout = build_layout(documents, next_token_labels=True)
    return _concatenated(layout, examples, options) if options.mode == "concatenated" else layout


def _row(example: Example, options: Options, width: int) -> Document:
    splits = [text_split(example.runs(options))]
    if spare := width - example.length:
        splits.insert(0 if options.mode == "left_padded" else 1, _padding(spare, options))
    return Document(splits, example.repeat)


def _padding(length: int, options: Options) -> Split:
    # Where positions mark the boundaries, a run of zeros would read as one document for each pad.
    placement = Placement(step=int(not options.padded))
    ids = np.broadcast_to(ints(options.pad_token_id), length)
    return Split(Mode.PADDING, [Segment(PADDING, length, placement, ids=ids)])


def _concatenated(layout: Layout, examples: Sequence[Example], options: Options) -> Layout:
    """The padding-free layout with its boundaries forgotten: one document, whose positions and labels run on."""
    table = layout.segments
    opening = run_starts(table.sample)[1:]
    # Padding, which is sample −1, is never trained on.
    trained = np.append(np.repeat(*ints([(each.runs(options)[0].trained, each.repeat) for each in examples]).T), 0)
    loss = table.loss.copy()
    # A sample's last token is always a segment of its own.
    loss[opening - 1] = trained[table.sample[opening]] * Loss.CROSS_ENTROPY
    return replace(
        layout,
        segments=replace(table, clock=table.clock + layout.splits.start[table.split], loss=loss),
        splits=replace(layout.splits, document=np.zeros_like(layout.splits.document)),
        document_lens=layout.row_lens,
    )
