"""The config of a batch of prompts and answers."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import Field

from seqviz.config.fields import Count, Flag, Section, Size, Word
from seqviz.config.schema import Spec
from seqviz.config.text import Text

Batching = Literal["right_padded", "left_padded", "padding_free", "concatenated"]
MODES: tuple[Batching, ...] = get_args(Batching)


class Options(Section):
    mode: Annotated[Batching, Word] = "right_padded"
    round_to: Size = 1
    pad_token_id: Count = 0
    train_on_prompt: Flag = False

    @property
    def padded(self) -> bool:
        """Whether each sample has a row of its own."""
        return self.mode in ("right_padded", "left_padded")


class SampleSpec(Section):
    prompt: Text = Text()
    answer: Text = Text()
    repeat: Size = 1


class Schema(Spec):
    options: Options = Options()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return (text for sample in self.samples for text in (sample.prompt, sample.answer))
