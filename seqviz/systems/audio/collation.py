"""The collator's decisions, made before any output exists: each row's text, chunks and clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, find_run, ints, offsets
from seqviz.systems.audio import streams
from seqviz.systems.audio.chunks import FEWER_CHUNKS, MOST_CHUNKS, chunks_of, cuts_of, repeated_text
from seqviz.systems.audio.features import require_long_enough
from seqviz.systems.audio.options import Options, check_options
from seqviz.systems.audio.samples import Array, Entry, Waveform, integers_of, require_all_or_none

MOST_CODEBOOKS = 1_024
_NO_RANGES = np.zeros((0, 2), dtype=np.int64)
_SMALLER = "Use fewer or shorter samples, or a lower `repeat`."


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip:
    """What one placeholder of the incoming text stands for."""

    is_input: bool
    slots: Ints  # where its placeholders lie after chunking, before padding
    waveform: Waveform | None = None  # only where it is encoded
    cuts: Ints
    chunks: Ints  # [count, 2]
    codes: Ints | None = None  # [K, T], only where they are returned
    code_labels: Ints | None = None  # only where codes pass through
    trained: bool = False

    @property
    def matrix(self) -> Ints:
        """The codes of a clip that has them."""
        assert self.codes is not None
        return self.codes

    def stream(self, options: Options, device: torch.device | str = "cpu") -> Tensor:
        return streams.code_stream(torch.tensor(self.matrix, device=device), options)

    def labels(self, options: Options, device: torch.device | str = "cpu") -> Tensor:
        if not self.trained:
            return torch.full_like(self.stream(options, device), IGNORE)
        if self.code_labels is not None:
            return torch.tensor(self.code_labels, device=device)
        return streams.label_stream(torch.tensor(self.matrix, device=device), options)

    def width(self, options: Options) -> int:
        return streams.stream_width(len(self.matrix), self.matrix.shape[1], options)


@dataclass(frozen=True, eq=False)
class Row:
    entry: Entry
    ids: Ints  # after chunking, before padding
    labels: Ints | None
    clips: tuple[Clip, ...]

    @property
    def encoded_clips(self) -> list[tuple[int, Clip]]:
        """Those that have a waveform, each with its number."""
        return [(number, clip) for number, clip in enumerate(self.clips) if clip.waveform is not None]

    @property
    def coded_clips(self) -> list[tuple[int, Clip]]:
        """Those that have a code stream, each with its number."""
        return [(number, clip) for number, clip in enumerate(self.clips) if clip.codes is not None]


@dataclass(frozen=True, eq=False)
class Collation:
    options: Options
    rows: tuple[Row, ...]  # each stands for `entry.repeat` rows of the batch

    @cached_property
    def repeats(self) -> Ints:
        return ints([row.entry.repeat for row in self.rows])

    @cached_property
    def starts(self) -> Ints:
        """The first row of the batch that each of `rows` fills."""
        return offsets(self.repeats)[:-1]

    @cached_property
    def width(self) -> int:
        multiple = max(1, self.options.round_to)
        return -(-max(len(row.ids) for row in self.rows) // multiple) * multiple

    @cached_property
    def chunk_count(self) -> int:
        return sum(row.entry.repeat * len(clip.chunks) for row, clip in self.clips())

    @cached_property
    def longest_chunk(self) -> int:
        return max((int(np.diff(clip.chunks).max(initial=0)) for _, clip in self.clips()), default=0)

    def clips(self) -> Iterator[tuple[Row, Clip]]:
        return ((row, clip) for row in self.rows for clip in row.clips)

    def row(self, number: int) -> Row:
        """By its number in the batch."""
        return self.rows[int(find_run(self.starts, number))]

    def first_slot(self, row: Row) -> int:
        return self.width - len(row.ids) if self.options.pad_left else 0


def plan_batch(entries: Sequence[Entry], options: Options) -> Collation:
    check_options(options)
    if not entries:
        raise SeqvizError("samples: the batch is empty. Give at least one sample.", code="empty_batch")
    require_all_or_none(entries)
    rows, chunks = [], 0
    for entry in entries:
        rows.append(_row(entry, options))
        chunks += entry.repeat * sum(len(clip.chunks) for clip in rows[-1].clips)
        limits.require_within(chunks, MOST_CHUNKS, "chunks", FEWER_CHUNKS)
    plan = Collation(options, tuple(rows))
    limits.require_within(sum(plan.repeats.tolist()) * plan.width, limits.TOKENS, "tokens", _SMALLER)
    require_long_enough(plan.longest_chunk, options)
    _check_streams(plan)
    return plan


def _row(entry: Entry, options: Options) -> Row:
    sample, place = entry.sample, entry.place
    ids = integers_of(sample.input_ids, f"{place}.input_ids")
    labels = None if sample.label_ids is None else integers_of(sample.label_ids, f"{place}.label_ids")
    if labels is not None and len(labels) != len(ids):
        raise SeqvizError(
            f"{place}.label_ids: there are {len(labels):,} for {len(ids):,} input_ids. Give one for each.",
            code="label_ids",
        )
    is_input, is_output = ids == options.audio_in_token_id, ids == options.audio_out_token_id
    slots = np.flatnonzero(is_input | is_output)
    clips, heard, chunks = [], 0, 0
    # Codes are matched to the incoming placeholders, so that chunking cannot shift them.
    for number, slot in enumerate(slots.tolist()):
        clip = Clip(is_input=bool(is_input[slot]), slots=slots[:0], cuts=_NO_RANGES, chunks=_NO_RANGES)
        if clip.is_input and options.encode_whisper_embed:
            clip, heard = _with_chunks(clip, entry, heard, options), heard + 1
            limits.require_within(chunks := chunks + len(clip.chunks), MOST_CHUNKS, "chunks", FEWER_CHUNKS)
        if not clip.is_input or options.return_audio_in_tokens:
            clip = replace(clip, codes=_matrix(sample.codes, number, f"{place}.codes", options))
        if not clip.is_input and labels is not None:
            clip = _with_labels(clip, entry, number, options, trained=bool(labels[slot] >= 0))
        clips.append(clip)
    source = np.arange(len(ids))
    if heard:
        source = repeated_text(ids, [len(clip.chunks) for clip in clips if clip.is_input], options, place)
    if labels is not None:
        labels = np.where(is_output & options.mask_audio_out_token_label, IGNORE, labels)[source]
    copies = np.flatnonzero((is_input | is_output)[source])
    own_slots = np.split(copies, np.searchsorted(source[copies], slots[1:]))
    placed = (replace(clip, slots=own) for clip, own in zip(clips, own_slots, strict=False))
    return Row(entry, ids[source], labels, tuple(placed))


def _with_chunks(clip: Clip, entry: Entry, number: int, options: Options) -> Clip:
    if number >= len(entry.sample.waveforms):
        raise SeqvizError(
            f"{entry.place}.waveforms: there is none for audio-in placeholder {number}. "
            "Give one for each, or turn `encode_whisper_embed` off.",
            code="waveforms",
        )
    waveform, place = entry.sample.waveforms[number], f"{entry.place}.waveforms[{number}]"
    cuts = cuts_of(waveform, options, place)
    return replace(clip, waveform=waveform, cuts=cuts, chunks=chunks_of(waveform, cuts, options, place))


def _with_labels(clip: Clip, entry: Entry, number: int, options: Options, trained: bool) -> Clip:
    if not options.disable_audio_codes_transform:
        return replace(clip, trained=trained)
    place = f"{entry.place}.code_labels"
    labels, shape = _matrix(entry.sample.code_labels, number, place, options), clip.matrix.shape
    if labels.shape != shape:
        raise SeqvizError(
            f"{place}[{number}]: it has shape {list(labels.shape)}, and its codes {list(shape)}. Make them equal.",
            code="code_labels",
        )
    return replace(clip, code_labels=labels, trained=trained)


def _matrix(matrices: Sequence[Array], number: int, place: str, options: Options) -> Ints:
    code = place.rpartition(".")[2]
    if number >= len(matrices):
        raise SeqvizError(
            f"{place}: there is no matrix for placeholder {number}. Give one for each placeholder, audio-in and "
            "audio-out alike, in the order of the text.",
            code=code,
        )
    matrix = integers_of(matrices[number], f"{place}[{number}]", 2)[: options.audio_num_codebooks]
    if not 0 < len(matrix) <= MOST_CODEBOOKS:
        raise SeqvizError(
            f"{place}[{number}]: it has {len(matrix):,} codebooks. Give [codebooks, frames], with 1 to "
            f"{MOST_CODEBOOKS:,} codebooks.",
            code=code,
        )
    return matrix


def _check_streams(plan: Collation) -> None:
    codebooks: dict[bool, int] = {}
    cells = 0
    for row, clip in plan.clips():
        if clip.codes is None:
            continue
        cells += row.entry.repeat * len(clip.codes) * max(1, clip.width(plan.options))
        if (first := codebooks.setdefault(clip.is_input, len(clip.codes))) != len(clip.codes):
            raise SeqvizError(
                f"{row.entry.place}.codes[{row.clips.index(clip)}]: "
                f"it has {pluralize(len(clip.codes), 'codebook')}, and "
                f"earlier clips of its stream have {first}. Make them equal, or set `audio_num_codebooks`.",
                code="codes",
            )
    limits.require_within(cells, limits.TOKENS, "audio codes", _SMALLER)
