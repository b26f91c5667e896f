"""Turns the plan of an audio batch into a `Batch`, which masks, figures and checks work on.

The layout is the collated text. A placeholder is one token in it, because only the model expands it into audio frames.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

import numpy as np
from torch import Tensor

from seqviz.core.batch import Batch
from seqviz.core.layout import (
    Document,
    Finding,
    Kind,
    Layout,
    Loss,
    Modality,
    Mode,
    Placement,
    Segment,
    Split,
    build_layout,
)
from seqviz.core.layout.parts import IGNORE, PADDING
from seqviz.core.run_lengths import run_starts
from seqviz.systems.audio.collation import Collation, PlannedRow
from seqviz.systems.audio.outputs import build_outputs
from seqviz.systems.audio.recording import Recording
from seqviz.systems.audio.samples import Waveform

TEXT = Kind(Modality.TEXT, "text", "token")
AUDIO_IN = Kind(Modality.SOUND, "audio in", "chunk")
AUDIO_OUT = Kind(Modality.SOUND, "audio out")

_NO_CLIP = -1
_MAX_FINDINGS = 5


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AudioBatch(Batch):
    """A collated audio batch. Its tensors are built from the plan when they are asked for."""

    system: str = "audio"
    plan: Collation
    # The sound files that a config's waveforms name, so that the figure can draw the real audio.
    recordings: Mapping[Waveform, Recording] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return build_outputs(self.plan, "cpu").to_dict()

    def tensors(self) -> dict[str, Tensor]:
        outputs = vars(build_outputs(self.plan, self.context.device))
        return {name: value for name, value in outputs.items() if isinstance(value, Tensor)}

    def side_outputs(self) -> dict[str, Tensor]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return {"seqviz_format": "1"}


def build_batch(plan: Collation, findings: Sequence[Finding] = (), **fields: Any) -> AudioBatch:
    """Lay out the plan. `fields` are further fields of `AudioBatch`, such as its name."""
    findings = (*findings[:_MAX_FINDINGS], *islice(_dropped_clip_findings(plan), _MAX_FINDINGS))
    # The loss on audio codes is not in the layout, so a row without text labels may still be trained on.
    has_audio_loss = np.repeat([any(clip.has_loss for clip in row.clips) for row in plan.rows], plan.repeats)
    return AudioBatch(layout=_layout(plan), other_loss=has_audio_loss, plan=plan, findings=findings, **fields)


def _layout(plan: Collation) -> Layout:
    documents = []
    for row in plan.rows:
        splits = [Split(Mode.CAUSAL, list(_segments(row)), row.entry.role or "text")]
        pad_count = plan.width - len(row.ids)
        if pad_count:
            pad_ids = np.broadcast_to(plan.options.pad_token_id, pad_count)
            padding = Split(Mode.PADDING, [Segment(PADDING, pad_count, Placement(step=0), ids=pad_ids)], "padding")
            splits = [padding, *splits] if plan.options.pad_left else [*splits, padding]
        documents.append(Document(splits, row.entry.repeat))
    return build_layout(documents, row_lens=[plan.width] * int(plan.repeats.sum()))


def _segments(row: PlannedRow) -> Iterator[Segment]:
    """Cut the row wherever a clip's placeholders or the loss start or stop. Positions do not count the padding."""
    clip_of_token = np.full(len(row.ids), _NO_CLIP)
    for clip_index, clip in enumerate(row.clips):
        clip_of_token[clip.slots] = clip_index
    # The model shifts the labels, so a label puts the loss on the token before it.
    targets = np.full(len(row.ids), IGNORE)
    if row.labels is not None:
        targets[:-1] = row.labels[1:]

    edges = [*run_starts(clip_of_token, targets >= 0).tolist(), len(row.ids)]
    # A clip, like the text, is one item that may be spread over several segments.
    tokens_so_far: dict[int, int] = {}
    for start, stop in pairwise(edges):
        clip_index = int(clip_of_token[start])
        if clip_index == _NO_CLIP:
            kind, item = TEXT, 0
        elif row.clips[clip_index].is_input:
            kind, item = AUDIO_IN, clip_index
        else:
            kind, item = AUDIO_OUT, clip_index
        index_in_item = tokens_so_far.get(clip_index, 0)
        tokens_so_far[clip_index] = index_in_item + stop - start
        yield Segment(
            kind,
            stop - start,
            Placement(start - index_in_item),
            item=item,
            first=index_in_item,
            loss=Loss.CROSS_ENTROPY if targets[start] >= 0 else Loss.NONE,
            ids=row.ids[start:stop],
            labels=targets[start:stop],
        )


def _dropped_clip_findings(plan: Collation) -> Iterator[Finding]:
    for row, batch_row in zip(plan.rows, plan.first_batch_rows.tolist(), strict=True):
        for clip_index, clip in enumerate(row.clips):
            if not len(clip.slots):
                yield Finding(
                    "audio-clip-dropped",
                    "warning",
                    f"Clip {clip_index} of row {batch_row} gives no chunk, so its placeholder is gone and the model "
                    "never hears it.",
                    "Check its length and its cuts.",
                    row=batch_row,
                    topic="layout",
                )
