"""Which sample each token of a scene belongs to.

Wherever the inputs say so, the attention calls are not asked: a call that joins two samples must show as a leak, and
not make them one sample.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from seqviz.core.run_lengths import Ints, run_starts
from seqviz.tracing.recorder.scenes import Scene
from seqviz.tracing.recorder.sources import ELEMENT_BITS, Made, Source, Sources
from seqviz.tracing.recorder.square import NOWHERE, SceneCalls, Square

UNKNOWN = -1
_LONGEST_CHAIN = 8  # of mergers between a patch and the text token that it ends up in


@dataclass(frozen=True, eq=False)
class Samples:
    number: Ints  # for each of `SceneCalls.tokens`; UNKNOWN where nothing says
    batch_axes: dict[Source, int]
    towers: set[Source]  # those whose tokens end up in the place of a text's placeholders


def samples_of(calls: SceneCalls, sources: Sources, packed: Mapping[Source, Ints]) -> Samples:
    """Find each token's sample.

    1. The batch is that of the last attention call's queries. A token of an input with as many rows is in its row's
       sample, or in the one that `packed` gives for each element of a packed text. A batch of one row is cut where an
       argument such as `cu_seqlens` says.
    2. A tower's token is in the sample of the text token that it is written into.
    3. Any other is in the sample of the tokens that it shares a row of an attention call with.
    """
    tokens = Square(calls.tokens)
    number = np.full(tokens.length, UNKNOWN)
    spans = {source: span_of(source, calls.tokens) for source in calls.scene.sources}
    axes = {}
    for source, rows in _first_rows(calls, sources).items():
        if (axis := _batch_axis(source, calls.tokens[spans[source]], rows)) is not None:
            axes[source] = axis
    written_into = _final_places(calls.tokens, spans, tokens, sources)
    towers = {source for source, span in spans.items() if (written_into[span] != NOWHERE).any()}

    for queries, _ in calls.sides if towers else ():
        # A tower's class token is dropped, and written nowhere.
        together = {sources.by_number[number] for number in np.unique(queries.labels() >> ELEMENT_BITS).tolist()}
        if together & towers:
            towers |= {source for source in together if source.made is Made.ADDED}

    last_queries = calls.sides[-1][0].labels()
    leading = [sources.by_number[n] for n in np.unique(last_queries >> ELEMENT_BITS).tolist()]
    batch_size = max((source.shape[axes[source]] for source in leading if source in axes), default=1)
    last_rows = np.unique(last_queries, axis=0)
    if (
        batch_size == 1
        and len(last_rows) > 1
        and not any(source in axes and "." not in source.name for source in leading)
    ):
        # The inputs are lists with a tensor for each sample.
        number[tokens.places(last_rows)] = np.arange(len(last_rows))[:, None]
    elif batch_size == 1 and not packed:
        number = _by_stated_boundaries(calls, tokens, spans)
    else:
        frames = _frames_in_the_batch(calls, leading[0])
        for source, span in spans.items():
            elements = calls.tokens[span] - source.first_label
            if source in packed:
                number[span] = packed[source][elements]
            elif source in axes and source not in towers and source.shape[axes[source]] == batch_size and not packed:
                number[span] = np.unravel_index(elements, source.shape)[axes[source]] // frames

    # Each step can give the others something to go on.
    for _ in range(_LONGEST_CHAIN):
        unknown_before = int((number == UNKNOWN).sum())
        is_written = (number == UNKNOWN) & (written_into != NOWHERE)
        number[is_written] = number[written_into[is_written]]
        if (number == UNKNOWN).any():
            _spread_along_rows(number, calls, tokens)
        if (number == UNKNOWN).sum() in (0, unknown_before):
            break
    return Samples(number, axes, towers)


def _by_stated_boundaries(calls: SceneCalls, tokens: Square, spans: Mapping[Source, slice]) -> Ints:
    """Cut one packed row into samples. Each list of boundaries is for the streams, or the joint row, of its length."""
    stated = stated_lengths(calls.scene)
    sample_count = min(map(len, stated), default=1)  # lists with more entries cut samples into windows or frames
    if sample_count < 2:
        return np.zeros(tokens.length, dtype=np.int64)
    number = np.full(tokens.length, UNKNOWN)
    runs = [np.arange(span.start, span.stop) for span in spans.values()]
    runs += [tokens.places(keys.labels()[0]) for _, keys in calls.sides if keys.steps.shape[0] == 1]
    for places in runs:
        fitting = {tuple(lens) for lens in stated if len(lens) == sample_count and lens.sum() == len(places)}
        if len(fitting) == 1 and (places != NOWHERE).all() and (number[places] == UNKNOWN).all():
            number[places] = np.repeat(np.arange(sample_count), fitting.pop())
    return number


def stated_lengths(scene: Scene) -> list[Ints]:
    """The samples' lengths, once for each argument that states them."""
    given = scene.passes[0].side_inputs.items()
    return [lengths for name, values in given if (lengths := _sample_lengths(name, values.ravel())) is not None]


def _sample_lengths(name: str, values: Ints) -> Ints | None:
    """Read an argument that says where samples start. Return None for any other."""
    if values.dtype.kind != "i" or not len(values):
        return None
    if "cu_seq" in name:
        lengths = np.diff(values)
    elif "seq_idx" in name:
        lengths = np.diff(run_starts(values), append=len(values))
    elif "sample_lens" in name:
        lengths = values
    else:
        return None
    return lengths if len(lengths) and lengths.min() >= 0 else None


def span_of(source: Source, tokens: Ints) -> slice:
    """Where a source's tokens are among sorted labels."""
    start, stop = np.searchsorted(tokens, [source.first_label, source.first_label + 2**ELEMENT_BITS])
    return slice(int(start), int(stop))


def _first_rows(calls: SceneCalls, sources: Sources) -> dict[Source, Ints]:
    """For each source, the [rows, tokens] of the first call that has it."""
    first: dict[Source, Ints] = {}
    for side in dict.fromkeys(side for pair in calls.sides for side in pair):
        labels = side.labels()
        for number in np.unique(labels[labels > 0] >> ELEMENT_BITS).tolist():
            first.setdefault(sources.by_number[number], labels)
    return first


def _batch_axis(source: Source, labels: Ints, rows: Ints) -> int | None:
    """The axis of an input along which its samples lie: the first, or the second of [tokens, batch, features].

    Args:
        source: The input.
        labels: All of its tokens.
        rows: The [rows, tokens] of the first call that has any of them.
    """
    if source.made in (Made.ADDED, Made.EMPTY_SLOTS) or not source.shape:
        return None
    varies = [
        bool((values != values[0]).any()) for values in np.unravel_index(labels - source.first_label, source.shape)
    ]
    row, column = np.nonzero(rows >> ELEMENT_BITS == source.number)
    coordinates = np.unravel_index(rows[row, column] - source.first_label, source.shape)
    is_same_row = row[1:] == row[:-1]
    separates_rows = [
        varies[axis] and not (np.diff(values)[is_same_row] != 0).any() for axis, values in enumerate(coordinates)
    ]
    token_axes = len(source.shape) - (source.ids is None)
    if source.shape[0] == 1 or separates_rows[0]:
        return 0
    if token_axes > 1 and varies[0] and (separates_rows[1] or (token_axes == 2 and source.shape[1] == 1)):
        return 1
    # One row of the call has several rows of the input, as when padding is removed.
    # A first axis of channels does not vary.
    return 0 if token_axes > 1 and varies[0] else None


def _frames_in_the_batch(calls: SceneCalls, source: Source) -> int:
    """Video models made from image models take [samples × frames, channels, height, width]. Returns the frames, or 1.

    They show in temporal attention, whose rows each hold one pixel of successive images.
    """
    if len(source.shape) != 4:
        return 1
    image_size = math.prod(source.shape[1:])
    for queries, _ in calls.sides:
        labels = queries.labels()
        if (
            labels[0, 0] >> ELEMENT_BITS == source.number
            and labels.shape[1] > 1
            and (np.diff(labels) == image_size).all()
        ):
            return labels.shape[1]
    return 1


def _final_places(labels: Ints, spans: Mapping[Source, slice], tokens: Square, sources: Sources) -> Ints:
    """For each token, the place of the text token that it was merged and written into, or NOWHERE."""
    places = np.full(len(labels), NOWHERE)
    for source, span in spans.items():
        if not source.destinations:
            continue
        current = labels[span].copy()
        for _ in range(_LONGEST_CHAIN):
            for number in np.unique(current >> ELEMENT_BITS).tolist():
                _advance(current, sources.by_number[number])
        is_text = [
            number
            for number in np.unique(current >> ELEMENT_BITS).tolist()
            if sources.by_number[number].ids is not None
        ]
        is_moved = np.isin(current >> ELEMENT_BITS, is_text) & (current != labels[span])
        places[span] = np.where(is_moved, tokens.places(current), NOWHERE)
    return places


def _advance(labels: Ints, source: Source) -> None:
    """Replace the labels of this source's tokens by those of the tokens that they went into."""
    if source.ids is not None:
        return
    for elements, destinations in source.destinations:
        places = Square(elements + source.first_label).places(labels)
        labels[places != NOWHERE] = destinations[places[places != NOWHERE]]


def _spread_along_rows(number: Ints, calls: SceneCalls, tokens: Square) -> None:
    """Where all known tokens in a row of a call are of one sample, its unknown tokens are of that sample too."""
    for queries, keys in reversed(calls.sides):
        places = tokens.places(np.concatenate([queries.labels(), keys.labels()], axis=1))
        known = np.where(places == NOWHERE, UNKNOWN, number[places])
        highest = known.max(1, keepdims=True)
        is_of_one_sample = ((known == highest) | (known == UNKNOWN)).all(1, keepdims=True)
        is_settled = is_of_one_sample & (known == UNKNOWN) & (places != NOWHERE)
        number[places[is_settled]] = np.broadcast_to(highest, places.shape)[is_settled]
