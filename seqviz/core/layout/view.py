"""A batch as flat arrays with one value for each token, and with its rows laid end to end.

The rules read this view, so they work alike on a packed config, a dump and a recorded step.
"""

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
    rolled,
    run_starts,
    runs_to_flags,
    true_runs,
)


@dataclass(frozen=True, eq=False)
class Media:
    """The tokens of one modality, such as all image tokens, and the grids of the items that they should fill."""

    kind: Kind
    indexes: Ints  # of the tokens, item after item
    shapes: Ints | None = None  # [items, 3]: frames, height and width, in tokens
    key: str = ""  # the tensor that the shapes came from, such as `image_grid_thw`

    @cached_property
    def sizes(self) -> Ints:
        """The number of tokens in each item. If the shapes do not fit, each unbroken run of tokens is one item."""
        return self.shapes.prod(axis=1) if self.shapes is not None and self.fits else self.run_lens

    @cached_property
    def run_lens(self) -> Ints:
        return np.diff(run_starts(self.indexes - np.arange(len(self.indexes))), append=len(self.indexes))

    @cached_property
    def fits(self) -> bool:
        """Whether the shapes account for exactly these tokens."""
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
    values: NDArray[Any]  # [axes, N]
    text: NDArray[Any] | None  # [N]: the plain count from which boundaries are read
    dtype: str


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenView:
    """A batch of N tokens. A field is None where the source does not say."""

    row_edges: Ints  # [rows + 1]
    boundaries: Boundaries  # a start for every row, document and sample
    padding: Bools
    ids: Ints | None = None  # NO_ID for patches, and for text of which only the length is known
    positions: PositionIds | None = None
    targets: Ints | None = None  # what each token is trained to predict, after any shift and loss mask
    weights: Floats | None = None  # of each token's loss
    denoised: Bools | None = None  # the tokens that have a diffusion loss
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
        """The `starts` of the samples that are not the first in their row."""
        return np.delete(self.starts, run_starts(self.row_of(self.starts)))

    @cached_property
    def continues(self) -> Bools:
        """Whether each token and the one before it belong to the same sample, and neither is padding."""
        return ~self.boundaries.flags & ~self.padding & ~rolled(self.padding, 1)

    @cached_property
    def loss_mask(self) -> Bools:
        return np.zeros(self.length, dtype=bool) if self.targets is None else self.targets != IGNORE

    @cached_property
    def is_text(self) -> Bools:
        text = ~self.padding
        for medium in self.media:
            text[medium.indexes] = False
        return text

    @cached_property
    def trailing_padding(self) -> Bools:
        """Flags what looks like padding, even if nothing declares it: a run of one id without loss that ends a row."""
        if self.ids is None:
            return np.zeros(self.length, dtype=bool)
        starts, ends = self.row_edges[:-1], self.row_edges[1:]
        is_content = (self.ids != np.repeat(self.ids[ends - 1], ends - starts)) | self.loss_mask
        last_content = np.maximum.reduceat(np.where(is_content, np.arange(self.length), -1), starts)
        return runs_to_flags(np.maximum(last_content + 1, starts), ends, self.length)

    def row_of(self, tokens: Ints) -> Ints:
        return find_run(self.row_edges[:-1], tokens)

    def in_rows(self, rows: Bools) -> Bools:
        """Turn a flag for each row into a flag for each token."""
        return np.repeat(rows, np.diff(self.row_edges))

    def rows_with(self, tokens: Bools) -> Bools:
        """Turn a flag for each token into a flag for each row, which is true if any of its tokens is flagged."""
        return np.logical_or.reduceat(tokens, self.row_edges[:-1])


def token_view(layout: Layout, *, splits: bool = False, positions: bool = True) -> TokenView:
    """Expand a layout to one value for each token.

    Args:
        layout: The layout to expand.
        splits: Whether to keep the splits even if all of them are causal.
        positions: Whether to include the position ids. Pass false if the layout's are only a guess.
    """
    table = layout.segments

    def for_each_token(column: NDArray[Any]) -> Any:
        return np.repeat(column, table.length)

    # Samples that share a document, as concatenated ones do, are boundaries that the model is not told of.
    sample_starts = layout.samples.starts
    starts_inside_documents = np.delete(sample_starts, run_starts(layout.documents.sample_at(sample_starts)))

    ids = _per_token(layout, layout.ids, NO_ID)
    if layout.labels is None:
        loss_mask = for_each_token(table.loss == Loss.CROSS_ENTROPY)
        targets: Ints | None = np.where(loss_mask, NO_ID if ids is None else rolled(ids, -1), IGNORE)
    else:
        targets = _per_token(layout, layout.labels, IGNORE)
    if ids is not None:
        made_up = made_up_id_flags(layout)
        if made_up.any():
            ids = np.where(made_up, NO_ID, ids)

    has_modes = splits or (not layout.inferred and np.isin(layout.splits.mode, (Mode.FULL, Mode.NOISE)).any())
    return TokenView(
        row_edges=layout.row_offsets,
        boundaries=layout.documents.with_starts(starts_inside_documents),
        padding=for_each_token(table.modality == Modality.PADDING),
        ids=None if ids is None or (ids == NO_ID).all() else ids,
        positions=_positions(layout) if positions else None,
        targets=targets,
        weights=for_each_token(table.weight) if (table.weight != 1).any() else None,
        denoised=for_each_token(table.loss == Loss.MSE) if (table.loss == Loss.MSE).any() else None,
        media=tuple(_media(layout, modality) for modality in layout.modality_counts if modality not in UNFRAMED),
        named=tuple(
            (kind, _tokens_of(layout, np.flatnonzero(table.kind == code)))
            for code, kind in enumerate(layout.kinds)
            if kind.role and kind.modality not in UNFRAMED
        ),
        splits=(layout.splits.length, layout.splits.mode) if has_modes else None,
    )


def made_up_id_flags(layout: Layout) -> Bools:
    """Flag the tokens whose ids are placeholders, because the config gives only the length of their text."""
    if isinstance(layout.ids, Slices):
        return np.zeros(layout.length, dtype=bool)
    made_up = np.array([isinstance(ids, range) for ids in layout.ids], dtype=bool)
    return np.repeat(made_up[layout.segments.content], layout.segments.length)


def _per_token(layout: Layout, contents: Sequence[Ids | None], missing: int) -> Ints | None:
    """Expand `layout.ids` or `layout.labels`. A token with no value gets `missing`. Returns None if none has one."""
    if isinstance(contents, Slices):
        return contents.values
    table = layout.segments
    # Repeated samples share their content, so each distinct one is read once.
    used, which = np.unique(table.content, return_inverse=True)
    distinct = [contents[content] for content in used.tolist()]
    arrays = [ints([]) if values is None else as_array(values) for values in distinct]
    sizes = ints([len(array) for array in arrays])
    if not sizes.any():
        return None
    segment, place = expand_runs(table.length)
    # The index -1 picks `missing`, which is appended last.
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
    segments = np.flatnonzero(table.modality == modality)
    segments = segments[np.lexsort((table.item[segments], table.sample[segments]))]
    item_starts = run_starts(table.sample[segments], table.item[segments])
    height, width = table.height[segments[item_starts]], table.width[segments[item_starts]]
    shapes = np.stack([np.add.reduceat(table.length[segments], item_starts) // (height * width), height, width], axis=1)
    kind = layout.kinds[table.kind[segments[0]]]
    return Media(kind, _tokens_of(layout, segments), shapes if kind.shape_known else None)
