"""Cuts a waveform into the chunks that the audio encoder takes, and repeats its placeholder once for each chunk.

Ranges in a waveform are half-open `[start, end]` pairs that count audio samples.
"""

from collections.abc import Sequence

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, expand_runs, ints
from seqviz.systems.audio.options import Options
from seqviz.systems.audio.samples import Waveform, integer_array

MAX_CHUNKS = 1_000_000
USE_FEWER_CHUNKS = "Use less audio, or a larger `chunk_size_seconds`."


def require_chunk_count(count: int) -> None:
    limits.require_within(count, MAX_CHUNKS, "chunks", USE_FEWER_CHUNKS)


def active_cuts(waveform: Waveform, options: Options, location: str) -> Ints:
    """Return the waveform's voice-activity cuts as [cuts, 2]. There are none unless `vad_cut` is on."""
    if not options.vad_cut or waveform.cuts is None or not len(waveform.cuts):
        return np.zeros((0, 2), dtype=np.int64)
    cuts = integer_array(waveform.cuts, f"{location}.cuts", ndim=2)
    if cuts.shape[1] != 2:
        raise SeqvizError(f"{location}.cuts: each has {cuts.shape[1]} values. Give [start, end] pairs.", code="cuts")
    outside = np.flatnonzero(((cuts < 0) | (cuts > len(waveform))).any(axis=1))
    if len(outside):
        raise SeqvizError(
            f"{location}.cuts[{outside[0]}]: {cuts[outside[0]].tolist()} reaches outside the waveform, so a "
            f"placeholder would have no audio. Keep cuts within 0 to {len(waveform):,} samples.",
            code="cuts",
        )
    return cuts


def chunk_ranges(waveform: Waveform, cuts: Ints, options: Options, location: str) -> Ints:
    """Return the start and end of every chunk of the waveform, as [chunks, 2].

    Each cut, or the whole waveform if there are none, is divided into chunks of at most `options.chunk_size`.
    Take a waveform of length 10 with the cuts `[[1, 3], [5, 8]]`, and a chunk size of 4. With `split_vads` the pauses
    are dropped, which gives `[[1, 3], [5, 8]]`. Without it they are kept, which gives `[[0, 3], [3, 7], [7, 10]]`.
    """
    if waveform.sample_rate != options.sample_rate:
        raise SeqvizError(
            f"{location}: it is sampled at {waveform.sample_rate} Hz, but {options.encoder} takes "
            f"{options.sample_rate}. Resample it first.",
            code="sample_rate",
        )
    if len(cuts):
        starts, ends = cuts.T
    else:
        starts, ends = ints([0]), ints([len(waveform)])
    if not options.split_vads:
        # A pause joins the cut after it, and the last cut runs to the end of the waveform.
        starts = np.minimum(starts, np.append(0, ends[:-1]))
        ends = np.append(ends[:-1], len(waveform))

    chunks_per_cut = np.maximum(0, -((starts - ends) // options.chunk_size))  # rounded up
    # Summed as Python ints, which cannot overflow.
    require_chunk_count(sum(chunks_per_cut.tolist()))
    cut, index_in_cut = expand_runs(chunks_per_cut)
    chunk_starts = starts[cut] + index_in_cut * options.chunk_size
    chunk_ends = np.minimum(chunk_starts + options.chunk_size, ends[cut])
    return np.stack([chunk_starts, chunk_ends], axis=1)


def repeat_placeholders(ids: Ints, chunk_counts: Sequence[int], options: Options, location: str) -> Ints:
    """Return the indexes into `ids` that repeat every audio-in placeholder once for each chunk of its clip.

    `[text, audio, text]` with two chunks gives `[0, 1, 1, 2]`, and with no chunk `[0, 2]`. With
    `duplicate_audio_triplet` the placeholder's two neighbours repeat with it, so two chunks give `[0, 1, 2, 0, 1, 2]`.
    """
    neighbours = 1 if options.duplicate_audio_triplet else 0
    placeholders = np.flatnonzero(ids == options.audio_in_token_id).tolist()
    parts: list[Ints] = []
    next_token = 0
    for placeholder, chunk_count in zip(placeholders, chunk_counts, strict=True):
        if options.duplicate_audio_triplet:
            _require_triplet(ids, placeholder, chunk_count, options, location)
        start, stop = placeholder - neighbours, placeholder + neighbours + 1
        if chunk_count:
            parts.append(np.arange(next_token, stop))
            parts.append(np.tile(np.arange(start, stop), chunk_count - 1))
        else:
            parts.append(np.arange(next_token, start))
        next_token = stop
    parts.append(np.arange(next_token, len(ids)))
    return np.concatenate(parts)


def _require_triplet(ids: Ints, placeholder: int, chunk_count: int, options: Options, location: str) -> None:
    """Refuse a placeholder whose neighbours are missing, or cannot be repeated or removed without harming another."""
    placeholder_ids = (options.audio_in_token_id, options.audio_out_token_id)
    within_two_tokens = ids[max(0, placeholder - 2) : placeholder + 3]
    if placeholder == 0:
        cause = "is the first token"
    elif placeholder == len(ids) - 1:
        cause = "is the last token"
    elif chunk_count != 1 and (ids[placeholder - 1] in placeholder_ids or ids[placeholder + 1] in placeholder_ids):
        cause = "touches another placeholder"
    elif chunk_count == 0 and (within_two_tokens == options.audio_in_token_id).sum() > 1:
        cause = "has no audio, and shares a neighbour with another"
    else:
        return
    raise SeqvizError(
        f"{location}.input_ids[{placeholder}]: this placeholder {cause}, so it has no triplet of its own to repeat. "
        "Put it between an audio start and an audio end token.",
        code="triplet",
    )
