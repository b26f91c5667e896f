"""Recognise FastDeploy's tensors, and read them as the flat stream that remains once the padding is removed."""

import numpy as np

from seqviz.core.batch import Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.keys import Convention, ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.packed import lengths
from seqviz.formats.dumps.positions import read_positions


def read_requests(inputs: DumpInputs) -> DumpColumns:
    """Lay out the stream from `seq_lens` alone. If the dump's offsets contradict the lengths, a rule reports it."""
    lens = lengths(inputs, "seq_lens")
    if lens is None or not lens.any():
        raise SeqvizError("no request has a token. Give `seq_lens`, the live tokens of each.")
    edges = offsets(lens)
    is_decoding = decoding_requests(inputs, len(lens))
    ids = inputs.flat("x_remove_padding")
    if ids is None or len(ids) != edges[-1]:
        ids = _gather_ids(inputs, lens, is_decoding)
    return DumpColumns(
        row_edges=edges[[0, -1]],
        boundaries=Boundaries.from_lengths(lens[lens > 0]),
        padding=np.zeros(len(ids), dtype=bool),
        ids=None if (ids == NO_ID).all() else ids,
        positions=read_positions(inputs, ints([0, len(ids)])),
    )


def _gather_ids(inputs: DumpInputs, lens: Ints, is_decoding: Bools) -> Ints:
    """Gather the stream's ids from the padded rows. A token that the dump's rows do not hold gets `NO_ID`."""
    request, column = expand_runs(lens)  # [tokens] each
    ids = np.full(len(request), NO_ID)
    for role, reads_role in (("input_ids", ~is_decoding), ("draft_tokens", is_decoding)):
        widths = row_widths(inputs, role, len(lens))
        if widths is not None:
            in_row = reads_role[request] & (column < widths[request])
            slots = offsets(widths)[request] + column
            ids[in_row] = inputs[role].whole.ravel()[slots[in_row]]
    return ids


def row_widths(inputs: DumpInputs, role: str, rows: int) -> Ints | None:
    """Return the width of each request's row in a padded or ragged tensor, or None if the dump lacks the tensor."""
    if (values := inputs.flat(role)) is None:
        return None
    widths = inputs[role].lens
    if widths is None:
        widths = np.full(rows, len(values) // rows)
    if len(widths) != rows or widths.sum() != len(values):
        raise SeqvizError(f"{inputs[role].key}: this does not have {rows:,} rows. Give one for each request.")
    return widths


def decoding_requests(inputs: DumpInputs, rows: int) -> Bools:
    """Flag the requests that read `draft_tokens`, which are those with no prompt tokens in `seq_lens_encoder`."""
    if (encoder := inputs.flat("seq_lens_encoder")) is None:
        return np.zeros(rows, dtype=bool)
    if len(encoder) != rows:
        raise SeqvizError(
            f"{inputs['seq_lens_encoder'].key}: there are {len(encoder):,}. Give {rows:,}, one a request."
        )
    return encoder <= 0


# The operator's inputs and outputs, each with the other names that it goes by.
_ROLES: Roles = {
    "seq_lens": ("seq_lens_this_time",),
    "max_seq_len": ("max_len",),
    "cu_seqlens_q": ("cu_seqlens",),
    **dict.fromkeys(("cum_offsets", "token_num", "input_ids", "draft_tokens", "seq_lens_encoder"), ()),
    **dict.fromkeys(("cum_offsets_out", "padding_offset", "batch_id_per_token", "cu_seqlens_k"), ()),
    **dict.fromkeys(("x_remove_padding", "position_ids"), ()),
}
_COMMON_ROLES = {
    "input_ids",
    "position_ids",
    "cu_seqlens_q",
    "cu_seqlens_k",
}  # ordinary training batches have these too


def _recognises(clues: ConventionClues) -> bool:
    present = clues.filling(_ROLES).keys()
    return "seq_lens" in present and (len(present - _COMMON_ROLES) > 1 or clues.says("fastdeploy"))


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
