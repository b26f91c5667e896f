"""The keys of `layout: audio`."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.validation.fields import Count, Flag, Real, Size, StrictModel, Whole, Word
from seqviz.systems.audio.options import Options


class WaveformSpec(StrictModel):
    length: Count | None = None
    seconds: Real | None = None
    file: str | None = None  # the name of a WAV that was opened with the config, never a path
    sample_rate: Size | None = None  # by default the file's, or else the encoder's
    resample: Flag = False
    cuts: tuple[tuple[Count, Count], ...] = ()

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.length, self.seconds, self.file)) != 1:
            raise ValueError("give exactly one of length, seconds and file.")
        if self.seconds is not None and not 0 <= self.seconds <= 1e6:
            raise ValueError("`seconds` is out of range. Give 0 to 1,000,000.")
        if self.file is not None and self.sample_rate is not None:
            raise ValueError("a file states its own sample_rate. Remove the key, and use `resample: true` if need be.")
        return self


class CodesSpec(StrictModel):
    """A matrix, or only its shape."""

    ids: tuple[tuple[Whole, ...], ...] | None = None
    codebooks: Size | None = None
    frames: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_matrix(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | CodesSpec) else {"ids": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.codebooks is None, self.frames is None) != (self.ids is not None,) * 2:
            raise ValueError("give a list of rows, or both codebooks and frames.")
        if self.ids is not None and len(set(map(len, self.ids))) != 1:
            raise ValueError("give one row for each codebook, all of one length.")
        return self


class GroupSampleSpec(StrictModel):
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

    def files(self) -> Iterable[str]:
        samples = (*self.samples, *(sample for group in self.groups for sample in group.samples))
        return (each.file for sample in samples for each in sample.waveforms if each.file)
