"""What changed between two batches, as facts and as plain sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.compare.masks import MaskDifference
from seqviz.compare.matching import Matching, Pieces, match
from seqviz.layout import Layout, Loss, Modality
from seqviz.layout.naming import counted, describe, percent
from seqviz.layout.rotary import AXES
from seqviz.packers.batch import Batch
from seqviz.packers.cosmos import CosmosBatch
from seqviz.runs import Bools, Ints, ints, spread

if TYPE_CHECKING:
    import torch

_PLACEMENT = ("clock", "offset", "step", "rate", "base_rate", "corner", "diagonal")
_TOKENS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Change:
    subject: str
    sentence: str


@dataclass(frozen=True, eq=False)
class Comparison:
    a: Batch
    b: Batch
    a_layer: int = 0
    b_layer: int = 0

    @cached_property
    def matching(self) -> Matching:
        return match(self.a.layout, self.b.layout)

    @cached_property
    def masks(self) -> MaskDifference:
        return MaskDifference(self.matching, self.a.mask(self.a_layer), self.b.mask(self.b_layer))

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Differences in what the model is given. Empty when there are none."""
        found = {
            "tokens": _tokens(self.matching),
            "order": _order(self.matching),
            "splits": _splits(self.a.layout, self.b.layout),
            "mask": self._mask(),
            "positions": _positions(self.matching),
            "loss": _loss(self.matching),
            "ids": _ids(self.matching),
            "runtime": _runtime(self.a, self.b),
        }
        changes = tuple(Change(subject, sentence) for subject, sentences in found.items() for sentence in sentences)
        return changes or tuple(Change("outputs", sentence) for sentence in _other_outputs(self.a, self.b))

    @cached_property
    def settings(self) -> dict[str, tuple[Any, Any]]:
        """Settings outside `samples` that differ, whether or not they have an effect."""
        a, b = _settings(self.a), _settings(self.b)
        return {key: (a[key], b[key]) for key in a if key in b and a[key] != b[key]}

    def sentences(self) -> list[str]:
        listed = [f"{key.rpartition('.')[2]} {_spelt(a)} → {_spelt(b)}" for key, (a, b) in self.settings.items()]
        more = f", and {len(listed) - 4} more" if len(listed) > 4 else ""
        settings = [f"Settings: {', '.join(listed[:4])}{more}."] if listed else []
        same = "The two batches have the same tokens, order, masks, positions and loss."
        return settings + ([change.sentence for change in self.changes] or [same])

    def to_dict(self) -> dict[str, Any]:
        common = self.matching.count
        a, b = self.a.layout.length, self.b.layout.length
        return {
            "differs": bool(self.changes),
            "tokens": {"a": a, "b": b, "both": common, "only_a": a - common, "only_b": b - common},
            "pairs": {"both": self.masks.both, "only_a": self.masks.only_a, "only_b": self.masks.only_b},
            "settings": {key: {"a": a, "b": b} for key, (a, b) in self.settings.items()},
            "changes": [vars(change) for change in self.changes],
        }

    def _mask(self) -> Iterator[str]:
        masks = self.masks
        if masks.only_a or masks.only_b:
            alone = [
                f"{side} allows {only:,} more, {percent(only, mask.count())} of its own"
                if only
                else f"{side} allows no others"
                for side, only, mask in (("A", masks.only_a, masks.a), ("B", masks.only_b, masks.b))
            ]
            yield f"The masks share {counted(masks.both, 'pair')}. {alone[0]}; {alone[1]}."
        elif self.a_layer == self.b_layer:
            yield from self._other_layers()

    def _other_layers(self) -> Iterator[str]:
        seen = {(self.masks.a, self.masks.b)}
        for layer in range(min(self.a.num_layers, self.b.num_layers)):
            if (pair := (self.a.mask(layer), self.b.mask(layer))) not in seen:
                seen.add(pair)
                other = MaskDifference(self.matching, *pair)
                if other.only_a or other.only_b:
                    yield f"The masks agree on layer {self.a_layer}, but differ on layer {layer}."
                    return


def _settings(batch: Batch) -> dict[str, Any]:
    if batch.config is None:
        return {}
    sections = batch.config.spec.model_dump(include={"options", "special_tokens", "attention", "model"})
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _spelt(value: Any) -> str:
    if isinstance(value, Mapping | list):
        return "(a list)"
    return "null" if value is None else f"{value:g}" if isinstance(value, float) else str(value).lower()


def _tokens(matching: Matching) -> Iterator[str]:
    a, b = matching.a.length, matching.b.length
    if a != b:
        yield f"B has {counted(b, 'token')}, {abs(b - a):,} {'more' if b > a else 'fewer'} than A."
    for name, layout, pieces in (("A", matching.a, matching.a_pieces), ("B", matching.b, matching.b_pieces)):
        counts: dict[str, int] = {}
        alone = ~pieces.matched
        for kind, count in enumerate(np.bincount(layout.segments.kind[pieces.segment[alone]], pieces.length[alone])):
            if count:
                label = layout.kinds[kind].label
                counts[label] = counts.get(label, 0) + int(count)
        if counts:
            listed = [counted(count, f"{label} token") for label, count in counts.items()]
            yield f"Only {name} has {', '.join(listed[:5])}{', and more' if len(listed) > 5 else ''}."


def _order(matching: Matching) -> Iterator[str]:
    if matching.reordered:
        run = int(np.flatnonzero(np.diff(matching.runs.b) < 0)[0]) + 1
        a, b = int(matching.runs.a[run]), int(matching.runs.b[run])
        yield f"The tokens are in another order: {describe(matching.a, a)} moves from index {a:,} to {b:,}."


def _splits(a: Layout, b: Layout) -> Iterator[str]:
    if not np.array_equal(a.splits.mode, b.splits.mode):
        yield f"The splits differ in number or mode: A has {len(a.splits):,} and B has {len(b.splits):,}."
    elif a.length == b.length and not np.array_equal(a.splits.length, b.splits.length):
        yield "The splits have other lengths."
    if not np.array_equal(a.row_lens, b.row_lens) and max(len(a.row_lens), len(b.row_lens)) > 1:
        shapes = [f"{counted(len(side.row_lens), 'row')} of {side.row_lens.max():,}" for side in (a, b)]
        yield f"A is {shapes[0]}, and B is {shapes[1]}."


def _paired(matching: Matching) -> tuple[Pieces, Ints, Ints, Ints]:
    """A's pieces, the numbers of the matched ones, and their segments in A and in B."""
    pieces = matching.a_pieces
    chosen = np.flatnonzero(pieces.matched)
    return pieces, chosen, pieces.segment[chosen], matching.b.tokens(pieces.partner[chosen]).segment


def _cut(pieces: Pieces, chosen: Ints, size: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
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


def _positions(matching: Matching) -> Iterator[str]:
    a, b = matching.a, matching.b
    if a.position_rows != b.position_rows:
        yield f"A has {counted(a.position_rows, 'position row')} and B has {b.position_rows}."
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
            example = f"{describe(a, int(a_start[n]))} goes from {_position(before[:, n])} to {_position(after[:, n])}"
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


def _loss(matching: Matching) -> Iterator[str]:
    a, b = matching.a, matching.b
    pieces, chosen, in_a, in_b = _paired(matching)
    length, kind = pieces.length[chosen], _differ(a, b, in_a, in_b, ("loss",))
    if a.loss_count != b.loss_count:
        yield f"{counted(a.loss_count, 'token')} carry loss in A, and {b.loss_count:,} in B."
    if kind.any():
        first = describe(a, int(pieces.start[chosen[kind][0]]))
        yield f"The loss changes on {counted(int(length[kind].sum()), 'matched token')}, from {first} on."
    scored = ~kind & (a.segments.loss[in_a] != Loss.NONE)
    for column, among in (("timestep", ~kind), ("weight", scored)):
        if count := int(length[among & _differ(a, b, in_a, in_b, (column,))].sum()):
            yield f"The {column} changes on {counted(count, 'matched token')}."


def _ids(matching: Matching) -> Iterator[str]:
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
    piece, place = spread(pieces.length[chosen[first[worth]]])
    which, weight = chosen[first[worth]][piece], copies[worth][piece]
    a_tokens, b_tokens = a.tokens(pieces.start[which] + place), b.tokens(pieces.partner[which] + place)
    ids = a.token_ids(a_tokens) != b.token_ids(b_tokens)
    if ids.any():
        yield f"The id differs on {counted(int(weight[ids].sum()), 'matched token')}."
    elif a.loss_count == b.loss_count and (labels := a.token_labels(a_tokens) != b.token_labels(b_tokens)).any():
        yield f"The label differs on {counted(int(weight[labels].sum()), 'matched token')}."


def _same_range(a: object, b: object) -> bool:
    return isinstance(a, range) and isinstance(b, range) and (a.start, a.step) == (b.start, b.step)


def _runtime(a: Batch, b: Batch) -> Iterator[str]:
    zeroed = [int(np.subtract(*batch.runtime.zeroed[::-1]).sum()) if batch.runtime else 0 for batch in (a, b)]
    if zeroed[0] != zeroed[1]:
        yield f"The values of {counted(zeroed[0], 'null-action key')} are zeroed in A, and of {zeroed[1]:,} in B."


def _other_outputs(a: Batch, b: Batch) -> Iterator[str]:
    """Some systems have outputs that no layout holds, such as flat 2D ids or audio codes."""
    if a.verified_digest() != b.verified_digest():
        yield "The parts that were laid out agree, but the files differ elsewhere."
    elif type(a) is type(b) and type(a) not in (Batch, CosmosBatch):
        ours, theirs = a.tensors(), b.tensors()
        names = [
            name
            for name in ours | theirs
            if name not in ours or name not in theirs or not _equal(ours[name], theirs[name])
        ]
        if names:
            yield f"The layouts agree, but these outputs differ: {', '.join(names)}."


def _equal(a: "torch.Tensor", b: "torch.Tensor") -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool(a.cpu().isclose(b.cpu(), 0, 0, equal_nan=True).all())
