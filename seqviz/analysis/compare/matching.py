"""Pair each token of layout A with the token of layout B that means the same.

Comparing by index would report every token after an insertion as changed. So tokens are paired by their sample,
modality, item, frame, row and column, and by index only when a dump says too little for that. The work is done on runs
of tokens, so its cost follows the number of segments and not the number of tokens.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from seqviz.core.layout import Layout, Modality
from seqviz.core.layout.table import Segments, Splits
from seqviz.core.run_lengths import Bools, Ints, expand_runs, find_run, ints, offsets, overlapping_runs, run_starts


@dataclass(frozen=True, eq=False)
class IndexMap:
    """A partial map from one token axis to another: token `a[i] + n` maps to `b[i] + n` for `n < length[i]`.

    The runs are sorted by `a`.
    """

    a: Ints
    b: Ints
    length: Ints

    @classmethod
    def merged(cls, a: Ints, b: Ints, length: Ints) -> "IndexMap":
        """Sort the runs by `a`, and join those that continue one another on both axes."""
        order = np.argsort(a, kind="stable")
        a, b, tokens_before = a[order], b[order], offsets(length[order])
        first = run_starts(a - tokens_before[:-1], b - tokens_before[:-1])
        return cls(a[first], b[first], np.diff(tokens_before[np.append(first, len(a))]))

    def flipped(self) -> "IndexMap":
        """Return the inverse map."""
        return IndexMap.merged(self.b, self.a, self.length)

    def find(self, index: Ints) -> tuple[Ints, Bools]:
        """Map indexes to the second axis. Where no run holds an index, its flag is false and its result is junk."""
        if not len(self.a):
            return index, np.zeros(len(index), dtype=bool)
        run = np.maximum(find_run(self.a, index), 0)
        offset = index - self.a[run]
        return self.b[run] + offset, (offset >= 0) & (offset < self.length[run])


@dataclass(frozen=True, eq=False)
class MatchedPieces:
    """A layout cut into pieces, each of which lies in one segment and is either wholly matched or not at all."""

    start: Ints
    length: Ints
    segment: Ints
    partner: Ints  # where the piece starts in the other layout, if it is matched
    matched: Bools

    @classmethod
    def of(cls, layout: Layout, runs: IndexMap, cuts: Ints) -> "MatchedPieces":
        """Cut the layout at the edges of its segments, at the edges of the runs, and at `cuts`."""
        edges = np.unique(np.concatenate([layout.segments.start, runs.a, runs.a + runs.length, cuts, [layout.length]]))
        starts = edges[:-1]
        partner, matched = runs.find(starts)
        return cls(starts, np.diff(edges), find_run(layout.segments.start, starts), partner, matched)


@dataclass(frozen=True, eq=False)
class UnionAxis:
    """One axis that holds the tokens of both layouts, so that two masks can be drawn on top of each other.

    A's tokens keep their order. A token that only B has comes after the token that it follows in B: `x y z` and
    `x w z` give `x w y z`.
    """

    layout: Layout  # only good for naming tokens: its splits, rows and positions mean nothing
    in_a: IndexMap  # from the union's axis to A's
    in_b: IndexMap  # from the union's axis to B's
    in_both: IndexMap  # from the union's axis to A's, for matched tokens only


@dataclass(frozen=True, eq=False)
class Matching:
    """Two layouts, and the map from A's tokens to their partners in B."""

    a: Layout
    b: Layout
    runs: IndexMap

    @property
    def count(self) -> int:
        """The number of tokens that both layouts have."""
        return int(self.runs.length.sum())

    @property
    def reordered(self) -> bool:
        """Whether the matched tokens come in a different order in B."""
        return bool((np.diff(self.runs.b) < 0).any())

    @cached_property
    def a_pieces(self) -> MatchedPieces:
        """A's pieces. They are also cut where B's segments start, so a matched piece lies in one segment of each."""
        cuts, is_matched = self.runs.flipped().find(self.b.segments.start)
        return MatchedPieces.of(self.a, self.runs, cuts[is_matched])

    @cached_property
    def b_pieces(self) -> MatchedPieces:
        return MatchedPieces.of(self.b, self.runs.flipped(), ints([]))

    @cached_property
    def union(self) -> UnionAxis:
        a, b = self.a_pieces, self.b_pieces
        only_b = np.flatnonzero(~b.matched)

        # The arrays below list B's unmatched pieces and then all of A's. B's come first, so that the stable sort
        # puts each before the piece of A that starts at its insertion point.
        a_start = np.concatenate([self._insertion_points(only_b), a.start])
        order = np.argsort(a_start, kind="stable")
        a_start = a_start[order]
        b_start = np.concatenate([b.start[only_b], a.partner])[order]
        length = np.concatenate([b.length[only_b], a.length])[order]
        start = offsets(length)[:-1]

        in_a = order >= len(only_b)
        in_b = np.concatenate([np.ones(len(only_b), dtype=bool), a.matched])[order]
        in_both = in_a & in_b
        return UnionAxis(
            self._union_layout(only_b, order, length),
            IndexMap.merged(start[in_a], a_start[in_a], length[in_a]),
            IndexMap.merged(start[in_b], b_start[in_b], length[in_b]),
            IndexMap.merged(start[in_both], a_start[in_both], length[in_both]),
        )

    def _insertion_points(self, only_b: Ints) -> Ints:
        """Find the index in A at which each of B's unmatched pieces belongs.

        A piece goes after the last matched piece before it, if it is padding or the two are of one sample. Otherwise
        it goes to the start of its sample.
        """
        pieces = self.b_pieces
        matched_numbers = np.where(pieces.matched, np.arange(len(pieces.start)), -1)
        previous = np.maximum.accumulate(matched_numbers)[only_b]
        sample = self.b.segments.sample[pieces.segment]
        a_edges, a_samples = self.a.sample_runs
        sample_start = a_edges[np.searchsorted(np.maximum.accumulate(a_samples), sample[only_b])]
        is_padding = sample[only_b] < 0
        follows_previous = (previous >= 0) & ((sample[previous] == sample[only_b]) | is_padding)
        return np.where(follows_previous, (pieces.partner + pieces.length)[previous], sample_start)

    def _union_layout(self, only_b: Ints, order: Ints, length: Ints) -> Layout:
        """Build a layout with one segment for each piece of the union."""
        a, b = self.a_pieces, self.b_pieces

        def in_union_order(of_b: Ints, of_a: Ints) -> Ints:
            return np.concatenate([of_b[only_b], of_a])[order]

        columns = {}
        for field in fields(Segments):
            of_b, of_a = getattr(self.b.segments, field.name), getattr(self.a.segments, field.name)
            columns[field.name] = in_union_order(of_b[b.segment], of_a[a.segment])
        # A piece may start in the middle of its segment.
        columns["first"] += in_union_order(b.start, a.start) - columns["start"]
        # B's kinds are listed after A's.
        columns["kind"] += np.where(order < len(only_b), len(self.a.kinds), 0)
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


def match(a: Layout, b: Layout, *, roles_are_known: bool = True) -> Matching:
    """Pair the tokens of two layouts.

    Two layouts from packers are always matched by meaning. A layout inferred from a dump cannot tell a prompt from an
    answer, and may have a sample boundary in the wrong place. For it there are two looser ways: by meaning with all
    of a sample's text as one item, and by index. These also serve where `roles_are_known` is false, as for a recording,
    whose caption has no EOS by name.
    """
    shorter = min(a.length, b.length)
    by_meaning = _match_by_meaning(a, b, use_roles=True)
    if by_meaning.count == shorter or (roles_are_known and not a.inferred and not b.inferred):
        return by_meaning

    by_index = Matching(a, b, IndexMap(ints([0]), ints([0]), ints([shorter])))
    # Where samples and padding start at the same indexes, only the names of their tokens can differ.
    a_edges, b_edges = (edges[edges <= shorter] for edges in (a.sample_runs[0], b.sample_runs[0]))
    if np.array_equal(a_edges, b_edges):
        return by_index

    best = max(by_meaning, _match_by_meaning(a, b, use_roles=False), key=lambda matching: matching.count)
    if best.count == shorter or (a.length != b.length and 2 * best.count >= shorter):
        return best
    return by_index


def _match_by_meaning(a: Layout, b: Layout, *, use_roles: bool) -> Matching:
    """Give every token an address that stands for its item, frame, row and column, and pair equal addresses.

    Without `use_roles`, roles such as prompt and answer are ignored, and all of a sample's text is one item.
    """
    a_items, b_items, item_count = _number_items(a, b, use_roles)
    a_sizes, b_sizes = _item_sizes(a, a_items, item_count), _item_sizes(b, b_items, item_count)

    # Each item has a range of addresses, laid out as a grid that is large enough for the item of either side.
    frames, height, width = np.maximum(a_sizes, b_sizes)
    address_grids = (offsets(frames * height * width), height, width)
    in_both = (a_sizes[0] > 0) & (b_sizes[0] > 0)
    grids_differ = in_both & (a_sizes[1:] != b_sizes[1:]).any(axis=0)
    a_address, a_start, a_length = _addressed_runs(a, a_items, a_sizes, grids_differ, address_grids)
    b_address, b_start, b_length = _addressed_runs(b, b_items, b_sizes, grids_differ, address_grids)

    a_stop, b_stop = a_address + a_length, b_address + b_length
    a_run, b_run = overlapping_runs(a_address, a_stop, b_address, b_stop)
    first = np.maximum(a_address[a_run], b_address[b_run])
    length = np.minimum(a_stop[a_run], b_stop[b_run]) - first
    start_in_a = a_start[a_run] + first - a_address[a_run]
    start_in_b = b_start[b_run] + first - b_address[b_run]
    return Matching(a, b, IndexMap.merged(start_in_a, start_in_b, length))


def _number_items(a: Layout, b: Layout, use_roles: bool) -> tuple[Ints, Ints, int]:
    """Number the items of both layouts alike. Returns the item of each segment of A, those of B, and their count."""
    roles = {kind.role for kind in a.kinds + b.kinds}
    role_codes = {role: code if use_roles else 0 for code, role in enumerate(roles)}
    a_columns, b_columns = (_item_identity(layout, role_codes, use_roles) for layout in (a, b))
    # The columns become the digits of one integer, which is quicker to sort than rows are.
    key = ints(np.zeros(len(a.segments) + len(b.segments)))
    for a_column, b_column in zip(a_columns, b_columns, strict=True):
        digit = np.concatenate([a_column, b_column])
        key = key * (int(digit.max()) + 1) + digit
    distinct_keys, items = np.unique(key, return_inverse=True)
    return items[: len(a.segments)], items[len(a.segments) :], len(distinct_keys)


def _item_identity(layout: Layout, role_codes: dict[str, int], use_roles: bool) -> tuple[Ints, ...]:
    """Return what identifies each segment's item: its sample, modality, role and number. None of them is negative."""
    segments = layout.segments
    is_merged_text = np.isin(segments.modality, (Modality.TEXT, Modality.TOKENS)) & (not use_roles)
    modality = np.where(is_merged_text, Modality.TEXT, segments.modality)
    role = ints([role_codes[kind.role] for kind in layout.kinds])[segments.kind]
    return segments.sample + 1, modality, role, np.where(is_merged_text, 0, segments.item)


def _item_sizes(layout: Layout, item: Ints, item_count: int) -> Ints:
    """Return each item's frames, height and width as [3, item_count]. An item that this layout lacks has 0 frames."""
    segments = layout.segments
    sizes = np.ones((3, item_count), dtype=np.int64)
    sizes[1, item], sizes[2, item] = segments.height, segments.width
    tokens = ints(np.bincount(item, segments.length, item_count))
    sizes[0] = -(-tokens // (sizes[1] * sizes[2]))  # rounded up
    return sizes


def _addressed_runs(
    layout: Layout, item: Ints, sizes: Ints, grids_differ: Bools, address_grids: tuple[Ints, Ints, Ints]
) -> tuple[Ints, Ints, Ints]:
    """Cut a layout into runs of consecutive addresses. Returns their first addresses (sorted), tokens and lengths.

    A segment is normally one run. Where an item's grid differs between the layouts, its addresses jump at the end of
    every line of the grid, so each line is a run.
    """
    order = np.argsort(item, kind="stable")
    item, start, length = item[order], layout.segments.start[order], layout.segments.length[order]
    tokens_before = offsets(length)[:-1]
    offset = tokens_before - tokens_before[np.searchsorted(item, item)]  # of the segment within its item
    width = sizes[2, item]
    line_count = (offset + length - 1) // width - offset // width + 1
    segment, line_in_segment = expand_runs(np.where(grids_differ[item], line_count, 1))

    # From here on, the arrays have one entry for each run.
    item, start, length, offset, width = (column[segment] for column in (item, start, length, offset, width))
    line = offset // width + line_in_segment
    first = np.maximum(offset, line * width)
    stop = np.where(grids_differ[item], np.minimum(offset + length, (line + 1) * width), offset + length)
    frame, row = np.divmod(line, sizes[1, item])
    column = first - line * width
    item_address, grid_height, grid_width = address_grids
    address = item_address[item] + (frame * grid_height[item] + row) * grid_width[item] + column
    return address, start + first - offset, stop - first
