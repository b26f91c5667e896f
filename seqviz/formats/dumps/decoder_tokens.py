"""Showing the decoder of an encoder-decoder batch, whose tokens are in its `labels` and not in its `input_ids`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout import Document, Kind, Loss, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.parts import IGNORE, PADDING
from seqviz.core.run_lengths import Ints, run_starts, true_runs
from seqviz.formats.dumps.keys import DumpInputs

_ENCODER = Kind(Modality.TEXT, "encoder", "token")
_DECODER = Kind(Modality.TEXT, "decoder", "token")
_START = Kind(Modality.TEXT, "decoder start")
_UNLABELLED = Kind(Modality.TEXT, "decoder input without a label", "token")


def with_decoder_tokens(batch: Batch) -> Batch:
    """Put the decoder's tokens after the encoder's in each row, for a transcript. Any other batch is returned as it is.

    The encoder's tokens keep their places in their rows, so findings still point at them.
    """
    labels = _decoder_labels(batch)
    if labels is None or batch.view.ids is None:
        return batch
    view, documents = batch.view, []
    for row, (start, stop) in enumerate(pairwise(view.row_edges)):
        ids, padding = batch.view.ids[start:stop], view.padding[start:stop]
        edges = [*run_starts(padding).tolist(), len(ids)]
        encoder = [
            Segment(PADDING if padding[first] else _ENCODER, last - first, first=first, ids=ids[first:last])
            for first, last in pairwise(edges)
        ]
        documents.append(Document([Split(Mode.FULL, encoder), Split(Mode.CAUSAL, _decoder_segments(labels[row]))]))
    row_lens = [
        sum(segment.length for split in document.splits for segment in split.segments) for document in documents
    ]
    layout = build_layout(documents, row_lens=row_lens, next_token_labels=True)
    return replace(batch, layout=layout, layers=(), traits=replace(batch.traits, streams=True))


def _decoder_labels(batch: Batch) -> Ints | None:
    """[rows, decoder tokens], if the batch has labels that are a decoder's."""
    inputs = batch.part(DumpInputs)
    if inputs is None or batch.traits.streams or batch.layout.loss_count or "labels" not in inputs.dump.fields:
        return None
    field, row_lens = inputs.dump.fields["labels"], batch.layout.row_lens
    if (
        field.lens is not None
        or len(field.shape) != 2
        or field.shape[0] != len(row_lens)
        or field.values.dtype.kind != "i"
    ):
        return None
    # Without a config, a length of their own tells them from the text's labels. One value for each row is a class.
    is_stated = batch.model_config.is_encoder_decoder or "decoder_input_ids" in inputs.dump.fields
    is_implied = batch.model_config.is_encoder_decoder is None and field.shape[1] not in (1, row_lens[0])
    return np.asarray(field.values, dtype=np.int64) if is_stated or is_implied else None


def _decoder_segments(labels: Ints) -> list[Segment]:
    """The start token, and then each label as the token that the one before it predicts."""

    def loss(is_predicting: bool) -> Loss:
        return Loss.CROSS_ENTROPY if is_predicting else Loss.NONE

    has_label = labels != IGNORE
    segments = [Segment(_START, 1, item=1, loss=loss(bool(has_label[0])))]
    placed = 0
    for start, stop in zip(*(edges.tolist() for edges in true_runs(has_label)), strict=True):
        for kind, first, last, is_predicting in (
            (_UNLABELLED, placed, max(start - 1, placed), False),
            (_UNLABELLED, max(start - 1, placed), start, True),
            (_DECODER, start, stop - 1, True),
            (_DECODER, stop - 1, stop, False),
        ):
            ids = labels[first:last] if kind is _DECODER else None
            segments.append(Segment(kind, last - first, Placement(), 1, first + 1, loss=loss(is_predicting), ids=ids))
        placed = stop
    return segments
