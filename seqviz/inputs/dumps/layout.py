"""From a tape to the shared layout, with no Python work for each token or segment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from seqviz import limits
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.tape import IMAGE, VIDEO, Stream, Tape
from seqviz.layout import Kind, Layout, Loss, Modality, Mode
from seqviz.layout.parts import PADDING
from seqviz.layout.table import NO_SAMPLE, Segments, Splits
from seqviz.runs import Bools, Ints, changes, ints, locate, offsets, spread

TEXT = Kind(Modality.TEXT, "text", "token")
TOKENS = Kind(Modality.TOKENS, "tokens", "token")


@dataclass(frozen=True, eq=False)
class _Slices(Sequence[Any]):
    """Each segment's part of one array, cut when it is asked for."""

    values: Array | None
    edges: Ints

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, segment: Any) -> Any:
        start, stop = self.edges[segment], self.edges[segment + 1]
        return None if self.values is None else self.values[start:stop]


def split_table(tape: Tape, opens: Bools) -> tuple[Ints, Ints]:
    """Lengths and modes of splits that are cut at `opens`. Empty splits stay."""
    if tape.splits is None:
        start = changes(np.cumsum(opens), tape.padding)
        return np.diff(start, append=tape.length), np.where(tape.padding[start], Mode.PADDING, Mode.CAUSAL)
    lens, modes = tape.splits
    start = offsets(lens)[:-1]
    cuts = np.setdiff1d(np.flatnonzero(opens), start)
    split = locate(start, cuts)
    start = ints(np.insert(start, split + 1, cuts))
    return np.diff(start, append=tape.length), np.insert(modes, split + 1, modes[split])


def layout_of(tape: Tape) -> Layout:
    split_lens, modes = split_table(tape, tape.opens)
    split_start = offsets(split_lens)[:-1]
    kinds, kind, item, sides = _items(tape)
    loss = tape.scored.astype(np.int8)
    if tape.denoised is not None:
        loss[tape.denoised] = Loss.MSE
    columns = [each for each in (tape.weights, tape.timesteps) if each is not None]
    start = changes(kind, item, loss, *(np.nan_to_num(each, nan=np.inf) for each in columns))
    start = np.union1d(start, split_start[split_lens > 0])
    limits.require_within(len(start), limits.SEGMENTS, "segments (runs of like tokens)", "Save fewer rows.")
    limits.require_within(len(tape.starts), limits.SAMPLES, "samples", "Save fewer rows.")

    edges = np.append(start, tape.length)
    length, kind, item = np.diff(edges), ints(kind[start]), ints(item[start])
    modality = ints([each.modality for each in kinds])[kind]
    sample = np.where(modality == Modality.PADDING, NO_SAMPLE, locate(tape.starts, start))
    number, first = _numbered(sample, modality, item, kind, length)
    zeros, ones = np.zeros(len(start), dtype=np.int64), np.ones(len(start))
    segments = Segments(
        *(start, length, sample, locate(split_start, start), kind, modality, number, first),
        height=sides[item, 0],
        width=sides[item, 1],
        loss=ints(loss[start]),
        timestep=ones * np.nan if tape.timesteps is None else tape.timesteps[start],
        weight=ones if tape.weights is None else tape.weights[start],
        content=np.arange(len(start)),
        clock=ones * 0,
        offset=zeros,
        step=zeros + 1,
        rate=ones * 0,
        base_rate=ones * 0,
        corner=zeros,
        diagonal=zeros == 0,
    )
    # An empty split closes the document before it, as in Cosmos.
    document = tape.document[np.maximum(split_start - (split_lens == 0), 0)]
    # Without positions, a model counts along the row.
    positions = tape.positions.values if tape.positions else spread(np.diff(tape.row_edges))[1][None]
    return Layout(
        segments=segments,
        splits=Splits(split_start, split_lens, ints(modes), document, np.full(len(modes), "", dtype=object)),
        document_lens=np.diff(np.flatnonzero(tape.opens), append=tape.length),
        row_lens=np.diff(tape.row_edges),
        kinds=kinds,
        ids=cast(Any, _Slices(tape.ids, edges)),
        labels=cast(Any, _Slices(tape.targets, edges)),
        position_rows=len(positions),
        float_positions=positions.dtype.kind == "f",
        given_positions=positions,
    )


def has_grids(tape: Tape, stream: Stream) -> bool:
    """Whether the stream's items have their shapes, and each lies whole in one document."""
    inside = tape.document[stream.indexes] == tape.document[stream.firsts]
    return stream.fits and bool(stream.sizes.all() and inside.all()) and not tape.padding[stream.indexes].any()


def _items(tape: Tape) -> tuple[tuple[Kind, ...], Array, Array, Ints]:
    """The kinds; each token's kind and item; each item's height and width. Item 0 is text and padding."""
    kinds = [TEXT if tape.ids is not None or tape.streams else TOKENS, PADDING]
    kind, item = np.zeros(tape.length, dtype=np.int8), np.zeros(tape.length, dtype=np.int32)
    sides = [np.ones((1, 2), dtype=np.int64)]

    def name(own: Kind, tokens: Ints) -> None:
        if len(tokens):
            kinds.extend({own} - set(kinds))
            kind[tokens] = kinds.index(own)

    for stream in tape.streams:
        overlaps = item[stream.indexes].any() or sum(np.isin(s.indexes, stream.indexes).any() for s in tape.streams) > 1
        if stream.shapes is None or overlaps or not has_grids(tape, stream):
            stream = replace(stream, kind=stream.kind._replace(grid=False, unit="token"), shapes=None)
        shapes = np.ones((len(stream.sizes), 3), dtype=np.int64) if stream.shapes is None else stream.shapes
        item[stream.indexes] = stream.places[0] + sum(map(len, sides))
        sides.append(shapes[:, 1:])
        moving = (shapes[:, 0] > 1)[stream.places[0]] & (stream.kind == IMAGE)
        name(stream.kind, stream.indexes[~moving])
        name(VIDEO, stream.indexes[moving])
    for own, tokens in tape.parts:
        name(own, tokens[ints([each.modality for each in kinds])[kind[tokens]] == own.modality])
    kind[tape.padding], item[tape.padding] = 1, 0
    return tuple(kinds), kind, item, np.concatenate(sides)


def _numbered(sample: Ints, modality: Ints, item: Ints, kind: Ints, length: Ints) -> tuple[Ints, Ints]:
    """For each segment: its item's number within the sample and modality, and its first token's place in the item."""
    order = np.lexsort((kind, item, modality, sample))
    sample, modality, item, kind, length = (each[order] for each in (sample, modality, item, kind, length))

    def group(*columns: Ints) -> tuple[Ints, Ints]:
        first = changes(*columns)
        own = locate(first, np.arange(len(order)))
        return own, first[own]

    counted, before = group(sample, modality, item)[0], offsets(length)[:-1]
    number, first = np.empty_like(order), np.empty_like(order)
    number[order] = counted - counted[group(sample, modality)[1]]
    first[order] = np.where(sample == NO_SAMPLE, 0, before - before[group(sample, modality, item, kind)[1]])
    return number, first
