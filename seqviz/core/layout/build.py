"""Building a `Layout` from the documents that a packer describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.layout.parts import Document, Kind, Modality, Mode, Placement, Segment
from seqviz.core.layout.table import NO_SAMPLE, Layout, Segments, Splits
from seqviz.core.run_lengths import Ints, expand_runs, ints, offsets

_SMALLER = "Use fewer or smaller samples, or a lower `repeat`."


def build_layout(
    documents: Sequence[Document],
    *,
    position_rows: int = 1,
    float_positions: bool = False,
    positions: NDArray[Any] | None = None,
    row_lens: Sequence[int] | None = None,
    next_token_labels: bool = False,
) -> Layout:
    """Lay documents end to end. A document that holds only padding splits is not numbered as a sample.

    Args:
        documents: The documents in order.
        position_rows: 1 for plain position ids, or 3 for time, height and width.
        float_positions: Whether the position ids are float32 and not int64.
        positions: Position ids [1 or 3, N] to use in place of the segments' placement rules.
        row_lens: The length of each row of a padded batch. By default, the batch is one row.
        next_token_labels: If true, a token with cross-entropy loss predicts the id after it, and segments need no
            labels.

    Raises:
        SeqvizError: If there are too many samples, tokens or segments.
    """
    splits = [split for document in documents for split in document.splits]
    segments = [segment for split in splits for segment in split.segments]
    require_within_limits(*_sizes(documents))

    # Repeated documents are expanded with indexes, and never as Python objects. Each `source…` array says which of the
    # packer's documents, splits or segments an expanded one copies. `document` and `split` give its expanded parent.
    repeats = ints([document.repeat for document in documents])
    source_document = np.repeat(np.arange(len(documents)), repeats)
    document, source_split = _children([len(original.splits) for original in documents], source_document)
    split, source = _children([len(original.segments) for original in splits], source_split)

    fields = _columns(Segment._fields, segments)
    length = ints(fields["length"])[source]
    filled = length > 0
    split, source, length = split[filled], source[filled], length[filled]

    codes: dict[Kind, int] = {}
    kind = ints([codes.setdefault(segment_kind, len(codes)) for segment_kind in fields["kind"]])[source]
    modality = ints([distinct_kind.modality for distinct_kind in codes])[kind]

    mode = ints([original.mode for original in splits])[source_split]
    is_sample = np.bincount(document, mode != Mode.PADDING, len(source_document)) > 0
    sample = (np.cumsum(is_sample) - 1)[document[split]]
    sample[modality == Modality.PADDING] = NO_SAMPLE

    fields |= _columns(Placement._fields, fields["placement"])
    copied: dict[str, Any] = {
        name: np.array(fields[name], dtype=dtype)[source]
        for dtype, names in (
            (np.int64, ("item", "first", "height", "width", "loss", "offset", "step", "corner")),
            (np.float64, ("timestep", "weight", "clock", "rate", "base_rate")),
            (np.bool_, ("diagonal",)),
        )
        for name in names
    }
    split_lens = ints(np.bincount(split, length, len(source_split)))
    document_lens = ints(np.bincount(document, split_lens, len(source_document)))
    names = np.array([original.name for original in splits], dtype=object)[source_split]
    return Layout(
        segments=Segments(offsets(length)[:-1], length, sample, split, kind, modality, content=source, **copied),
        splits=Splits(offsets(split_lens)[:-1], split_lens, mode, document, names),
        document_lens=document_lens,
        row_lens=ints([length.sum()] if row_lens is None else row_lens),
        kinds=tuple(codes),
        ids=fields["ids"],
        labels=None if next_token_labels else fields["labels"],
        position_rows=position_rows if positions is None else len(positions),
        float_positions=float_positions if positions is None else positions.dtype.kind == "f",
        given_positions=positions,
    )


def _sizes(documents: Sequence[Document]) -> tuple[int, int, int]:
    """Count the samples, tokens and segments in Python integers, so that a huge batch is refused before it is built."""
    samples = segments = tokens = 0
    for document in documents:
        samples += document.repeat
        for split in document.splits:
            segments += document.repeat * max(1, len(split.segments))
            tokens += document.repeat * sum([segment.length for segment in split.segments])
    return samples, tokens, segments


def require_within_limits(samples: int, tokens: int, segments: int) -> None:
    limits.require_within(samples, limits.SAMPLES, "samples", _SMALLER)
    limits.require_within(tokens, limits.TOKENS, "tokens", _SMALLER)
    limits.require_within(segments, limits.SEGMENTS, "segments (runs of like tokens)", _SMALLER)


def _children(counts: list[int], parents: Ints) -> tuple[Ints, Ints]:
    """Expand the children of repeated parents.

    `counts` has the number of children of each original parent, and `parents` says which original each copy repeats.
    Returns, for every child of a copy, the index of that copy and the index of the original child.
    """
    parent, place = expand_runs(ints(counts)[parents])
    return parent, offsets(counts)[parents][parent] + place


def _columns(names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
    """Transpose named tuples into a column for each field."""
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return dict(zip(names, columns, strict=True))
