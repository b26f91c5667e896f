"""A layout token by token, as flat arrays with the rows end to end. The rules read this, whatever the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import IGNORE, UNFRAMED, Ids, Kind, Loss, Modality, Mode
from seqviz.core.layout.table import NO_ID, Layout, Slices, as_array
from seqviz.core.run_lengths import (
    Bools,
    Floats,
    Ints,
    expand_runs,
    find_run,
    ints,
    offsets,
    run_starts,
    runs_to_flags,
    true_runs,
)


@dataclass(frozen=True, eq=False)
class Media:
    """The tokens of one modality, with the grids that they are said to fill in order."""

    kind: Kind
    indexes: Ints
    shapes: Ints | None = None  # [items, 3], in tokens
    key: str = ""  # of the shapes

    @cached_property
    def sizes(self) -> Ints:
        """Of the items: by their shapes if those fit, else each unbroken run is one."""
        return self.shapes.prod(axis=1) if self.shapes is not None and self.fits else self.run_lens

    @cached_property
    def run_lens(self) -> Ints:
        return np.diff(run_starts(self.indexes - np.arange(len(self.indexes))), append=len(self.indexes))

    @cached_property
    def fits(self) -> bool:
        return self.shapes is not None and self.shapes.prod(axis=1, dtype=float).sum() == len(self.indexes)

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """Each token's item, and its row-major place in it."""
        return expand_runs(self.sizes)

    @cached_property
    def firsts(self) -> Ints:
        """For each token, the first token of its item."""
        return self.indexes[offsets(self.sizes)[self.places[0]]]


@dataclass(frozen=True, eq=False)
class PositionIds:
    values: NDArray[Any]  # [1 or 3, N]
    text: NDArray[Any] | None  # [N]: the plain count from which boundaries are read
    dtype: str


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenView:
    row_edges: Ints
    boundaries: Boundaries  # a start for every row, document and sample
    padding: Bools
    ids: Ints | None = None  # NO_ID for patches, and for text of which only the length is known
    positions: PositionIds | None = None
    targets: Ints | None = None  # what each token is trained to predict, after any shift and loss mask
    weights: Floats | None = None
    denoised: Bools | None = None
    media: tuple[Media, ...] = ()
    named: tuple[tuple[Kind, Ints], ...] = ()  # tokens with a name of their own, such as EOS
    splits: tuple[Ints, Ints] | None = None  # lengths and modes; None for plain causal text

    @property
    def length(self) -> int:
        return self.boundaries.length

    @property
    def document(self) -> Ints:
        """Each token's sample. Padding counts with the sample that it lies in."""
        return self.boundaries.sample_of_token

    @cached_property
    def _real_spans(self) -> tuple[Ints, Ints]:
        return self.boundaries.without_padding(*true_runs(~self.padding))

    @property
    def starts(self) -> Ints:
        """Each sample's first token that is not padding. Samples of padding alone are left out."""
        return self._real_spans[0]

    @property
    def stops(self) -> Ints:
        """For each of `starts`, one past the sample's last token that is not padding."""
        return self._real_spans[1]

    @cached_property
    def later_starts(self) -> Ints:
        """The starts that follow another document in their row."""
        return np.delete(self.starts, run_starts(self.row_of(self.starts)))

    @cached_property
    def continues(self) -> Bools:
        """Whether a token and the one before it are both real, and of one document."""
        return ~self.boundaries.flags & ~self.padding & ~np.roll(self.padding, 1)

    @cached_property
    def loss_mask(self) -> Bools:
        return np.zeros(self.length, dtype=bool) if self.targets is None else self.targets != IGNORE

    @cached_property
    def has_next_token_labels(self) -> bool:
        """Whether at least half of the labels are the id of the next token in their sample.

        Masked-language, class and decoder labels are not. Only labels with a weight, before a token whose id is known,
        are counted. If there are none, nothing speaks against next-token labels, and the answer is true.
        """
        if self.targets is None or self.ids is None:
            return True
        has_loss = self.loss_mask if self.weights is None else self.loss_mask & (self.weights != 0)
        counted = np.roll(has_loss, 1) & self.continues & (self.ids != NO_ID)
        matching = counted & (np.roll(self.targets, 1) == self.ids)
        return bool(2 * matching.sum() >= counted.sum())

    @cached_property
    def is_text(self) -> Bools:
        text = ~self.padding
        for medium in self.media:
            text[medium.indexes] = False
        return text

    @cached_property
    def trailing_padding(self) -> Bools:
        """What may be padding though no fact says so: a run of one id, with no loss, that ends a row."""
        if self.ids is None:
            return np.zeros(self.length, dtype=bool)
        starts, ends = self.row_edges[:-1], self.row_edges[1:]
        live = (self.ids != np.repeat(self.ids[ends - 1], ends - starts)) | self.loss_mask
        last_live = np.maximum.reduceat(np.where(live, np.arange(self.length), -1), starts)
        return runs_to_flags(np.maximum(last_live + 1, starts), ends, self.length)

    def row_of(self, tokens: Ints) -> Ints:
        return find_run(self.row_edges[:-1], tokens)

    def in_rows(self, rows: Bools) -> Bools:
        return np.repeat(rows, np.diff(self.row_edges))

    def rows_with(self, tokens: Bools) -> Bools:
        return np.logical_or.reduceat(tokens, self.row_edges[:-1])


def token_view(layout: Layout, *, splits: bool = False, positions: bool = True) -> TokenView:
    """`splits` keeps them even where all are causal. Without `positions`, those of the layout are only a guess."""
    table = layout.segments

    def spread_out(column: NDArray[Any]) -> Any:
        return np.repeat(column, table.length)

    # Samples that share a document, as concatenated ones do, are boundaries that the model is not told of.
    sample_starts = layout.samples.starts
    joined = np.delete(sample_starts, run_starts(layout.documents.sample_at(sample_starts)))
    ids = _per_token(layout, layout.ids, NO_ID)
    if layout.labels is None:
        scored = spread_out(table.loss == Loss.CROSS_ENTROPY)
        targets: Ints | None = np.where(scored, NO_ID if ids is None else np.roll(ids, -1), IGNORE)
    else:
        targets = _per_token(layout, layout.labels, IGNORE)
    if ids is not None and (made_up := made_up_id_flags(layout)).any():
        ids = np.where(made_up, NO_ID, ids)
    has_modes = splits or (not layout.inferred and np.isin(layout.splits.mode, (Mode.FULL, Mode.NOISE)).any())
    return TokenView(
        row_edges=layout.row_offsets,
        boundaries=layout.documents.with_starts(joined),
        padding=spread_out(table.modality == Modality.PADDING),
        ids=None if ids is None or (ids == NO_ID).all() else ids,
        positions=_positions(layout) if positions else None,
        targets=targets,
        weights=spread_out(table.weight) if (table.weight != 1).any() else None,
        denoised=spread_out(table.loss == Loss.MSE) if (table.loss == Loss.MSE).any() else None,
        media=tuple(_media(layout, modality) for modality in layout.modality_counts if modality not in UNFRAMED),
        named=tuple(
            (kind, _tokens_of(layout, np.flatnonzero(table.kind == code)))
            for code, kind in enumerate(layout.kinds)
            if kind.role and kind.modality not in UNFRAMED
        ),
        splits=(layout.splits.length, layout.splits.mode) if has_modes else None,
    )


def made_up_id_flags(layout: Layout) -> Bools:
    """The tokens of texts that a config gives only the length of."""
    if isinstance(layout.ids, Slices):
        return np.zeros(layout.length, dtype=bool)
    made_up = np.array([isinstance(ids, range) for ids in layout.ids], dtype=bool)
    return np.repeat(made_up[layout.segments.content], layout.segments.length)


def _per_token(layout: Layout, contents: Sequence[Ids | None], missing: int) -> Ints | None:
    """Repeats share their content, so each is read once."""
    if isinstance(contents, Slices):
        return contents.values
    table = layout.segments
    used, which = np.unique(table.content, return_inverse=True)
    arrays = [ints([]) if (own := contents[each]) is None else as_array(own) for each in used.tolist()]
    sizes = ints([len(each) for each in arrays])
    if not sizes.any():
        return None
    segment, place = expand_runs(table.length)
    source = np.where(place < sizes[which][segment], offsets(sizes)[which][segment] + place, -1)
    return ints(np.concatenate([*arrays, [missing]]))[source]


def _positions(layout: Layout) -> PositionIds:
    values = layout.given_positions
    if values is None:
        values = layout.positions(layout.tokens(np.arange(layout.length)))
    return PositionIds(
        values, values[0] if len(values) == 1 else layout.text_positions, layout.position_dtype or str(values.dtype)
    )


def _tokens_of(layout: Layout, segments: Ints) -> Ints:
    which, place = expand_runs(layout.segments.length[segments])
    return layout.segments.start[segments][which] + place


def _media(layout: Layout, modality: Modality) -> Media:
    table = layout.segments
    own = np.flatnonzero(table.modality == modality)
    own = own[np.lexsort((table.item[own], table.sample[own]))]
    first = run_starts(table.sample[own], table.item[own])
    height, width = table.height[own[first]], table.width[own[first]]
    shapes = np.stack([np.add.reduceat(table.length[own], first) // (height * width), height, width], axis=1)
    kind = layout.kinds[table.kind[own[0]]]
    return Media(kind, _tokens_of(layout, own), shapes if kind.shape_known else None)
