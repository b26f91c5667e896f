"""Prompts and answers as a layout."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqviz.layout import Document, Kind, Layout, Loss, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.layout.parts import PADDING, Ids
from seqviz.runs import changes, ints
from seqviz.systems.text.schema import Options

PROMPT = Kind(Modality.TEXT, "prompt", "token", role="prompt")
ANSWER = Kind(Modality.TEXT, "answer", "token", role="answer")


class Example(NamedTuple):
    prompt: Ids
    answer: Ids
    repeat: int = 1

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


def tokens_layout(examples: Sequence[Example], options: Options, width: int) -> Layout:
    """`width` is that of every row, padding included."""
    if options.padded:
        documents = [_row(example, options, width) for example in examples]
        return build_layout(documents, row_lens=[width] * sum(d.repeat for d in documents), next_token_labels=True)
    documents = [Document([_text(example, options)], example.repeat) for example in examples]
    if spare := width - sum(example.length * example.repeat for example in examples):
        documents.append(Document([_padding(spare, options)]))
    layout = build_layout(documents, next_token_labels=True)
    return _concatenated(layout, options) if options.mode == "concatenated" else layout


def _row(example: Example, options: Options, width: int) -> Document:
    splits = [_text(example, options)]
    if spare := width - example.length:
        splits.insert(0 if options.mode == "left_padded" else 1, _padding(spare, options))
    return Document(splits, example.repeat)


def _text(example: Example, options: Options) -> Split:
    """A token has the loss when the next one is trained on: the prompt's last does, and the answer's last does not."""
    prompt, length = len(example.prompt), example.length
    first_loss = 0 if options.train_on_prompt else max(0, prompt - 1)
    segments = []
    for start, stop in pairwise(sorted({0, first_loss, prompt, length - 1, length})):
        kind, ids, origin = (PROMPT, example.prompt, 0) if start < prompt else (ANSWER, example.answer, prompt)
        loss = Loss.CROSS_ENTROPY if first_loss <= start < length - 1 else Loss.NONE
        own = ids[start - origin : stop - origin]
        segments.append(Segment(kind, stop - start, Placement(origin), first=start - origin, loss=loss, ids=own))
    return Split(Mode.CAUSAL, segments, "text")


def _padding(length: int, options: Options) -> Split:
    # Where positions mark the boundaries, a run of zeros would read as one document for each pad.
    placement = Placement(step=int(not options.padded))
    ids = np.broadcast_to(ints(options.pad_token_id), length)
    return Split(Mode.PADDING, [Segment(PADDING, length, placement, ids=ids)])


def _concatenated(layout: Layout, options: Options) -> Layout:
    """The padding-free layout with its boundaries forgotten: one document, whose positions and labels run on."""
    table = layout.segments
    opening = changes(table.sample)[1:]
    trained = ints([kind == ANSWER or (kind == PROMPT and options.train_on_prompt) for kind in layout.kinds])
    loss = table.loss.copy()
    # A sample's last token is always a segment of its own.
    loss[opening - 1] = trained[table.kind[opening]] * Loss.CROSS_ENTROPY
    return replace(
        layout,
        segments=replace(table, clock=table.clock + layout.splits.start[table.split], loss=loss),
        splits=replace(layout.splits, document=np.zeros_like(layout.splits.document)),
        document_lens=layout.row_lens,
    )
