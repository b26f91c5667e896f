"""Matching two layouts' tokens by meaning (sample, modality, item, frame, row and column), or else by order."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.table import Segments, Splits
from seqviz.core.run_lengths import Bools, Ints, expand_runs, find_run, ints, offsets, overlapping_runs, run_starts


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of tokens that start at `a` on one axis and at `b` on another. `a` ascends."""

    a: Ints
    b: Ints
    length: Ints

    @classmethod
    def merged(cls, a: Ints, b: Ints, length: Ints) -> "Runs":
        order = np.argsort(a, kind="stable")
        a, b, before = a[order], b[order], offsets(length[order])
        first = run_starts(a - before[:-1], b - before[:-1])
        return cls(a[first], b[first], np.diff(before[np.append(first, len(a))]))

    def flipped(self) -> "Runs":
        return Runs.merged(self.b, self.a, self.length)

    def find(self, index: Ints) -> tuple[Ints, Bools]:
        """For indexes on the first axis: their places on the second, and whether they have one."""
        if not len(self.a):
            return index, np.zeros(len(index), dtype=bool)
        run = np.maximum(find_run(self.a, index), 0)
        place = index - self.a[run]
        return self.b[run] + place, (place >= 0) & (place < self.length[run])


@dataclass(frozen=True, eq=False)
class MatchedPieces:
    """One layout cut so that each piece lies in one segment, and is wholly matched or not at all."""

    start: Ints
    length: Ints
    segment: Ints
    partner: Ints
    matched: Bools

    @classmethod
    def of(cls, layout: Layout, runs: Runs, cuts: Ints) -> "MatchedPieces":
        edges = np.unique(np.concatenate([layout.segments.start, runs.a, runs.a + runs.length, cuts, [layout.length]]))
        return cls(edges[:-1], np.diff(edges), find_run(layout.segments.start, edges[:-1]), *runs.find(edges[:-1]))


@dataclass(frozen=True, eq=False)
class Union:
    """A's tokens in A's order, with each token that only B has after the one that it follows in B."""

    layout: Layout  # good for naming tokens only
    in_a: Runs  # from the union's axis to A's
    in_b: Runs
    in_both: Runs  # to A's


@dataclass(frozen=True, eq=False)
class Matching:
    a: Layout
    b: Layout
    runs: Runs

    @property
    def count(self) -> int:
        return int(self.runs.length.sum())

    @property
    def reordered(self) -> bool:
        return bool((np.diff(self.runs.b) < 0).any())

    @cached_property
    def a_pieces(self) -> MatchedPieces:
        """Matched pieces also lie in one segment of B."""
        cuts, found = self.runs.flipped().find(self.b.segments.start)
        return MatchedPieces.of(self.a, self.runs, cuts[found])

    @cached_property
    def b_pieces(self) -> MatchedPieces:
        return MatchedPieces.of(self.b, self.runs.flipped(), ints([]))

    @cached_property
    def union(self) -> Union:
        a, b = self.a_pieces, self.b_pieces
        extra = np.flatnonzero(~b.matched)
        before = np.maximum.accumulate(np.where(b.matched, np.arange(len(b.start)), -1))[extra]
        sample = self.b.segments.sample[b.segment]
        edges, a_samples = self.a.sample_runs
        sample_start = edges[np.searchsorted(np.maximum.accumulate(a_samples), sample[extra])]
        follows = (before >= 0) & ((sample[before] == sample[extra]) | (sample[extra] < 0))
        anchor = np.where(follows, (b.partner + b.length)[before], sample_start)

        # B's pieces come first, so that each sorts before the piece of A that starts at its anchor.
        order = np.argsort(np.concatenate([anchor, a.start]), kind="stable")
        length = np.concatenate([b.length[extra], a.length])[order]
        start, from_a = offsets(length)[:-1], order >= len(extra)
        in_b = np.concatenate([np.ones(len(extra), dtype=bool), a.matched])[order]
        a_start = np.concatenate([anchor, a.start])[order]
        b_start = np.concatenate([b.start[extra], a.partner])[order]
        both = from_a & in_b
        return Union(
            self._union_layout(extra, order, length),
            Runs.merged(start[from_a], a_start[from_a], length[from_a]),
            Runs.merged(start[in_b], b_start[in_b], length[in_b]),
            Runs.merged(start[both], a_start[both], length[both]),
        )

    def _union_layout(self, extra: Ints, order: Ints, length: Ints) -> Layout:
        a, b = self.a_pieces, self.b_pieces

        def joined(of_b: Ints, of_a: Ints) -> Ints:
            return np.concatenate([of_b[extra], of_a])[order]

        columns = {
            name: joined(getattr(self.b.segments, name)[b.segment], getattr(self.a.segments, name)[a.segment])
            for name in (field.name for field in fields(Segments))
        }
        columns["first"] += joined(b.start, a.start) - columns["start"]
        columns["kind"] += np.where(order < len(extra), len(self.a.kinds), 0)
        columns |= {"start": offsets(length)[:-1], "length": length, "split": np.zeros_like(length)}
        zero, total = ints([0]), ints([length.sum()])
        return replace(
            self.a,
            segments=Segments(**columns),  # type: ignore[arg-type]
            splits=Splits(zero, total, zero, zero, np.array([""], dtype=object)),
            document_lens=total,
            row_lens=total,
            kinds=self.a.kinds + self.b.kinds,
        )


def match(a: Layout, b: Layout) -> Matching:
    """A dump knows no prompt from answer, and may misplace a boundary, so less and less is asked of its tokens."""
    named, shorter = _by_meaning(a, b, named=True), min(a.length, b.length)
    if named.count == shorter or not (a.inferred or b.inferred):
        return named
    in_order = Matching(a, b, Runs(ints([0]), ints([0]), ints([shorter])))
    # Where samples and padding lie alike, only the names of their tokens can differ.
    a_edges, b_edges = (edges[edges <= shorter] for edges in (a.sample_runs[0], b.sample_runs[0]))
    if np.array_equal(a_edges, b_edges):
        return in_order
    best = max(named, _by_meaning(a, b, named=False), key=lambda each: each.count)
    if best.count == shorter or (a.length != b.length and 2 * best.count >= shorter):
        return best
    return in_order


def _by_meaning(a: Layout, b: Layout, *, named: bool) -> Matching:
    """Unless `named`, all of a sample's text is one item."""
    roles = {role: code * named for code, role in enumerate({kind.role for kind in a.kinds + b.kinds})}
    key = ints(np.zeros(len(a.segments) + len(b.segments)))
    for column in zip(*(_identity(layout, roles, named) for layout in (a, b)), strict=True):
        values = np.concatenate(column)
        key = key * (int(values.max()) + 1) + values
    names, item = np.unique(key, return_inverse=True)
    items = np.split(item, [len(a.segments)])

    # Tokens are numbered in a grid that holds the item of either side, and each item has its own range.
    sizes = [_item_sizes(layout, own, len(names)) for layout, own in zip((a, b), items, strict=True)]
    frames, height, width = np.maximum(*sizes)
    base = offsets(frames * height * width)
    regrid = (sizes[0][1:] != sizes[1][1:]).any(axis=0) & (sizes[0][0] > 0) & (sizes[1][0] > 0)
    (a_at, a_start, a_length), (b_at, b_start, b_length) = (
        _numbered_runs(layout, own, size, regrid, (base, height, width))
        for layout, own, size in zip((a, b), items, sizes, strict=True)
    )
    i, j = overlapping_runs(a_at, a_at + a_length, b_at, b_at + b_length)
    first = np.maximum(a_at[i], b_at[j])
    length = np.minimum((a_at + a_length)[i], (b_at + b_length)[j]) - first
    return Matching(a, b, Runs.merged(a_start[i] + first - a_at[i], b_start[j] + first - b_at[j], length))


def _identity(layout: Layout, roles: dict[str, int], named: bool) -> tuple[Ints, ...]:
    table = layout.segments
    text = np.isin(table.modality, (Modality.TEXT, Modality.TOKENS)) & (not named)
    role = ints([roles[kind.role] for kind in layout.kinds])[table.kind]
    return table.sample + 1, np.where(text, Modality.TEXT, table.modality), role, table.item * ~text


def _item_sizes(layout: Layout, item: Ints, count: int) -> Ints:
    """[3, count]: frames, height and width; no frames for an item that this layout lacks."""
    table = layout.segments
    sizes = np.ones((3, count), dtype=np.int64)
    sizes[1, item], sizes[2, item] = table.height, table.width
    sizes[0] = -(-ints(np.bincount(item, table.length, count)) // (sizes[1] * sizes[2]))
    return sizes


def _numbered_runs(
    layout: Layout, item: Ints, sizes: Ints, regrid: Bools, common: tuple[Ints, Ints, Ints]
) -> tuple[Ints, Ints, Ints]:
    """Ascending runs: first number, first token and length. Where the two grids differ, one run a line."""
    order = np.argsort(item, kind="stable")
    item, start, length = item[order], layout.segments.start[order], layout.segments.length[order]
    before = offsets(length)[:-1]
    place = before - before[np.searchsorted(item, item)]
    width = sizes[2, item]
    run, step = expand_runs(np.where(regrid[item], (place + length - 1) // width - place // width + 1, 1))
    item, start, length, place, width = item[run], start[run], length[run], place[run], width[run]
    line = place // width + step
    first = np.maximum(place, line * width)
    stop = np.where(regrid[item], np.minimum(place + length, (line + 1) * width), place + length)
    base, common_height, common_width = common
    frame, row = np.divmod(line, sizes[1, item])
    number = (frame * common_height[item] + row) * common_width[item] + first - line * width
    return base[item] + number, start + first - place, stop - first
