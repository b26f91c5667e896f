"""What changes on the tokens that two layouts share: positions, loss and ids."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqviz.analysis.compare.matching import MatchedPieces, Matching
from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.layout.rotary import AXES
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints

_PLACEMENT = ("clock", "offset", "step", "rate", "base_rate", "corner", "diagonal")
_TOKENS_AT_ONCE = 1_000_000


def _paired(matching: Matching) -> tuple[MatchedPieces, Ints, Ints, Ints]:
    """A's pieces, the numbers of the matched ones, and their segments in A and in B."""
    pieces = matching.a_pieces
    chosen = np.flatnonzero(pieces.matched)
    return pieces, chosen, pieces.segment[chosen], matching.b.tokens(pieces.partner[chosen]).segment


def _cut(pieces: MatchedPieces, chosen: Ints, size: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """The chosen pieces in parts of at most `size` tokens: starts in A, starts in B, and lengths."""
    parts = -(-pieces.length[chosen] // size)
    ends = np.cumsum(parts)
    for first in range(0, int(parts.sum()), _TOKENS_AT_ONCE):
        number = np.arange(first, min(first + _TOKENS_AT_ONCE, ends[-1]))
        which = np.searchsorted(ends, number, side="right")
        piece, place = chosen[which], (number - (ends - parts)[which]) * size[which]
        yield (
            pieces.start[piece] + place,
            pieces.partner[piece] + place,
            np.minimum(size[which], pieces.length[piece] - place),
        )


def position_changes(matching: Matching) -> Iterator[str]:
    a, b = matching.a, matching.b
    if a.position_rows != b.position_rows:
        yield f"A has {pluralize(a.position_rows, 'position row')} and B has {b.position_rows}."
    if a.float_positions != b.float_positions:
        yield "Positions are floats in {} and integers in {}.".format(*"AB" if a.float_positions else "BA")
    pieces, chosen, in_a, in_b = _paired(matching)
    size = np.ones_like(chosen)
    if a.given_positions is None and b.given_positions is None:
        # Equal rules give equal positions, and unequal ones differ by one amount across a frame.
        suspect = _differ(a, b, in_a, in_b, (*_PLACEMENT, "height", "width")) | (a.float_positions != b.float_positions)
        suspect |= a.tokens(pieces.start[chosen]).frame != b.tokens(pieces.partner[chosen]).frame
        chosen, size = chosen[suspect], (a.segments.height * a.segments.width)[in_a[suspect]]
    rows = min(a.position_rows, b.position_rows)
    moved, example = np.zeros((rows, len(Modality)), dtype=np.int64), ""
    for a_start, b_start, length in _cut(pieces, chosen, size):
        tokens = a.tokens(a_start)
        before, after = a.positions(tokens), b.positions(b.tokens(b_start))
        differs = before[:rows] != after[:rows]
        for row in range(rows):
            moved[row] += ints(np.bincount(a.segments.modality[tokens.segment], length * differs[row], len(Modality)))
        if differs.any() and not example:
            n = int(np.abs(before[:rows] - after[:rows]).max(axis=0).argmax())
            example = (
                f"{describe_token(a, int(a_start[n]))} goes from {_position(before[:, n])} to {_position(after[:, n])}"
            )
    if example:
        names = AXES if max(a.position_rows, b.position_rows) == 3 else ("position",)
        listed = [
            f"the {name} of {counts.sum():,} ({', '.join(Modality(m).label for m in np.flatnonzero(counts).tolist())})"
            for name, counts in zip(names, moved, strict=False)
            if counts.any()
        ]
        yield f"Among matched tokens, B changes {' and '.join(listed)}. For example, {example}."


def _position(values: Any) -> str:
    text = ", ".join(np.format_float_positional(value, trim="-") if value % 1 else str(int(value)) for value in values)
    return f"({text})" if len(values) > 1 else text


def _differ(a: Layout, b: Layout, in_a: Ints, in_b: Ints, columns: tuple[str, ...]) -> Bools:
    result = np.zeros(len(in_a), dtype=bool)
    for name in columns:
        x, y = getattr(a.segments, name)[in_a], getattr(b.segments, name)[in_b]
        result |= (x != y) & ~(np.isnan(x) & np.isnan(y))
    return result


def loss_changes(matching: Matching) -> Iterator[str]:
    a, b = matching.a, matching.b
    pieces, chosen, in_a, in_b = _paired(matching)
    length, kind = pieces.length[chosen], _differ(a, b, in_a, in_b, ("loss",))
    if a.loss_count != b.loss_count:
        yield f"{pluralize(a.loss_count, 'token')} carry loss in A, and {b.loss_count:,} in B."
    if kind.any():
        first = describe_token(a, int(pieces.start[chosen[kind][0]]))
        yield f"The loss changes on {pluralize(int(length[kind].sum()), 'matched token')}, from {first} on."
    scored = ~kind & (a.segments.loss[in_a] != Loss.NONE)
    for column, among in (("timestep", ~kind), ("weight", scored)):
        if count := int(length[among & _differ(a, b, in_a, in_b, (column,))].sum()):
            yield f"The {column} changes on {pluralize(count, 'matched token')}."


def id_changes(matching: Matching) -> Iterator[str]:
    a, b = matching.a, matching.b
    pieces, chosen, in_a, in_b = _paired(matching)
    # Repeats share their content, so each distinct pairing is read once and counted for all its copies.
    a_place, b_place = pieces.start[chosen] - a.segments.start[in_a], pieces.partner[chosen] - b.segments.start[in_b]
    pairing = np.stack([a.segments.content[in_a], b.segments.content[in_b], a_place, b_place, pieces.length[chosen]])
    distinct, first, copies = np.unique(pairing, axis=1, return_index=True, return_counts=True)
    worth = [
        n
        for n, (x, y, a_at, b_at, _) in enumerate(distinct.T.tolist())
        if a.ids[x] is not None and b.ids[y] is not None and not (a_at == b_at and _same_range(a.ids[x], b.ids[y]))
    ]
    piece, place = expand_runs(pieces.length[chosen[first[worth]]])
    which, weight = chosen[first[worth]][piece], copies[worth][piece]
    a_tokens, b_tokens = a.tokens(pieces.start[which] + place), b.tokens(pieces.partner[which] + place)
    ids = a.token_ids(a_tokens) != b.token_ids(b_tokens)
    if ids.any():
        yield f"The id differs on {pluralize(int(weight[ids].sum()), 'matched token')}."
    elif a.loss_count == b.loss_count and (labels := a.token_labels(a_tokens) != b.token_labels(b_tokens)).any():
        yield f"The label differs on {pluralize(int(weight[labels].sum()), 'matched token')}."


def _same_range(a: object, b: object) -> bool:
    return isinstance(a, range) and isinstance(b, range) and (a.start, a.step) == (b.start, b.step)
