"""The keys of a `layout: audio` config. docs/systems/audio.md describes them for users."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.validation.fields import Count, Flag, Real, Size, StrictModel, Whole, Word
from seqviz.systems.audio.options import Options


class WaveformSpec(StrictModel):
    """An audio-in clip, given by exactly one of `length`, `seconds` and `file`."""

    length: Count | None = None  # in audio samples
    seconds: Real | None = None
    file: str | None = None  # the name of a WAV that was opened with the config, never a path
    sample_rate: Size | None = None  # by default the file's, or else the encoder's
    resample: Flag = False  # count the length at the encoder's rate, instead of refusing another rate
    cuts: tuple[tuple[Count, Count], ...] = ()

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if sum(form is not None for form in (self.length, self.seconds, self.file)) != 1:
            raise ValueError("give exactly one of length, seconds and file.")
        if self.seconds is not None and not 0 <= self.seconds <= 1e6:
            raise ValueError("`seconds` is out of range. Give 0 to 1,000,000.")
        if self.file is not None and self.sample_rate is not None:
            raise ValueError("a file states its own sample_rate. Remove the key, and use `resample: true` if need be.")
        return self


class CodesSpec(StrictModel):
    """A clip's codes: a [codebooks, frames] matrix of `ids`, or only its shape."""

    ids: tuple[tuple[Whole, ...], ...] | None = None
    codebooks: Size | None = None
    frames: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_matrix(cls, value: Any) -> Any:
        """Let a config write a bare matrix in place of `{ids: matrix}`."""
        return value if isinstance(value, Mapping | CodesSpec) else {"ids": value}

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        only_ids = self.ids is not None and self.codebooks is None and self.frames is None
        only_shape = self.ids is None and self.codebooks is not None and self.frames is not None
        if not (only_ids or only_shape):
            raise ValueError("give a list of rows, or both codebooks and frames.")
        if self.ids is not None and len(set(map(len, self.ids))) != 1:
            raise ValueError("give one row for each codebook, all of one length.")
        return self


class GroupSampleSpec(StrictModel):
    """The fields of an `AudioSample`. Inside a group, a sample cannot repeat."""

    input_ids: tuple[Count, ...]
    label_ids: tuple[Whole, ...] | None = None
    waveforms: tuple[WaveformSpec, ...] = ()
    codes: tuple[CodesSpec, ...] = ()
    code_labels: tuple[CodesSpec, ...] = ()
    reward: Real | None = None
    group_id: Whole | None = None


class SampleSpec(GroupSampleSpec):
    repeat: Size = 1


class GroupSpec(StrictModel):
    samples: tuple[GroupSampleSpec, ...]
    scores: tuple[Real, ...] = ()


class Schema(Spec):
    mode: Annotated[Literal["plain", "dpo", "grpo"], Word] = "plain"
    options: Options
    samples: tuple[SampleSpec, ...] = ()
    groups: tuple[GroupSpec, ...] = ()

    def all_samples(self) -> list[GroupSampleSpec]:
        """Return the samples, inside groups or not."""
        return [*self.samples, *(sample for group in self.groups for sample in group.samples)]

    def files(self) -> Iterable[str]:
        return (waveform.file for sample in self.all_samples() for waveform in sample.waveforms if waveform.file)
