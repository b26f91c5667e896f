"""Higgs-Audio's dumps: rows of text, and streams of codes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.core.batch import Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, ints
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import Convention, DumpInputs, Roles
from seqviz.formats.dumps.rows import ROW_ROLES, read_rows

_STREAMS = ("audio_out_ids", "audio_in_ids")
_ROLES: Roles = dict.fromkeys(
    (
        *("audio_out_ids", "audio_out_ids_start", "audio_out_ids_start_group_loc", "label_audio_ids"),
        *("audio_in_ids", "audio_in_ids_start", "reward", "group_id"),
    ),
    (),
)


def audio_codes(inputs: DumpInputs) -> dict[str, Ints]:
    """[codebooks, steps] by role, for the streams that have any."""
    found = {}
    for role in _STREAMS:
        if role in inputs and (codes := inputs[role].whole).size:
            if codes.ndim < 2 or codes.size != math.prod(codes.shape[-2:]):
                raise SeqvizError(f"{inputs[role].key}: its shape is {list(codes.shape)}. Give [codebooks, steps].")
            bounds.require_tokens(codes.shape[-1])
            found[role] = codes.reshape(codes.shape[-2:])
    return found


def clip_starts(inputs: DumpInputs, role: str, codes: Ints) -> Ints:
    """As given; else where the first codebook has a start marker."""
    starts, marker = inputs.flat(f"{role}_start"), inputs.model_config.audio_stream_bos_id
    if starts is None:
        opening = codes[0] == marker if marker is not None else np.zeros(codes.shape[1], dtype=bool)
        starts = np.flatnonzero(opening[1:] & ~opening[:-1]) + 1
    return np.union1d(ints([0]), starts[(starts > 0) & (starts < codes.shape[1])])


def _read(inputs: DumpInputs) -> DumpColumns | None:
    columns = read_rows(inputs)
    if columns is None or (labels := inputs.flat("label_audio_ids")) is None or (labels < 0).all():
        return columns
    rows, every = inputs.flat("audio_out_ids_start_group_loc"), np.arange(len(columns.row_edges) - 1)
    return replace(columns, other_loss=np.isin(every, every if rows is None else rows))


def _with_codes(inputs: DumpInputs, columns: DumpColumns | None) -> DumpColumns | None:
    """Each stream of codes is drawn as one more row, with a token for each step and a sample for each clip."""
    for role, own in audio_codes(inputs).items():
        before, steps = columns.length if columns else 0, own.shape[1]
        starts = clip_starts(inputs, role, own)
        shapes = np.ones((len(starts), 3), dtype=np.int64)
        shapes[:, 0] = np.diff(starts, append=steps)
        kind = Kind(Modality.SOUND, role.removesuffix("_ids").replace("_", " "), "step")
        inputs.note(role, f"{len(own)} codebooks; drawn as row {len(columns.row_edges) - 1 if columns else 0}")

        def joined(name: str, fill: Any, added: Any) -> Any:
            head = getattr(columns, name, None)  # noqa: B023
            return np.append(np.full(before, fill) if head is None else head, np.broadcast_to(added, steps))  # noqa: B023

        columns = DumpColumns(
            row_edges=np.append(columns.row_edges if columns else 0, before + steps),
            boundaries=Boundaries(
                np.append(columns.boundaries.starts, before + starts) if columns else starts, before + steps
            ),
            padding=joined("padding", False, False),
            ids=joined("ids", NO_ID, own[0]),
            targets=joined("targets", IGNORE, IGNORE),
            media=(*(columns.media if columns else ()), Media(kind, before + np.arange(steps), shapes)),
        )
    return columns


HIGGS_AUDIO = Convention(
    name="higgs-audio",
    title="Higgs-Audio",
    rank=50,
    recognises=lambda clues: bool(clues.filling(_ROLES).keys() & _STREAMS),
    roles={**ROW_ROLES, **_ROLES},
    anchors=_STREAMS,
    traits=Traits(),
    read=_read,
    more_rows=_with_codes,
)
