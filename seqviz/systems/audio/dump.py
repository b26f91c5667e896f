"""Reads a dump of a Higgs-Audio batch: padded rows of text, and beside them streams of audio codes.

A stream is a [codebooks, steps] tensor in which the clips lie end to end.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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

_STREAM_ROLES = ("audio_out_ids", "audio_in_ids")
# These tensors go by no other names, so none has aliases.
_AUDIO_ROLES: Roles = {
    "audio_out_ids": (),
    "audio_out_ids_start": (),
    "audio_out_ids_start_group_loc": (),
    "label_audio_ids": (),
    "audio_in_ids": (),
    "audio_in_ids_start": (),
    "reward": (),
    "group_id": (),
}


def code_streams(inputs: DumpInputs) -> dict[str, Ints]:
    """Return the streams that are not empty, by role, as [codebooks, steps]. Leading axes of size 1 are dropped."""
    streams = {}
    for role in _STREAM_ROLES:
        if role not in inputs:
            continue
        codes = inputs[role].whole
        if not codes.size:
            continue
        if codes.ndim < 2 or codes.size != math.prod(codes.shape[-2:]):
            raise SeqvizError(f"{inputs[role].key}: its shape is {list(codes.shape)}. Give [codebooks, steps].")
        bounds.require_tokens(codes.shape[-1])
        streams[role] = codes.reshape(codes.shape[-2:])
    return streams


def clip_starts(inputs: DumpInputs, role: str, codes: Ints) -> Ints:
    """Return the step at which every clip of a stream starts. The first is always 0.

    If the dump does not list them, a clip starts wherever a run of BOS markers starts in the first codebook.
    """
    starts = inputs.flat(f"{role}_start")
    if starts is None:
        bos_id = inputs.model_config.audio_stream_bos_id
        if bos_id is None:
            return ints([0])
        is_bos = codes[0] == bos_id
        starts = np.flatnonzero(is_bos[1:] & ~is_bos[:-1]) + 1
    return np.union1d(ints([0]), starts[(starts > 0) & (starts < codes.shape[1])])


def _read_text_rows(inputs: DumpInputs) -> DumpColumns | None:
    """Read the rows of text, and mark those that have a loss on their audio codes."""
    columns = read_rows(inputs)
    if columns is None:
        return None
    audio_labels = inputs.flat("label_audio_ids")
    if audio_labels is None or (audio_labels < 0).all():
        return columns
    all_rows = np.arange(len(columns.row_edges) - 1)
    rows_with_audio = inputs.flat("audio_out_ids_start_group_loc")
    if rows_with_audio is None:
        rows_with_audio = all_rows
    return replace(columns, other_loss=np.isin(all_rows, rows_with_audio))


def _append_streams(inputs: DumpInputs, columns: DumpColumns | None) -> DumpColumns | None:
    for role, codes in code_streams(inputs).items():
        columns = _append_stream(inputs, columns, role, codes)
    return columns


def _append_stream(inputs: DumpInputs, columns: DumpColumns | None, role: str, codes: Ints) -> DumpColumns:
    """Add a stream as one more row, so that it is drawn: every step is a token, and every clip is a sample."""
    codebooks, steps = codes.shape
    first_token = columns.length if columns else 0
    row_edges = columns.row_edges if columns else ints([0])
    starts = clip_starts(inputs, role, codes)
    sample_starts = np.append(columns.boundaries.starts, first_token + starts) if columns else starts
    clip_shapes = np.ones((len(starts), 3), dtype=np.int64)  # [clips, 3]: frames, height and width
    clip_shapes[:, 0] = np.diff(starts, append=steps)
    kind = Kind(Modality.SOUND, role.removesuffix("_ids").replace("_", " "), "step")
    inputs.note(role, f"{codebooks} codebooks; drawn as row {len(row_edges) - 1}")

    def extend_column(name: str, added: ArrayLike, default: int) -> NDArray[Any]:
        """Append the stream's values to a column. The earlier rows get `default` if they do not have that column."""
        earlier = getattr(columns, name, None)
        if earlier is None:
            earlier = np.full(first_token, default)
        return np.append(earlier, np.broadcast_to(added, steps))

    return DumpColumns(
        row_edges=np.append(row_edges, first_token + steps),
        boundaries=Boundaries(sample_starts, first_token + steps),
        padding=extend_column("padding", False, default=False),
        ids=extend_column("ids", codes[0], default=NO_ID),
        targets=extend_column("targets", IGNORE, default=IGNORE),
        media=(*(columns.media if columns else ()), Media(kind, first_token + np.arange(steps), clip_shapes)),
    )


HIGGS_AUDIO = Convention(
    name="higgs-audio",
    title="Higgs-Audio",
    rank=50,
    recognises=lambda clues: bool(clues.filling(_AUDIO_ROLES).keys() & _STREAM_ROLES),
    roles={**ROW_ROLES, **_AUDIO_ROLES},
    anchors=_STREAM_ROLES,
    traits=Traits(),
    read=_read_text_rows,
    more_rows=_append_streams,
)
