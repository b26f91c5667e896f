"""A collated batch in the shared layout: its text, with a token for each placeholder."""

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
from seqviz.systems.audio.collation import Collation, Row
from seqviz.systems.audio.outputs import outputs_of
from seqviz.systems.audio.recording import Recording
from seqviz.systems.audio.samples import Waveform

TEXT = Kind(Modality.TEXT, "text", "token")
AUDIO_IN = Kind(Modality.SOUND, "audio in", "chunk")
AUDIO_OUT = Kind(Modality.SOUND, "audio out")

_NO_CLIP = -1
_MOST_FINDINGS = 5


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AudioBatch(Batch):
    system: str = "audio"
    plan: Collation
    recordings: Mapping[Waveform, Recording] = field(default_factory=dict)  # the files that a config's waveforms name

    def to_dict(self) -> dict[str, Any]:
        return outputs_of(self.plan, "cpu").to_dict()

    def tensors(self) -> dict[str, Tensor]:
        outputs = vars(outputs_of(self.plan, self.context.device))
        return {name: value for name, value in outputs.items() if isinstance(value, Tensor)}

    def side_outputs(self) -> dict[str, Tensor]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return {"seqviz_format": "1"}


def batch_of(plan: Collation, findings: Sequence[Finding] = (), **fields: Any) -> AudioBatch:
    found = (*islice(findings, _MOST_FINDINGS), *islice(_silent_clips(plan), _MOST_FINDINGS))
    speaks = np.repeat([any(clip.trained for clip in row.clips) for row in plan.rows], plan.repeats)
    return AudioBatch(layout=_layout(plan), other_loss=speaks, plan=plan, findings=found, **fields)


def _layout(plan: Collation) -> Layout:
    documents = []
    for row in plan.rows:
        pads = np.broadcast_to(plan.options.pad_token_id, plan.width - len(row.ids))
        splits = [Split(Mode.CAUSAL, list(_segments(row)), row.entry.role or "text")]
        if len(pads):
            padding = Split(Mode.PADDING, [Segment(PADDING, len(pads), Placement(step=0), ids=pads)], "padding")
            splits.insert(0 if plan.options.pad_left else 1, padding)
        documents.append(Document(splits, row.entry.repeat))
    return build_layout(documents, row_lens=[plan.width] * int(plan.repeats.sum()))


def _segments(row: Row) -> Iterator[Segment]:
    """Positions count the real tokens. The model shifts the labels, so the loss is on the token before each."""
    owner = np.full(len(row.ids), _NO_CLIP)
    for number, clip in enumerate(row.clips):
        owner[clip.slots] = number
    labels = np.full(len(row.ids), IGNORE)
    if row.labels is not None:
        labels[:-1] = row.labels[1:]
    edges = [*run_starts(owner, labels >= 0).tolist(), len(row.ids)]
    seen: dict[int, int] = {}
    for start, stop in pairwise(edges):
        number = int(owner[start])
        first = seen.get(number, 0)
        seen[number] = first + stop - start
        yield Segment(
            TEXT if number == _NO_CLIP else AUDIO_IN if row.clips[number].is_input else AUDIO_OUT,
            stop - start,
            Placement(start - first),
            item=max(number, 0),
            first=first,
            loss=Loss.CROSS_ENTROPY if labels[start] >= 0 else Loss.NONE,
            ids=row.ids[start:stop],
            labels=labels[start:stop],
        )


def _silent_clips(plan: Collation) -> Iterator[Finding]:
    for row, first in zip(plan.rows, plan.starts.tolist(), strict=True):
        for number, clip in enumerate(row.clips):
            if not len(clip.slots):
                yield Finding(
                    "audio-clip-dropped",
                    "warning",
                    f"Clip {number} of row {first} gives no chunk, so its placeholder is gone and the model "
                    "never hears it.",
                    "Check its length and its cuts.",
                    row=first,
                    topic="layout",
                )
