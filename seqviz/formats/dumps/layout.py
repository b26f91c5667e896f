"""Building the shared `Layout` from a dump's columns, with no Python loop over tokens or segments."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqviz.core import limits
from seqviz.core.layout import Kind, Layout, Loss, Modality, Mode
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import PADDING
from seqviz.core.layout.table import NO_SAMPLE, Segments, Slices, Splits
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, expand_runs, find_run, ints, offsets, run_starts
from seqviz.formats.dumps.columns import IMAGE, VIDEO, DumpColumns
from seqviz.formats.dumps.fields import Array

TEXT = Kind(Modality.TEXT, "text", "token")
TOKENS = Kind(Modality.TOKENS, "tokens", "token")


def split_table(columns: DumpColumns, boundaries: Boundaries) -> tuple[Ints, Ints]:
    """Return the length and attention mode of each split, after cutting the splits at `boundaries`.

    A dump without splits gets one for each run of text or padding in a sample. Empty splits are kept.
    """
    if columns.splits is None:
        start = boundaries.with_starts(run_starts(columns.padding)).starts
        text_mode = Mode.CAUSAL if columns.causal else Mode.FULL
        return np.diff(start, append=columns.length), np.where(columns.padding[start], Mode.PADDING, text_mode)
    lens, modes = columns.splits
    start = offsets(lens)[:-1]
    cuts = np.setdiff1d(boundaries.starts, start)
    split = find_run(start, cuts)
    start = ints(np.insert(start, split + 1, cuts))
    return np.diff(start, append=columns.length), np.insert(modes, split + 1, modes[split])


def layout_of(columns: DumpColumns) -> Layout:
    """Build the layout. A new segment starts wherever the split, kind, item, loss, weight or timestep changes."""
    split_lens, modes = split_table(columns, columns.boundaries)
    split_start = offsets(split_lens)[:-1]
    kinds, kind, item, sides = _items(columns)
    loss = columns.loss_mask.astype(np.int8)
    if columns.denoised is not None:
        loss[columns.denoised] = Loss.MSE
    floats = [column for column in (columns.weights, columns.timesteps) if column is not None]
    start = run_starts(kind, item, loss, *(np.nan_to_num(column, nan=np.inf) for column in floats))
    start = np.union1d(start, split_start[split_lens > 0])
    limits.require_within(len(start), limits.SEGMENTS, "segments (runs of like tokens)", "Save fewer rows.")
    limits.require_within(len(columns.starts), limits.SAMPLES, "samples", "Save fewer rows.")

    edges = np.append(start, columns.length)
    length, kind, item = np.diff(edges), ints(kind[start]), ints(item[start])
    modality = _modalities(kinds)[kind]
    sample = np.where(modality == Modality.PADDING, NO_SAMPLE, find_run(columns.starts, start))
    number, first = _numbered(sample, modality, item, kind, length)
    zeros, ones = np.zeros(len(start), dtype=np.int64), np.ones(len(start))
    segments = Segments(
        *(start, length, sample, find_run(split_start, start), kind, modality, number, first),
        height=sides[item, 0],
        width=sides[item, 1],
        loss=ints(loss[start]),
        timestep=ones * np.nan if columns.timesteps is None else columns.timesteps[start],
        weight=ones if columns.weights is None else columns.weights[start],
        content=np.arange(len(start)),
        clock=ones * 0,
        offset=zeros,
        step=zeros + 1,
        rate=ones * 0,
        base_rate=ones * 0,
        corner=zeros,
        diagonal=zeros == 0,
    )
    # An empty split belongs to the sample before it, as in Cosmos.
    document = columns.document[np.maximum(split_start - (split_lens == 0), 0)]
    # Without positions, a model counts along the row.
    given = columns.positions
    positions = given.values if given else expand_runs(np.diff(columns.row_edges))[1][None]
    return Layout(
        segments=segments,
        splits=Splits(split_start, split_lens, ints(modes), document, np.full(len(modes), "", dtype=object)),
        document_lens=columns.boundaries.lengths,
        row_lens=np.diff(columns.row_edges),
        kinds=kinds,
        ids=Slices(columns.ids, edges),
        labels=Slices(columns.targets, edges),
        position_rows=len(positions),
        float_positions=positions.dtype.kind == "f",
        given_positions=positions,
        text_positions=given.text if given and len(positions) == 3 else None,
        position_dtype=given.dtype if given else "",
        inferred=True,
    )


def has_grids(columns: DumpColumns, medium: Media) -> bool:
    """Whether the images or videos have known shapes, hold no padding, and each lie within one sample."""
    inside = columns.document[medium.indexes] == columns.document[medium.firsts]
    return medium.fits and bool(medium.sizes.all() and inside.all()) and not columns.padding[medium.indexes].any()


def _modalities(kinds: Sequence[Kind]) -> Ints:
    return ints([kind.modality for kind in kinds])


def _items(columns: DumpColumns) -> tuple[tuple[Kind, ...], Array, Array, Ints]:
    """Say what each token is. An item is one image, video or other piece of media; item 0 is text and padding.

    Returns:
        The distinct kinds, each token's index into them [N], each token's item [N], and each item's height and
        width [items, 2].
    """
    kinds = [TEXT if columns.ids is not None or columns.media else TOKENS, PADDING]
    kind, item = np.zeros(columns.length, dtype=np.int32), np.zeros(columns.length, dtype=np.int32)
    sides = [np.ones((1, 2), dtype=np.int64)]

    def set_kind(new_kind: Kind, tokens: Ints) -> None:
        if len(tokens):
            kinds.extend({new_kind} - set(kinds))
            kind[tokens] = kinds.index(new_kind)

    for medium in columns.media:
        overlaps = (
            item[medium.indexes].any()
            or sum(np.isin(other.indexes, medium.indexes).any() for other in columns.media) > 1
        )
        if medium.shapes is None or overlaps or not has_grids(columns, medium):
            medium = replace(
                medium, kind=medium.kind._replace(grid=False, unit="token", shape_known=False), shapes=None
            )
        shapes = np.ones((len(medium.sizes), 3), dtype=np.int64) if medium.shapes is None else medium.shapes
        item[medium.indexes] = medium.places[0] + sum(map(len, sides))
        sides.append(shapes[:, 1:])
        is_video = (shapes[:, 0] > 1)[medium.places[0]] & (medium.kind == IMAGE)
        set_kind(medium.kind, medium.indexes[~is_video])
        set_kind(VIDEO, medium.indexes[is_video])
    for new_kind, tokens in columns.named:
        # A name applies only to the tokens that already have its modality.
        set_kind(new_kind, tokens[_modalities(kinds)[kind[tokens]] == new_kind.modality])
    kind[columns.padding], item[columns.padding] = 1, 0
    return tuple(kinds), kind, item, np.concatenate(sides)


def _numbered(sample: Ints, modality: Ints, item: Ints, kind: Ints, length: Ints) -> tuple[Ints, Ints]:
    """For each segment, find its item's number within the sample and modality, and its first token's index in it."""
    order = np.lexsort((kind, item, modality, sample))
    sample, modality, item, kind, length = (column[order] for column in (sample, modality, item, kind, length))

    def groups_by(*columns: Ints) -> tuple[Ints, Ints]:
        """Return each sorted segment's group, and the first segment of that group."""
        group_starts = run_starts(*columns)
        group = find_run(group_starts, np.arange(len(order)))
        return group, group_starts[group]

    item_in_batch, _ = groups_by(sample, modality, item)
    _, first_of_modality = groups_by(sample, modality)
    _, first_of_item = groups_by(sample, modality, item, kind)
    tokens_before = offsets(length)[:-1]
    number, first = np.empty_like(order), np.empty_like(order)
    number[order] = item_in_batch - item_in_batch[first_of_modality]
    first[order] = np.where(sample == NO_SAMPLE, 0, tokens_before - tokens_before[first_of_item])
    return number, first
