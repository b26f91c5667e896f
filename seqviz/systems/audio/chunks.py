"""Cutting a waveform into the pieces that the encoder takes, and repeating its placeholder to match."""

from collections.abc import Sequence

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, expand_runs, ints
from seqviz.systems.audio.options import Options
from seqviz.systems.audio.samples import Waveform, integers_of

MOST_CHUNKS = 1_000_000
FEWER_CHUNKS = "Use less audio, or a larger `chunk_size_seconds`."


def cuts_of(waveform: Waveform, options: Options, place: str) -> Ints:
    """[count, 2]: the cuts that take effect."""
    if not options.vad_cut or waveform.cuts is None or not len(waveform.cuts):
        return np.zeros((0, 2), dtype=np.int64)
    cuts = integers_of(waveform.cuts, f"{place}.cuts", 2)
    if cuts.shape[1] != 2:
        raise SeqvizError(f"{place}.cuts: each has {cuts.shape[1]} values. Give [start, end] pairs.", code="cuts")
    if len(outside := np.flatnonzero(((cuts < 0) | (cuts > len(waveform))).any(axis=1))):
        raise SeqvizError(
            f"{place}.cuts[{outside[0]}]: {cuts[outside[0]].tolist()} reaches outside the waveform, so a placeholder "
            f"would have no audio. Keep cuts within 0 to {len(waveform):,} samples.",
            code="cuts",
        )
    return cuts


def chunks_of(waveform: Waveform, cuts: Ints, options: Options, place: str) -> Ints:
    """[count, 2]: each piece's start and end."""
    if waveform.sample_rate != options.sample_rate:
        raise SeqvizError(
            f"{place}: it is sampled at {waveform.sample_rate} Hz, but {options.encoder} takes {options.sample_rate}. "
            "Resample it first.",
            code="sample_rate",
        )
    starts, ends = cuts.T if len(cuts) else ints([[0], [len(waveform)]])
    if not options.split_vads:
        starts, ends = np.minimum(starts, np.append(0, ends[:-1])), np.append(ends[:-1], len(waveform))
    counts = np.maximum(0, -((starts - ends) // options.chunk_size))
    limits.require_within(sum(counts.tolist()), MOST_CHUNKS, "chunks", FEWER_CHUNKS)
    run, number = expand_runs(counts)
    first = starts[run] + number * options.chunk_size
    return np.stack([first, np.minimum(first + options.chunk_size, ends[run])], axis=1)


def repeated_text(ids: Ints, counts: Sequence[int], options: Options, place: str) -> Ints:
    """For each token after chunking, the index in `ids` that it copies. `counts` are the audio-in clips' pieces."""
    reach, done = int(options.duplicate_audio_triplet), 0
    parts: list[Ints] = []
    for slot, count in zip(np.flatnonzero(ids == options.audio_in_token_id).tolist(), counts, strict=True):
        if reach:
            _require_triplet(ids, slot, count, options, place)
        unit = np.arange(slot - reach, slot + reach + 1)
        parts += [np.arange(done, unit[-1] + 1), np.tile(unit, count - 1)] if count else [np.arange(done, unit[0])]
        done = slot + reach + 1
    return np.concatenate([*parts, np.arange(done, len(ids))])


def _require_triplet(ids: Ints, slot: int, count: int, options: Options, place: str) -> None:
    placeholders = (options.audio_in_token_id, options.audio_out_token_id)
    if not 0 < slot < len(ids) - 1:
        cause = f"is the {'last' if slot else 'first'} token"
    elif count != 1 and (ids[slot - 1] in placeholders or ids[slot + 1] in placeholders):
        cause = "touches another placeholder"
    elif count == 0 and (ids[max(0, slot - 2) : slot + 3] == options.audio_in_token_id).sum() > 1:
        cause = "has no audio, and shares a neighbour with another"
    else:
        return
    raise SeqvizError(
        f"{place}.input_ids[{slot}]: this placeholder {cause}, so it has no triplet of its own to repeat. "
        "Put it between an audio start and an audio end token.",
        code="triplet",
    )
