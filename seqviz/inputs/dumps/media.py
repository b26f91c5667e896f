"""The images, videos and audio clips of a batch of rows."""

import math

import numpy as np

from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.tape import IMAGE, VIDEO, Stream
from seqviz.runs import Bools, Ints, ints


def read_shapes(reading: Reading, role: str, sides: int = 3) -> Ints | None:
    """[items, sides]."""
    if (values := reading.flat(role)) is None:
        return None
    if len(values) % sides or not ((values >= 0) & (values <= bounds.TOKENS)).all():
        raise SeqvizError(f"{reading[role].key}: these are no shapes. Give {sides} sizes for each item, none negative.")
    return values.reshape(-1, sides)


def vision_streams(reading: Reading, ids: Ints | None, types: Ints | None, masked: Bools) -> tuple[Stream, ...]:
    """The model counts placeholders by their id, so that wins over `mm_token_type_ids`."""
    streams, free = [], ~masked
    for kind, code in ((IMAGE, 1), (VIDEO, 2)):
        role, placeholder = f"{kind.label}_grid_thw", getattr(reading.facts, f"{kind.label}_token_id")
        if ids is not None and placeholder is not None:
            chosen = (ids == placeholder) & free
        elif types is not None:
            chosen = (types == code) & free
        else:
            continue
        free &= ~chosen
        indexes, shapes = np.flatnonzero(chosen), read_shapes(reading, role)
        if shapes is not None:
            ratio = shapes.prod(axis=1, dtype=float).sum() / max(1, len(indexes))
            merge = reading.facts.spatial_merge_size or max(1, round(math.sqrt(ratio)))
            taken = "" if reading.facts.spatial_merge_size else ", taken from the count of placeholders"
            reading.note(role, f"merged {merge}×{merge}{taken}")
            shapes = shapes // ints([1, merge, merge])
        if len(indexes) or shapes is not None:
            streams.append(Stream(kind, indexes, shapes, reading[role].key if role in reading else ""))
    return tuple(streams)


def audio_codes(reading: Reading) -> dict[str, Ints]:
    """[codebooks, steps] by role, for the streams that have any."""
    found = {}
    for role in ("audio_out_ids", "audio_in_ids"):
        if role in reading and (codes := reading[role].whole).size:
            if codes.ndim < 2 or codes.size != math.prod(codes.shape[-2:]):
                raise SeqvizError(f"{reading[role].key}: its shape is {list(codes.shape)}. Give [codebooks, steps].")
            bounds.require_tokens(codes.shape[-1])
            found[role] = codes.reshape(codes.shape[-2:])
    return found


def clip_starts(reading: Reading, role: str, codes: Ints) -> Ints:
    """As given; else where the first codebook has a start marker."""
    starts, marker = reading.flat(f"{role}_start"), reading.facts.audio_stream_bos_id
    if starts is None:
        opening = codes[0] == marker if marker is not None else np.zeros(codes.shape[1], dtype=bool)
        starts = np.flatnonzero(opening[1:] & ~opening[:-1]) + 1
    return np.union1d(ints([0]), starts[(starts > 0) & (starts < codes.shape[1])])
