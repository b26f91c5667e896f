"""Describe how positions, loss and ids differ on the tokens that two layouts share.

These functions work on pieces of segments wherever they can, so they stay quick on batches of many millions of tokens.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqviz.analysis.compare.matching import MatchedPieces, Matching
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.layout.rotary import axis_names
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints

# The columns of `Segments` from which a token's position is computed.
_POSITION_COLUMNS = ("clock", "offset", "step", "rate", "base_rate", "corner", "diagonal", "height", "width")
_PARTS_AT_ONCE = 1_000_000


def position_changes(matching: Matching, with_dtypes: bool = True) -> Iterator[str]:
    """Say how many matched tokens get another position, by axis and modality, and give an example."""
    a, b = matching.a, matching.b
    if a.position_rows != b.position_rows:
        yield f"A has {pluralize(a.position_rows, 'position row')} and B has {b.position_rows}."
    if with_dtypes and a.float_positions != b.float_positions:
        with_floats, with_integers = ("A", "B") if a.float_positions else ("B", "A")
        yield f"Positions are floats in {with_floats} and integers in {with_integers}."

    rows = min(a.position_rows, b.position_rows)
    moved = np.zeros((rows, len(Modality)), dtype=np.int64)  # tokens, by position row and modality
    example = ""
    for a_start, b_start, length in _parts_that_may_move(matching):
        tokens = a.tokens(a_start)
        modality = a.segments.modality[tokens.segment]
        before, after = a.positions(tokens), b.positions(b.tokens(b_start))  # [position_rows, parts]
        differs = before[:rows] != after[:rows]
        for row in range(rows):
            moved[row] += ints(np.bincount(modality, length * differs[row], len(Modality)))
        if differs.any() and not example:
            farthest = int(np.abs(before[:rows] - after[:rows]).max(axis=0).argmax())
            old, new = _format_position(before[:, farthest]), _format_position(after[:, farthest])
            example = f"{describe_token(a, int(a_start[farthest]))} goes from {old} to {new}"
    if not example:
        return

    axes = axis_names(max(a.position_rows, b.position_rows))
    listed = []
    for axis, counts in zip(axes, moved, strict=False):
        if counts.any():
            modalities = ", ".join(Modality(code).label for code in np.flatnonzero(counts).tolist())
            listed.append(f"the {axis} of {counts.sum():,} ({modalities})")
    yield f"Among matched tokens, B changes {' and '.join(listed)}. For example, {example}."


def _parts_that_may_move(matching: Matching) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield chunks of parts, as their starts in A, starts in B and lengths. A part moves as its first token does.

    Where positions are given as an array, every token is a part. Where both sides compute them by rules, equal rules
    give equal positions and are skipped, and unequal ones differ by the same amount across a frame.
    """
    a, b = matching.a, matching.b
    pieces, matched, a_segments, b_segments = _matched_pieces(matching)
    if a.given_positions is not None or b.given_positions is not None:
        return _split_pieces(pieces, matched, np.ones_like(matched))
    may_move = _columns_differ(a, b, a_segments, b_segments, _POSITION_COLUMNS)
    may_move |= a.float_positions != b.float_positions
    may_move |= a.tokens(pieces.start[matched]).frame != b.tokens(pieces.partner[matched]).frame
    frame_size = (a.segments.height * a.segments.width)[a_segments[may_move]]
    return _split_pieces(pieces, matched[may_move], frame_size)


def _split_pieces(pieces: MatchedPieces, chosen: Ints, part_size: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Cut piece `chosen[i]` into parts of at most `part_size[i]` tokens, and yield them a chunk at a time."""
    part_counts = -(-pieces.length[chosen] // part_size)  # rounded up
    part_stops = np.cumsum(part_counts)
    for first in range(0, int(part_counts.sum()), _PARTS_AT_ONCE):
        part = np.arange(first, min(first + _PARTS_AT_ONCE, part_stops[-1]))
        owner = np.searchsorted(part_stops, part, side="right")  # an index into `chosen`
        piece = chosen[owner]
        offset = (part - (part_stops - part_counts)[owner]) * part_size[owner]
        length = np.minimum(part_size[owner], pieces.length[piece] - offset)
        yield pieces.start[piece] + offset, pieces.partner[piece] + offset, length


def _format_position(values: Any) -> str:
    """Write one token's position, such as `7` or `(1.5, 0, 2)`."""
    text = ", ".join(np.format_float_positional(value, trim="-") if value % 1 else str(int(value)) for value in values)
    return f"({text})" if len(values) > 1 else text


def loss_changes(matching: Matching) -> Iterator[str]:
    """Say how many matched tokens get another kind of loss, diffusion timestep or loss weight."""
    a, b = matching.a, matching.b
    pieces, matched, a_segments, b_segments = _matched_pieces(matching)
    length = pieces.length[matched]
    if a.loss_count != b.loss_count:
        yield f"{pluralize(a.loss_count, 'token')} carry loss in A, and {b.loss_count:,} in B."
    loss_differs = _columns_differ(a, b, a_segments, b_segments, ("loss",))
    if loss_differs.any():
        first = describe_token(a, int(pieces.start[matched[loss_differs][0]]))
        yield f"The loss changes on {pluralize(int(length[loss_differs].sum()), 'matched token')}, from {first} on."

    # Tokens whose kind of loss differs are not reported again, and a weight matters only where there is a loss.
    same_loss = ~loss_differs
    has_loss = a.segments.loss[a_segments] != Loss.NONE
    for column, comparable in (("timestep", same_loss), ("weight", same_loss & has_loss)):
        count = int(length[comparable & _columns_differ(a, b, a_segments, b_segments, (column,))].sum())
        if count:
            yield f"The {column} changes on {pluralize(count, 'matched token')}."


def id_changes(matching: Matching) -> Iterator[str]:
    """Say how many matched tokens have another id or, if the ids agree, another label."""
    a, b = matching.a, matching.b
    pieces, matched, a_segments, b_segments = _matched_pieces(matching)
    # Repeated samples share their ids, so each distinct pairing is read once and counted for all its copies.
    pairings = np.stack(  # [5, matched pieces]
        [
            a.segments.content[a_segments],
            b.segments.content[b_segments],
            pieces.start[matched] - a.segments.start[a_segments],
            pieces.partner[matched] - b.segments.start[b_segments],
            pieces.length[matched],
        ]
    )
    distinct, first_copy, copies = np.unique(pairings, axis=1, return_index=True, return_counts=True)
    to_read = []
    for pairing, (a_content, b_content, a_offset, b_offset, _) in enumerate(distinct.T.tolist()):
        a_ids, b_ids = a.ids[a_content], b.ids[b_content]
        if a_ids is not None and b_ids is not None and not (a_offset == b_offset and _same_range(a_ids, b_ids)):
            to_read.append(pairing)

    pieces_to_read = matched[first_copy[to_read]]
    owner, offset = expand_runs(pieces.length[pieces_to_read])
    piece, token_copies = pieces_to_read[owner], copies[to_read][owner]
    a_tokens, b_tokens = a.tokens(pieces.start[piece] + offset), b.tokens(pieces.partner[piece] + offset)
    id_differs = a.token_ids(a_tokens) != b.token_ids(b_tokens)
    if id_differs.any():
        yield f"The id differs on {pluralize(int(token_copies[id_differs].sum()), 'matched token')}."
    elif a.loss_count == b.loss_count:
        label_differs = a.token_labels(a_tokens) != b.token_labels(b_tokens)
        if label_differs.any():
            yield f"The label differs on {pluralize(int(token_copies[label_differs].sum()), 'matched token')}."


def _matched_pieces(matching: Matching) -> tuple[MatchedPieces, Ints, Ints, Ints]:
    """Return A's pieces, the indexes of the matched ones, and the segments in A and in B that those lie in."""
    pieces = matching.a_pieces
    matched = np.flatnonzero(pieces.matched)
    return pieces, matched, pieces.segment[matched], matching.b.tokens(pieces.partner[matched]).segment


def _columns_differ(a: Layout, b: Layout, a_segments: Ints, b_segments: Ints, columns: tuple[str, ...]) -> Bools:
    """Flag the pairs of segments that differ in any of these columns. NaN equals NaN."""
    differs = np.zeros(len(a_segments), dtype=bool)
    for name in columns:
        in_a, in_b = getattr(a.segments, name)[a_segments], getattr(b.segments, name)[b_segments]
        differs |= (in_a != in_b) & ~(np.isnan(in_a) & np.isnan(in_b))
    return differs


def _same_range(a: object, b: object) -> bool:
    """Whether both are ranges that agree as far as the shorter goes, so that their ids need not be read."""
    return isinstance(a, range) and isinstance(b, range) and (a.start, a.step) == (b.start, b.step)
