"""FastDeploy's requests, as the stream that is left once the padding is removed."""

import numpy as np

from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.packed import lengths
from seqviz.inputs.dumps.positions import read_positions
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout.table import NO_ID
from seqviz.runs import Bools, Ints, ints, offsets, spread


def requests_tape(reading: Reading) -> Tape:
    """By the lengths alone. Offsets that contradict them are a finding."""
    lens = lengths(reading, "seq_lens")
    if lens is None or not lens.any():
        raise SeqvizError("no request has a token. Give `seq_lens`, the live tokens of each.")
    edges, (request, place) = offsets(lens), spread(lens)
    ids, decoding = reading.flat("x_remove_padding"), decodes(reading, len(lens))
    if ids is None or len(ids) != edges[-1]:
        ids = np.full(edges[-1], NO_ID)
        for role, own in (("input_ids", ~decoding), ("draft_tokens", decoding)):
            if (widths := row_widths(reading, role, len(lens))) is not None:
                known = own[request] & (place < widths[request])
                ids[known] = reading[role].whole.ravel()[(offsets(widths)[request] + place)[known]]
    return Tape(
        row_edges=edges[[0, -1]],
        opens=marked(edges[:-1][lens > 0], len(ids)),
        padding=np.zeros(len(ids), dtype=bool),
        ids=None if (ids == NO_ID).all() else ids,
        positions=read_positions(reading, ints([0, len(ids)])),
    )


def row_widths(reading: Reading, role: str, rows: int) -> Ints | None:
    if (values := reading.flat(role)) is None:
        return None
    widths = reading[role].lens
    if widths is None:
        widths = np.full(rows, len(values) // rows)
    if len(widths) != rows or widths.sum() != len(values):
        raise SeqvizError(f"{reading[role].key}: this does not have {rows:,} rows. Give one for each request.")
    return widths


def decodes(reading: Reading, rows: int) -> Bools:
    """The requests whose tokens are drafts."""
    if (encoder := reading.flat("seq_lens_encoder")) is None:
        return np.zeros(rows, dtype=bool)
    if len(encoder) != rows:
        raise SeqvizError(
            f"{reading['seq_lens_encoder'].key}: there are {len(encoder):,}. Give {rows:,}, one a request."
        )
    return encoder <= 0
