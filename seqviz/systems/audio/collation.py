"""Plans an audio batch: the text, the waveform chunks and the codes of every row.

The plan is made, and the samples are validated, before any output tensor exists. The tensors (outputs.py), the layout
(batch.py) and the figure are all read from it, so they cannot disagree.
"""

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
from seqviz.systems.audio.chunks import active_cuts, chunk_ranges, repeat_placeholders, require_chunk_count
from seqviz.systems.audio.features import require_long_enough, round_up
from seqviz.systems.audio.options import Options, check_options
from seqviz.systems.audio.samples import Array, BatchEntry, Waveform, check_optional_fields, integer_array

MAX_CODEBOOKS = 1_024
_NO_SLOTS = np.zeros(0, dtype=np.int64)
_NO_RANGES = np.zeros((0, 2), dtype=np.int64)
_USE_A_SMALLER_BATCH = "Use fewer or shorter samples, or a lower `repeat`."


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip:
    """The audio that one placeholder in a sample's `input_ids` stands for."""

    is_input: bool  # true for audio-in, false for audio-out
    slots: Ints  # the indexes of its placeholders in the row, after chunking and before padding
    waveform: Waveform | None = None  # None unless the clip goes through the encoder
    cuts: Ints  # [cuts, 2]
    chunks: Ints  # [chunks, 2]
    codes: Ints | None = None  # [codebooks, frames]; None unless the collator returns them
    code_labels: Ints | None = None  # [codebooks, frames]; None unless `disable_audio_codes_transform` is on
    has_loss: bool = False

    @property
    def code_matrix(self) -> Ints:
        """`codes`, for callers that know that this clip has them."""
        assert self.codes is not None
        return self.codes

    def code_stream(self, options: Options, device: torch.device | str = "cpu") -> Tensor:
        """Return the codes as the model gets them, as [codebooks, columns]."""
        return streams.code_stream(torch.tensor(self.code_matrix, device=device), options)

    def label_stream(self, options: Options, device: torch.device | str = "cpu") -> Tensor:
        """Return the labels of `code_stream`, in the same shape."""
        if not self.has_loss:
            return torch.full_like(self.code_stream(options, device), IGNORE)
        if self.code_labels is not None:
            return torch.tensor(self.code_labels, device=device)
        return streams.label_stream(torch.tensor(self.code_matrix, device=device), options)

    def stream_width(self, options: Options) -> int:
        codebooks, frames = self.code_matrix.shape
        return streams.stream_width(codebooks, frames, options)


@dataclass(frozen=True, eq=False)
class PlannedRow:
    """One sample after chunking and before padding. It fills `entry.repeat` rows of the batch."""

    entry: BatchEntry
    ids: Ints  # [tokens]
    labels: Ints | None  # [tokens]
    clips: tuple[Clip, ...]  # in the order of their placeholders

    @property
    def clips_with_waveform(self) -> list[tuple[int, Clip]]:
        """Pairs of an index in `clips` and the clip."""
        return [(index, clip) for index, clip in enumerate(self.clips) if clip.waveform is not None]

    @property
    def clips_with_codes(self) -> list[tuple[int, Clip]]:
        """Pairs of an index in `clips` and the clip."""
        return [(index, clip) for index, clip in enumerate(self.clips) if clip.codes is not None]


@dataclass(frozen=True, eq=False)
class Collation:
    """The plan of a whole batch. A repeated sample is in `rows` only once."""

    options: Options
    rows: tuple[PlannedRow, ...]

    @cached_property
    def repeats(self) -> Ints:
        """How many rows of the batch each planned row fills."""
        return ints([row.entry.repeat for row in self.rows])

    @cached_property
    def first_batch_rows(self) -> Ints:
        """The first row of the batch that each planned row fills. Repeats of `[3, 1, 2]` give `[0, 3, 4]`."""
        return offsets(self.repeats)[:-1]

    @cached_property
    def width(self) -> int:
        """The length of every row after padding."""
        longest_row = max(len(row.ids) for row in self.rows)
        return round_up(longest_row, max(1, self.options.round_to))

    @cached_property
    def chunk_count(self) -> int:
        return sum(row.entry.repeat * len(clip.chunks) for row, clip in self.clips())

    @cached_property
    def longest_chunk(self) -> int:
        """Its length in audio samples, or 0 if the batch has no chunks."""
        return max((int(np.diff(clip.chunks).max(initial=0)) for _, clip in self.clips()), default=0)

    def clips(self) -> Iterator[tuple[PlannedRow, Clip]]:
        return ((row, clip) for row in self.rows for clip in row.clips)

    def row_at(self, batch_row: int) -> PlannedRow:
        """Return the planned row that fills this row of the batch."""
        return self.rows[int(find_run(self.first_batch_rows, batch_row))]

    def left_padding(self, row: PlannedRow) -> int:
        """Return the number of pad tokens in front of the row's text."""
        return self.width - len(row.ids) if self.options.pad_left else 0


def plan_batch(entries: Sequence[BatchEntry], options: Options) -> Collation:
    """Validate the samples and the options, and plan their batch."""
    check_options(options)
    if not entries:
        raise SeqvizError("samples: the batch is empty. Give at least one sample.", code="empty_batch")
    check_optional_fields(entries)
    rows = []
    chunk_count = 0
    for entry in entries:
        row = _plan_row(entry, options)
        rows.append(row)
        # Checked after every row, so that a huge batch is refused before it fills the memory.
        chunk_count += entry.repeat * sum(len(clip.chunks) for clip in row.clips)
        require_chunk_count(chunk_count)
    plan = Collation(options, tuple(rows))
    limits.require_within(sum(plan.repeats.tolist()) * plan.width, limits.TOKENS, "tokens", _USE_A_SMALLER_BATCH)
    require_long_enough(plan.longest_chunk, options)
    _check_streams(plan)
    return plan


def _plan_row(entry: BatchEntry, options: Options) -> PlannedRow:
    ids, labels = _read_text(entry)
    is_output = ids == options.audio_out_token_id
    is_placeholder = is_output | (ids == options.audio_in_token_id)
    placeholders = np.flatnonzero(is_placeholder)
    # Codes are matched to placeholders before chunking repeats or removes any, so that chunking cannot shift them.
    clips = _read_clips(entry, ids, labels, placeholders, options)

    # Token i of the row is a copy of ids[source[i]].
    chunk_counts = [len(clip.chunks) for clip in clips if clip.waveform is not None]
    source = repeat_placeholders(ids, chunk_counts, options, entry.location) if chunk_counts else np.arange(len(ids))
    if labels is not None:
        if options.mask_audio_out_token_label:
            labels = np.where(is_output, IGNORE, labels)
        labels = labels[source]

    slots = np.flatnonzero(is_placeholder[source])
    slots_by_clip = np.split(slots, np.searchsorted(source[slots], placeholders[1:]))
    # Not strict, because `np.split` returns one empty part for a row without clips.
    clips = [replace(clip, slots=clip_slots) for clip, clip_slots in zip(clips, slots_by_clip, strict=False)]
    return PlannedRow(entry, ids[source], labels, tuple(clips))


def _read_text(entry: BatchEntry) -> tuple[Ints, Ints | None]:
    """Return the sample's `input_ids` and `label_ids` as arrays."""
    ids = integer_array(entry.sample.input_ids, f"{entry.location}.input_ids")
    if entry.sample.label_ids is None:
        return ids, None
    labels = integer_array(entry.sample.label_ids, f"{entry.location}.label_ids")
    if len(labels) != len(ids):
        raise SeqvizError(
            f"{entry.location}.label_ids: there are {len(labels):,} for {len(ids):,} input_ids. Give one for each.",
            code="label_ids",
        )
    return ids, labels


def _read_clips(entry: BatchEntry, ids: Ints, labels: Ints | None, placeholders: Ints, options: Options) -> list[Clip]:
    """Give every placeholder its waveform, codes and labels. The clips' `slots` are left empty."""
    clips = []
    waveform_index = chunk_count = 0
    for clip_index, placeholder in enumerate(placeholders.tolist()):
        is_input = bool(ids[placeholder] == options.audio_in_token_id)
        clip = Clip(is_input=is_input, slots=_NO_SLOTS, cuts=_NO_RANGES, chunks=_NO_RANGES)
        if is_input and options.encode_whisper_embed:
            clip = _with_waveform(clip, entry, waveform_index, options)
            waveform_index += 1
            chunk_count += len(clip.chunks)
            require_chunk_count(chunk_count)
        if not is_input or options.return_audio_in_tokens:
            clip = replace(clip, codes=_read_matrix(entry, "codes", clip_index, options))
        if not is_input and labels is not None:
            clip = replace(clip, has_loss=bool(labels[placeholder] >= 0))
            if options.disable_audio_codes_transform:
                clip = _with_code_labels(clip, entry, clip_index, options)
        clips.append(clip)
    return clips


def _with_waveform(clip: Clip, entry: BatchEntry, waveform_index: int, options: Options) -> Clip:
    if waveform_index >= len(entry.sample.waveforms):
        raise SeqvizError(
            f"{entry.location}.waveforms: there is none for audio-in placeholder {waveform_index}. "
            "Give one for each, or turn `encode_whisper_embed` off.",
            code="waveforms",
        )
    waveform = entry.sample.waveforms[waveform_index]
    location = f"{entry.location}.waveforms[{waveform_index}]"
    cuts = active_cuts(waveform, options, location)
    return replace(clip, waveform=waveform, cuts=cuts, chunks=chunk_ranges(waveform, cuts, options, location))


def _with_code_labels(clip: Clip, entry: BatchEntry, clip_index: int, options: Options) -> Clip:
    code_labels = _read_matrix(entry, "code_labels", clip_index, options)
    if code_labels.shape != clip.code_matrix.shape:
        raise SeqvizError(
            f"{entry.location}.code_labels[{clip_index}]: it has shape {list(code_labels.shape)}, and its codes "
            f"{list(clip.code_matrix.shape)}. Make them equal.",
            code="code_labels",
        )
    return replace(clip, code_labels=code_labels)


def _read_matrix(entry: BatchEntry, field: str, clip_index: int, options: Options) -> Ints:
    """Return one [codebooks, frames] matrix from the sample's `field`, which is "codes" or "code_labels"."""
    matrices: Sequence[Array] = getattr(entry.sample, field)
    if clip_index >= len(matrices):
        raise SeqvizError(
            f"{entry.location}.{field}: there is no matrix for placeholder {clip_index}. Give one for each "
            "placeholder, audio-in and audio-out alike, in the order of the text.",
            code=field,
        )
    location = f"{entry.location}.{field}[{clip_index}]"
    matrix = integer_array(matrices[clip_index], location, ndim=2)[: options.audio_num_codebooks]
    if not 0 < len(matrix) <= MAX_CODEBOOKS:
        raise SeqvizError(
            f"{location}: it has {len(matrix):,} codebooks. Give [codebooks, frames], with 1 to "
            f"{MAX_CODEBOOKS:,} codebooks.",
            code=field,
        )
    return matrix


def _check_streams(plan: Collation) -> None:
    """Refuse codes that are too many, or that cannot be concatenated in time because their codebook counts differ."""
    # Audio-in and audio-out codes go to separate tensors, so each kind has its own count. The key is `is_input`.
    codebooks_by_kind: dict[bool, int] = {}
    code_count = 0
    for row, clip in plan.clips():
        if clip.codes is None:
            continue
        codebooks = len(clip.codes)
        code_count += row.entry.repeat * codebooks * max(1, clip.stream_width(plan.options))
        expected = codebooks_by_kind.setdefault(clip.is_input, codebooks)
        if codebooks != expected:
            raise SeqvizError(
                f"{row.entry.location}.codes[{row.clips.index(clip)}]: it has {pluralize(codebooks, 'codebook')}, and "
                f"earlier clips of its stream have {expected}. Make them equal, or set `audio_num_codebooks`.",
                code="codes",
            )
    limits.require_within(code_count, limits.TOKENS, "audio codes", _USE_A_SMALLER_BATCH)
