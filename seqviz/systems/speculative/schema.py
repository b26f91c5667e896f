"""The config of one step of speculative decoding."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel


class Options(StrictModel):
    max_seq_len: Size | None = None
    draft_width: Size | None = None


class Supplied(StrictModel):
    """What an engine hands to the operator, though the lengths already decide it."""

    cum_offsets: tuple[Count, ...] | None = None
    token_num: Count | None = None


class RequestSpec(StrictModel):
    prefill: Text | None = None
    decode: Text | None = None
    idle: Flag = False
    cached: Count = 0
    repeat: Size = 1

    @model_validator(mode="after")
    def _one_phase(self) -> Self:
        if (self.prefill is not None) + (self.decode is not None) + self.idle != 1:
            raise ValueError("give exactly one of `prefill`, `decode` and `idle: true`.")
        return self

    @property
    def text(self) -> Text:
        return self.prefill or self.decode or Text()


class Schema(Spec):
    options: Options = Options()
    supplied: Supplied = Supplied()
    samples: tuple[RequestSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return (request.text for request in self.samples)
