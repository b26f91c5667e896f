"""Where tokens meet outside attention: in a sum, in a product, or as a key and the value that it fetches.

Hidden states meet their own tokens all the time, which is never kept. A token that meets another sample's is a leak.
One that meets another token of its own stream has a path that no mask shows.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.layout import Finding, Layout, Severity
from seqviz.core.layout.naming import describe_token
from seqviz.core.run_lengths import Bools, Ints
from seqviz.tracing.recorder.scenes import Meeting, Scene
from seqviz.tracing.recorder.sources import ELEMENT_BITS, Made, Source, Sources
from seqviz.tracing.recorder.square import NOWHERE, Square

_MOST_TOKENS_LISTED = 64
_FIX = "Look there for a reshape, `repeat` or index that puts the batch's rows in another order."


def _meetings(scene: Scene) -> Iterator[tuple[Meeting, str, Ints, Ints]]:
    """Each meeting with its place, and the flat labels of both sides where they differ."""
    for one_pass in scene.passes:
        for meeting, place in one_pass.meetings.items():
            own, other = meeting.own.labels().ravel(), meeting.other.labels().ravel()
            differ = (own != other) & (own > 0) & (other > 0)
            if differ.any():
                yield meeting, place, own[differ], other[differ]


def _sources_in(labels: Ints, sources: Sources) -> list[Source]:
    return [sources.by_number[number] for number in np.unique(labels >> ELEMENT_BITS).tolist()]


def leaks_outside_attention(scene: Scene, sources: Sources, square: Square, layout: Layout) -> tuple[Finding, ...]:
    """Report the first place at which a token is combined with something of another sample."""
    if layout.sample_count < 2:
        return ()
    sample = layout.documents.sample_at(np.arange(layout.length))
    is_real = np.repeat(layout.segments.sample >= 0, layout.segments.length)
    suspected: tuple[Finding, ...] = ()
    for _, place, own, other in _meetings(scene):
        tokens, others = square.places(own), square.places(other)
        is_judged = (tokens != NOWHERE) & is_real[tokens]
        leaks = is_judged & (others != NOWHERE) & (sample[tokens] != sample[others])
        if leaks.any():
            what = describe_token(layout, int(others[leaks][0]))
            return (_finding(LEAK_RULE, "error", layout, tokens[leaks], place, what),)
        for source in _sources_in(other[others == NOWHERE], sources):
            if not suspected and _has_a_row_for_each_sample(source, layout):
                row = (other - source.first_label) // (int(np.prod(source.shape)) // source.shape[0])
                wrong = is_judged & (other >> ELEMENT_BITS == source.number) & (row != sample[tokens])
                if wrong.any():
                    # Its rows may also be a table that tokens index, so this is no error.
                    what = f"row {row[wrong][0]:,} of `{source.name}`"
                    suspected = (_finding("input-of-another-sample", "warning", layout, tokens[wrong], place, what),)
    return suspected


def _has_a_row_for_each_sample(source: Source, layout: Layout) -> bool:
    """As a timestep or a pooled caption has."""
    is_by_row = source.shape[:1] == (layout.sample_count,) == (len(layout.row_lens),)
    return is_by_row and source.made is Made.INPUT and not source.was_attended


def _finding(rule: str, severity: Severity, layout: Layout, tokens: Ints, place: str, what: str) -> Finding:
    row = int(np.searchsorted(layout.row_offsets, tokens[0], "right")) - 1
    start, stop = layout.row_offsets[row : row + 2]
    in_row = np.unique(tokens[(tokens >= start) & (tokens < stop)]) - start
    message = (
        f"In `{place}`, {describe_token(layout, int(tokens[0]))} is combined with {what}, which no mask shows. "
        "One sample's result then depends on another's."
    )
    return Finding(rule, severity, message, _FIX, row, tuple(in_row[:_MOST_TOKENS_LISTED].tolist()), "mask")


def place_of_mixing(scene: Scene, sources: Sources) -> str:
    """The first module in which tokens are combined with other tokens of their own stream, or ""."""
    for meeting, place, own, other in _meetings(scene):
        if meeting.is_token_by_token and _are_of_one_stream(own, other, sources).any():
            return place
    return ""


def _are_of_one_stream(own: Ints, other: Ints, sources: Sources) -> Bools:
    def stream_names(labels: Ints) -> Ints:
        # Copies stand in for filler, and a source that attention never met holds no tokens.
        names = np.full(len(labels), "", dtype=object)
        for source in _sources_in(labels, sources):
            if (source.was_attended and source.made is not Made.ADDED) or source.received:
                names[labels >> ELEMENT_BITS == source.number] = source.name
        return names

    names = stream_names(own)
    return (names == stream_names(other)) & (names != "")
