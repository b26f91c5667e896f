"""The schema of a `layout: speculative` config, which describes one step of speculative decoding."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel


class Options(StrictModel):
    max_seq_len: Size | None = None  # the width of the padded grid; by default, that of the longest request
    draft_width: Size | None = None  # the most tokens that a decoding request may have


class Supplied(StrictModel):
    """Values that an engine passes to the operator. They follow from the lengths, so give them only to check them."""

    cum_offsets: tuple[Count, ...] | None = None
    token_num: Count | None = None


class RequestSpec(StrictModel):
    """One request, in exactly one of the three phases."""

    prefill: Text | None = None  # the prompt
    decode: Text | None = None  # the last accepted token, then the drafts
    idle: Flag = False
    cached: Count = 0  # the tokens already in the KV cache
    repeat: Size = 1

    @model_validator(mode="after")
    def _require_one_phase(self) -> Self:
        phases = [self.prefill is not None, self.decode is not None, self.idle]
        if phases.count(True) != 1:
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
