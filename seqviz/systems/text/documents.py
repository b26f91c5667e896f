"""Building the layout of prompts and answers, or of conversations, in each batching mode."""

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
    """The token ids of one entry in a config's `samples`. It stands for `repeat` identical samples."""

    prompt: Ids
    answer: Ids
    repeat: int = 1
    turns: Sequence[TextPart] = ()  # a conversation has these in place of a prompt and an answer

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer) + sum(len(part.ids) for part in self.turns)

    def parts(self, options: Options) -> list[TextPart]:
        """List the turns, or else the prompt and the answer. Empty parts are left out."""
        parts = self.turns or (
            TextPart(PROMPT, 0, self.prompt, options.train_on_prompt),
            TextPart(ANSWER, 0, self.answer, True),
        )
        return [part for part in parts if len(part.ids)]

    def truncated(self, options: Options) -> "Example":
        """Cut the example to `options.max_length` tokens, keeping its start or its end."""
        if options.max_length is None or self.length <= options.max_length:
            return self
        start = 0 if options.truncation == "keep_start" else self.length - options.max_length
        pieces = [self.prompt, self.answer, *(part.ids for part in self.turns)]
        prompt, answer, *turn_ids = _cut(pieces, start, options.max_length)
        turns = [part._replace(ids=ids) for part, ids in zip(self.turns, turn_ids, strict=True)]
        return Example(prompt, answer, self.repeat, turns)


def _cut(parts: Sequence[Ids], start: int, length: int) -> Iterator[Ids]:
    """Keep `length` tokens from `start`, counted across all the parts.

    `[[1, 2], [3, 4, 5]]` with start 1 and length 3 gives `[2]` and `[3, 4]`.
    """
    for ids in parts:
        yield ids[max(start, 0) : max(start + length, 0)]
        start -= len(ids)


def tokens_layout(examples: Sequence[Example], options: Options, width: int) -> Layout:
    """Lay the examples out as `options.mode` says, in rows of `width` slots, padding included."""
    if options.padded:
        documents = [_padded_row(example, options, width) for example in examples]
        row_count = sum(example.repeat for example in examples)
        return build_layout(documents, row_lens=[width] * row_count, next_token_labels=True)

    documents = [Document([text_split(example.parts(options))], example.repeat) for example in examples]
    if padding_len := width - sum(example.length * example.repeat for example in examples):
        documents.append(Document([_padding(padding_len, options)]))
    layout = build_layout(documents, next_token_labels=True)
    return _concatenated(layout, examples, options) if options.mode == "concatenated" else layout


def _padded_row(example: Example, options: Options, width: int) -> Document:
    splits = [text_split(example.parts(options))]
    if padding_len := width - example.length:
        splits.insert(0 if options.mode == "left_padded" else 1, _padding(padding_len, options))
    return Document(splits, example.repeat)


def _padding(length: int, options: Options) -> Split:
    # Padded rows put padding at position 0. In a packed row its positions count up: a 0 starts a sample there,
    # so a run of zeros would read as one sample for each pad.
    placement = Placement(step=0 if options.padded else 1)
    ids = np.broadcast_to(ints(options.pad_token_id), length)
    return Split(Mode.PADDING, [Segment(PADDING, length, placement, ids=ids)])


def _concatenated(layout: Layout, examples: Sequence[Example], options: Options) -> Layout:
    """Remove a padding-free layout's boundaries, so that attention, positions and labels run on across samples."""
    segments = layout.segments
    repeats = ints([example.repeat for example in examples])
    starts_with_target = np.repeat(ints([example.parts(options)[0].trained for example in examples]), repeats)
    # Padding has the sample number −1, so it reads this last entry.
    starts_with_target = np.append(starts_with_target, 0)  # [samples + 1]

    # A sample's last token, which is always a segment by itself, now predicts the first token of the next sample.
    first_segments = run_starts(segments.sample)[1:]
    loss = segments.loss.copy()
    loss[first_segments - 1] = starts_with_target[segments.sample[first_segments]] * Loss.CROSS_ENTROPY
    row_positions = segments.clock + layout.splits.start[segments.split]
    return replace(
        layout,
        segments=replace(segments, clock=row_positions, loss=loss),
        splits=replace(layout.splits, document=np.zeros_like(layout.splits.document)),
        document_lens=layout.row_lens,
    )
