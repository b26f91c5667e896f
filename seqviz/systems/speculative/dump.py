"""FastDeploy's requests, as the stream that is left once the padding is removed."""

import numpy as np

from seqviz.core.batch import Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import Clues, Convention, DumpInputs, Roles
from seqviz.formats.dumps.packed import lengths
from seqviz.formats.dumps.positions import read_positions


def read_requests(inputs: DumpInputs) -> DumpColumns:
    """By the lengths alone. Offsets that contradict them are a finding."""
    lens = lengths(inputs, "seq_lens")
    if lens is None or not lens.any():
        raise SeqvizError("no request has a token. Give `seq_lens`, the live tokens of each.")
    edges, (request, place) = offsets(lens), expand_runs(lens)
    ids, decoding = inputs.flat("x_remove_padding"), decodes(inputs, len(lens))
    if ids is None or len(ids) != edges[-1]:
        ids = np.full(edges[-1], NO_ID)
        for role, own in (("input_ids", ~decoding), ("draft_tokens", decoding)):
            if (widths := row_widths(inputs, role, len(lens))) is not None:
                known = own[request] & (place < widths[request])
                ids[known] = inputs[role].whole.ravel()[(offsets(widths)[request] + place)[known]]
    return DumpColumns(
        row_edges=edges[[0, -1]],
        boundaries=Boundaries.from_lengths(lens[lens > 0]),
        padding=np.zeros(len(ids), dtype=bool),
        ids=None if (ids == NO_ID).all() else ids,
        positions=read_positions(inputs, ints([0, len(ids)])),
    )


def row_widths(inputs: DumpInputs, role: str, rows: int) -> Ints | None:
    if (values := inputs.flat(role)) is None:
        return None
    widths = inputs[role].lens
    if widths is None:
        widths = np.full(rows, len(values) // rows)
    if len(widths) != rows or widths.sum() != len(values):
        raise SeqvizError(f"{inputs[role].key}: this does not have {rows:,} rows. Give one for each request.")
    return widths


def decodes(inputs: DumpInputs, rows: int) -> Bools:
    """The requests whose tokens are drafts."""
    if (encoder := inputs.flat("seq_lens_encoder")) is None:
        return np.zeros(rows, dtype=bool)
    if len(encoder) != rows:
        raise SeqvizError(
            f"{inputs['seq_lens_encoder'].key}: there are {len(encoder):,}. Give {rows:,}, one a request."
        )
    return encoder <= 0


_ROLES: Roles = {
    "seq_lens": ("seq_lens_this_time",),
    "max_seq_len": ("max_len",),
    "cu_seqlens_q": ("cu_seqlens",),
    **dict.fromkeys(("cum_offsets", "token_num", "input_ids", "draft_tokens", "seq_lens_encoder"), ()),
    **dict.fromkeys(("cum_offsets_out", "padding_offset", "batch_id_per_token", "cu_seqlens_k"), ()),
    **dict.fromkeys(("x_remove_padding", "position_ids"), ()),
}
_SHARED = {"input_ids", "position_ids", "cu_seqlens_q", "cu_seqlens_k"}  # with batches of rows


def _recognises(clues: Clues) -> bool:
    found = clues.filling(_ROLES).keys()
    return "seq_lens" in found and (len(found - _SHARED) > 1 or clues.says("fastdeploy"))


FASTDEPLOY = Convention(
    name="fastdeploy",
    title="FastDeploy",
    rank=10,
    recognises=_recognises,
    roles=_ROLES,
    anchors=("seq_lens",),
    traits=Traits(resumes=True),
    read=read_requests,
)
