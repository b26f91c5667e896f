"""Batches of rows: transformers, TRL, Qwen-VL, Megatron and Higgs-Audio."""

import math
from dataclasses import replace

import numpy as np

from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.attention import read_mask
from seqviz.inputs.dumps.boundaries import marked, number_opens, position_opens, read_offsets
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.media import vision_streams
from seqviz.inputs.dumps.positions import read_positions
from seqviz.inputs.dumps.reach import reach_of
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout.parts import IGNORE
from seqviz.runs import Bools, Ints, changes, covered, ints, offsets

SHAPING = ("input_ids", "labels", "shift_labels", "seq_idx", "position_ids", "attention_mask", "cu_seqlens")


def rows_tape(reading: Reading) -> Tape:
    row_edges = offsets(_row_lens(reading))
    length, ids = int(row_edges[-1]), reading.flat("input_ids")
    key_mask, full_mask = read_mask(reading, row_edges, ids)
    none = np.zeros(length, dtype=bool)
    tape = Tape(
        row_edges=row_edges,
        opens=marked(row_edges[:-1], length),
        padding=mask.padding if (mask := key_mask or full_mask) else none,
        ids=ids,
        positions=read_positions(reading, row_edges),
        key_mask=key_mask,
        full_mask=full_mask,
    )
    types = _per_token(reading, "mm_token_type_ids", length)
    tape = _with_targets(reading, replace(tape, streams=vision_streams(reading, ids, types, tape.padding)))
    tape = _with_documents(reading, tape)
    tape = replace(tape, padding=tape.padding | _padding_by_id(reading, tape))
    tape = replace(tape, opens=tape.opens | _unmarked_restarts(tape))
    return replace(tape, reach=None if full_mask else reach_of(reading, tape))


def _row_lens(reading: Reading) -> Ints:
    role = next(role for role in SHAPING if role in reading)
    field = reading[role]
    if role in ("input_ids", "labels", "shift_labels", "seq_idx"):
        bounds.require_tokens(field.size)
    shape, lens = field.values.shape or (1,), field.lens
    if role == "cu_seqlens":
        rows, width = math.prod(shape[:-1]), int(field.whole.max(initial=0))
    elif role == "position_ids" and len(shape) == 3:
        rows, width = shape[1] if shape[0] in (3, 4) else shape[0], shape[2]
    elif role == "attention_mask" and len(shape) > 2:
        rows, width = shape[0], shape[-2] if shape[-2] > 1 else shape[-1]
    else:
        rows, width = math.prod(shape[:-1]), shape[-1]
    bounds.require_tokens(rows * width)
    if lens is None and (edges := reading.flat("row_offsets")) is not None and len(edges):
        lens = np.diff(edges)
        if edges[0] or edges[-1] != rows * width:
            raise SeqvizError(f"{reading['row_offsets'].key}: these must run from 0 to {rows * width:,}. Mend them.")
    if not rows * width or (lens is not None and lens.min() <= 0):
        raise SeqvizError(f"{field.key}: a row holds no tokens. Save a batch that has some in every row.")
    return np.full(rows, width) if lens is None else lens


def _per_token(reading: Reading, role: str, length: int, *, whole: bool = True) -> Array | None:
    if role not in reading:
        return None
    field = reading[role]
    if field.values.size == length:
        return (field.whole if whole else field.values).ravel()
    # Class labels and a decoder's labels have shapes of their own.
    if role in ("labels", "loss_mask"):
        reading.note(role, "not used, since it has no value for each token")
        return None
    raise SeqvizError(f"{field.key}: there are {field.values.size:,} values for {length:,} tokens. Give one for each.")


def _with_targets(reading: Reading, tape: Tape) -> Tape:
    role = "shift_labels" if "shift_labels" in reading else "labels"
    labels, weights = _per_token(reading, role, tape.length), _per_token(reading, "loss_mask", tape.length, whole=False)
    said = reading.facts.label_convention
    pre_shifted = role == "shift_labels" or (said == "pre-shifted" if said else reading.convention == "megatron")
    if labels is not None:
        reading.note(role, "already shifted" if pre_shifted else "shifted by the model")
    elif weights is not None and tape.ids is not None and role not in reading:
        reading.note("loss_mask", "the tokens that are learnt, since there are no labels")
        labels = np.roll(tape.ids, -1) if pre_shifted else tape.ids
    else:
        return tape
    targets = np.where((labels >= 0) & (weights is None or weights > 0), labels, IGNORE)
    if not pre_shifted:
        targets = np.roll(targets, -1)
    if not pre_shifted or role not in reading:
        targets[tape.row_edges[1:] - 1] = IGNORE
    return replace(tape, targets=targets, pre_shifted=pre_shifted)


def _with_documents(reading: Reading, tape: Tape) -> Tape:
    """From the offsets; else from `seq_idx`; else from positions."""
    marks, given = {}, None
    if "cu_seqlens" in reading:
        given = read_offsets(reading["cu_seqlens"], tape.row_edges, tape.masked)
        each = "one list for each row" if len(given.spans) > 2 else "over all rows, end to end"
        reading.note("cu_seqlens", each if given.unpadded is None else "over the tokens that the mask keeps")
        if given.sound:
            marks["cu_seqlens"] = given.opens
    if (numbers := _per_token(reading, "seq_idx", tape.length)) is not None:
        marks["seq_idx"] = number_opens(numbers, tape.row_edges)
    if tape.key_mask and tape.key_mask.numbers is not None:
        marks["attention_mask"] = number_opens(tape.key_mask.numbers, tape.row_edges)
    if positions := tape.positions:
        is_text = tape.is_text | tape.padding
        marks["position_ids"] = position_opens(positions.values, positions.text, is_text, tape.masked, tape.row_edges)
    return replace(tape, opens=tape.opens | next(iter(marks.values()), False), offsets=given, marks=marks)


def _padding_by_id(reading: Reading, tape: Tape) -> Bools:
    """Runs of the pad id that end a segment or open a row, in rows where no mask has settled the matter."""
    facts = reading.facts
    if tape.ids is None or facts.pad_token_id is None:
        return np.zeros(tape.length, dtype=bool)
    row_start = marked(tape.row_edges[:-1], tape.length)
    unsettled = ~tape.rows_with(tape.masked)
    if tape.key_mask:
        unsettled &= tape.rows_with(tape.opens & ~row_start)
    is_pad = (tape.ids == facts.pad_token_id) & tape.in_rows(unsettled)
    edges = np.append(changes(is_pad, tape.document), tape.length)
    start, stop = edges[:-1][is_pad[edges[:-1]]], edges[1:][is_pad[edges[:-1]]]
    closing = np.append(tape.opens, True)[stop]
    # Where the ids are shared, a document's first such token is its EOS, and the last before its text is its BOS.
    start = start + (closing & ~tape.opens[start] & (facts.pad_token_id in facts.eos_token_id))
    stop = stop - (~closing & (facts.pad_token_id == facts.bos_token_id))
    # One such id alone may be a word, unless a BOS of another id follows it.
    before_bos = (np.append(tape.ids, 0)[stop] == facts.bos_token_id) & (
        facts.pad_token_id not in (facts.bos_token_id, *facts.eos_token_id)
    )
    sure = (stop - start > 1) | before_bos | (facts.padding_side == "left")
    leading = row_start[np.minimum(start, tape.length - 1)] & sure
    return covered(start[closing | leading], stop[closing | leading], tape.length)


def _unmarked_restarts(tape: Tape) -> Bools:
    """Documents that the offsets miss: positions go back to 0, 1 over tokens that cannot be padding."""
    restarts = np.zeros(tape.length, dtype=bool)
    if "cu_seqlens" in tape.marks and tape.ids is not None and tape.positions and tape.positions.text is not None:
        at = np.flatnonzero((tape.marks["position_ids"] & tape.continues)[:-1])
        count = tape.positions.text
        restarts[at] = (count[at] == 0) & (count[at + 1] == 1) & (tape.ids[at] != tape.ids[at + 1])
    return restarts


def guessed_ids(reading: Reading) -> str | None:
    """Where no key is known, the largest tensor of whole numbers, so that the user has something to correct."""
    fields = [
        field
        for field in reading.dump.fields.values()
        if field.key not in reading.facts.keys and field.is_tensor and "int" in field.dtype and field.size > 1
    ]
    return fields[int(ints([field.size for field in fields]).argmax())].key if fields else None
