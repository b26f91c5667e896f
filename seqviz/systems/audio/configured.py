"""Packs a `layout: audio` config: turns its specs into the collator's samples, and collates them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

import torch

from seqviz.core import limits
from seqviz.core.batch import PackContext
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding
from seqviz.core.validation.fields import display_value
from seqviz.systems.audio.batch import AudioBatch, build_batch
from seqviz.systems.audio.collation import plan_batch
from seqviz.systems.audio.options import Options, check_options
from seqviz.systems.audio.recording import Recording, parse_recording
from seqviz.systems.audio.samples import (
    Array,
    AudioGroup,
    AudioSample,
    BatchEntry,
    Waveform,
    dpo_entries,
    grpo_entries,
)
from seqviz.systems.audio.schema import CodesSpec, GroupSampleSpec, Schema, WaveformSpec


def pack(spec: Schema, context: PackContext) -> AudioBatch:
    check_options(spec.options)
    if spec.mode == "plain" and spec.groups:
        raise SeqvizError("groups: mode plain reads `samples` instead. Rename the key, or change `mode`.")
    if spec.mode != "plain" and spec.samples:
        raise SeqvizError(f"samples: mode {spec.mode} reads `groups` instead. Rename the key, or change `mode`.")
    frames = sum(codes.frames or 0 for sample in spec.all_samples() for codes in (*sample.codes, *sample.code_labels))
    limits.require_within(frames, limits.TOKENS, "frames of audio codes", "Use fewer or shorter clips.")

    builder = _SampleBuilder(spec.options, context.attachments)
    plan = plan_batch(_batch_entries(spec, builder), spec.options)
    # A file that several samples name gives the same note several times.
    findings = [*dict.fromkeys(builder.notes), *_tied_score_findings(spec)]
    return build_batch(plan, findings, recordings=builder.recordings)


@dataclass(frozen=True)
class _SampleBuilder:
    """Turns specs into samples. On the way it collects the sound files that they name, and notes about resampling."""

    options: Options
    attachments: Mapping[str, bytes]  # the files that were opened with the config, by name
    recordings: dict[Waveform, Recording] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)

    def sample(self, spec: GroupSampleSpec, location: str) -> AudioSample:
        return AudioSample(
            input_ids=spec.input_ids,
            label_ids=spec.label_ids,
            waveforms=[
                self._waveform(waveform, f"{location}.waveforms[{index}]")
                for index, waveform in enumerate(spec.waveforms)
            ],
            codes=[self._codes(codes) for codes in spec.codes],
            code_labels=[self._codes(labels) for labels in spec.code_labels],
            reward=spec.reward,
            group_id=spec.group_id,
        )

    def _codes(self, spec: CodesSpec) -> Array:
        """Return the given codes. If only a shape is given, every codebook counts the frames: 0, 1, 2 and so on."""
        if spec.ids is not None:
            return spec.ids
        # The count wraps around before it could be mistaken for a stream marker.
        lowest_marker = min(self.options.audio_stream_bos_id, self.options.audio_stream_eos_id)
        codebook = torch.arange(spec.frames or 0) % max(1, lowest_marker)
        return codebook.expand(spec.codebooks or 0, -1)

    def _waveform(self, spec: WaveformSpec, location: str) -> Waveform:
        """Return a waveform that has only a length. A config gives no features, so no audio is decoded."""
        encoder_rate = self.options.sample_rate
        recording = None
        if spec.file is not None:
            recording = self._recording(spec.file, f"{location}.file")
            rate, length = recording.sample_rate, len(recording)
        else:
            rate = spec.sample_rate or encoder_rate
            length = round(spec.seconds * rate) if spec.seconds else (spec.length or 0)

        if rate != encoder_rate and spec.resample:
            length = -(-length * encoder_rate // rate)  # rounded up
            message = (
                f"{spec.file or 'A waveform'} is sampled at {rate:,} Hz, and is counted as the {length:,} samples "
                f"that it would have at {encoder_rate:,} Hz."
            )
            fix = "Resample it in your own pipeline: the collator refuses any other rate."
            self.notes.append(Finding("audio-resampled", "note", message, fix, topic="layout"))
        elif rate != encoder_rate and self.options.encode_whisper_embed:
            raise SeqvizError(
                f"{location}: it is sampled at {rate:,} Hz, but {self.options.encoder} takes {encoder_rate:,}. "
                "Resample it, or add `resample: true` to see the batch that would result.",
                code="sample_rate",
            )
        waveform = Waveform(sample_rate=encoder_rate, length=length, cuts=spec.cuts)
        if recording is not None:
            self.recordings[waveform] = recording
        return waveform

    def _recording(self, file: str, location: str) -> Recording:
        """Find a sound file among the attachments. A folder in its name is ignored: a config never reads a path."""
        # A Windows path splits at both kinds of slash.
        name = file if file in self.attachments else PureWindowsPath(file).name
        if name not in self.attachments:
            raise SeqvizError(
                f"{location}: no WAV named {display_value(name)} is open. Open it together with this config, in the "
                "app or with `seqviz app CONFIG WAV`; or give its `length` instead."
            )
        with error_location(f"{location}: {name}"):
            return parse_recording(self.attachments[name])


def _batch_entries(spec: Schema, builder: _SampleBuilder) -> list[BatchEntry]:
    """Return the config's samples in the order of the batch's rows."""
    if spec.mode == "plain":
        entries = []
        for index, sample in enumerate(spec.samples):
            location = f"samples[{index}]"
            entries.append(BatchEntry(builder.sample(sample, location), location, repeat=sample.repeat))
        return entries
    groups = []
    for group_index, group in enumerate(spec.groups):
        samples = [
            builder.sample(sample, f"groups[{group_index}].samples[{index}]")
            for index, sample in enumerate(group.samples)
        ]
        groups.append(AudioGroup(samples, group.scores))
    return dpo_entries(groups) if spec.mode == "dpo" else grpo_entries(groups)


def _tied_score_findings(spec: Schema) -> Iterator[Finding]:
    if spec.mode != "dpo":
        return
    for index, group in enumerate(spec.groups):
        if len(set(group.scores)) == 1:
            yield Finding(
                "dpo-scores-tie",
                "warning",
                f"All scores of group {index} are equal, so one sample is both chosen and rejected and "
                "teaches nothing.",
                "Leave the group out, or give its samples different scores.",
                row=index,
                topic="layout",
            )
