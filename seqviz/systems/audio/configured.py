"""An audio batch from a config."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

import torch

from seqviz.core import limits
from seqviz.core.batch import PackContext
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding
from seqviz.core.validation.fields import display_value
from seqviz.systems.audio.collation import plan_batch
from seqviz.systems.audio.laid_out import AudioBatch, batch_of
from seqviz.systems.audio.options import Options, check_options
from seqviz.systems.audio.recording import Recording, parse_recording
from seqviz.systems.audio.samples import Array, AudioGroup, AudioSample, Entry, Waveform, dpo_entries, grpo_entries
from seqviz.systems.audio.schema import CodesSpec, GroupSampleSpec, Schema, WaveformSpec


def pack(spec: Schema, context: PackContext) -> AudioBatch:
    check_options(spec.options)
    unused, used = ("groups", "samples") if spec.mode == "plain" else ("samples", "groups")
    if getattr(spec, unused):
        raise SeqvizError(f"{unused}: mode {spec.mode} reads `{used}` instead. Rename the key, or change `mode`.")
    samples = [*spec.samples, *(sample for group in spec.groups for sample in group.samples)]
    frames = sum(codes.frames or 0 for sample in samples for codes in (*sample.codes, *sample.code_labels))
    limits.require_within(frames, limits.TOKENS, "frames of audio codes", "Use fewer or shorter clips.")
    reader = _Reader(spec.options, context.attachments)
    groups = [
        AudioGroup([reader.sample(each, f"groups[{g}].samples[{s}]") for s, each in enumerate(own.samples)], own.scores)
        for g, own in enumerate(spec.groups)
    ]
    entries = dpo_entries(groups) if spec.mode == "dpo" else grpo_entries(groups)
    for number, sample in enumerate(spec.samples):
        place = f"samples[{number}]"
        entries.append(Entry(reader.sample(sample, place), place, repeat=sample.repeat))
    findings = [*reader.notes, *_ties(spec)]
    return batch_of(plan_batch(entries, spec.options), findings, recordings=reader.recordings)


@dataclass(frozen=True)
class _Reader:
    """Turns specs into samples, and keeps the files that they name."""

    options: Options
    attachments: Mapping[str, bytes]
    recordings: dict[Waveform, Recording] = field(default_factory=dict)
    notes: dict[Finding, None] = field(default_factory=dict)

    def sample(self, spec: GroupSampleSpec, place: str) -> AudioSample:
        return AudioSample(
            spec.input_ids,
            spec.label_ids,
            [self._waveform(each, f"{place}.waveforms[{number}]") for number, each in enumerate(spec.waveforms)],
            [self._codes(each) for each in spec.codes],
            [self._codes(each) for each in spec.code_labels],
            spec.reward,
            spec.group_id,
        )

    def _codes(self, spec: CodesSpec) -> Array:
        """A shape alone stands for the frames' numbers, kept below the stream markers."""
        if spec.ids is not None:
            return spec.ids
        below = max(1, min(self.options.audio_stream_bos_id, self.options.audio_stream_eos_id))
        return (torch.arange(spec.frames or 0) % below).expand(spec.codebooks or 0, -1)

    def _waveform(self, spec: WaveformSpec, place: str) -> Waveform:
        wanted = self.options.sample_rate
        wav = None if spec.file is None else self._recording(spec.file, f"{place}.file")
        rate = (spec.sample_rate or wanted) if wav is None else wav.sample_rate
        length = len(wav) if wav is not None else round(spec.seconds * rate) if spec.seconds else spec.length or 0
        if rate != wanted and spec.resample:
            length = -(-length * wanted // rate)
            message = (
                f"{spec.file or 'A waveform'} is sampled at {rate:,} Hz, and is counted as the {length:,} samples "
                f"that it would have at {wanted:,} Hz."
            )
            fix = "Resample it in your own pipeline: the collator refuses any other rate."
            self.notes[Finding("audio-resampled", "note", message, fix, topic="layout")] = None
        elif rate != wanted and self.options.encode_whisper_embed:
            raise SeqvizError(
                f"{place}: it is sampled at {rate:,} Hz, but {self.options.encoder} takes {wanted:,}. "
                "Resample it, or add `resample: true` to see the batch that would result.",
                code="sample_rate",
            )
        waveform = Waveform(sample_rate=wanted, length=length, cuts=spec.cuts)
        if wav is not None:
            self.recordings[waveform] = wav
        return waveform

    def _recording(self, given: str, place: str) -> Recording:
        """A folder in front of the name is ignored: only files that the user opened are ever read."""
        name = given if given in self.attachments else PureWindowsPath(given).name
        if name not in self.attachments:
            raise SeqvizError(
                f"{place}: no WAV named {display_value(name)} is open. "
                "Open it together with this config, in the app or with "
                "`seqviz app CONFIG WAV`; or give its `length` instead."
            )
        with error_location(f"{place}: {name}"):
            return parse_recording(self.attachments[name])


def _ties(spec: Schema) -> Iterator[Finding]:
    for number, group in enumerate(spec.groups if spec.mode == "dpo" else ()):
        if len(set(group.scores)) == 1:
            yield Finding(
                "dpo-scores-tie",
                "warning",
                f"All scores of group {number} are equal, so one sample is both chosen and rejected and "
                "teaches nothing.",
                "Leave the group out, or score its samples apart.",
                row=number,
                topic="layout",
            )
