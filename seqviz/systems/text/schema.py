"""The config of a batch of prompts and answers, or of conversations."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel, Word, display_value, normalize_word
from seqviz.formats.config.stated_mask import StatedMask

Batching = Literal["right_padded", "left_padded", "padding_free", "concatenated"]
MODES: tuple[Batching, ...] = get_args(Batching)
TrainOn = Literal["assistant", "last_assistant", "all"]
TEMPLATES = ("chatml", "llama3", "gemma", "mistral")


class Options(StrictModel):
    """The `options` of a `layout: tokens` config. docs/systems/text.md describes each one."""

    mode: Annotated[Batching, Word] = "right_padded"
    round_to: Size = 1
    pad_token_id: Count = 0
    train_on_prompt: Flag = False
    max_length: Size | None = None
    truncation: Annotated[Literal["keep_start", "keep_end"], Word] = "keep_start"
    train_on: Annotated[TrainOn, Word] = "assistant"
    chat_template: str = ""  # by default, the tokenizer's
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)

    @field_validator("chat_template")
    @classmethod
    def _name_or_jinja(cls, text: str) -> str:
        if "{{" in text or "{%" in text:
            return text
        if normalize_word(text) not in ("", *TEMPLATES):
            raise ValueError(
                f"{display_value(text)} is no template. Give its Jinja text, or one of {', '.join(TEMPLATES)}."
            )
        return normalize_word(text)

    @property
    def trained_turns(self) -> TrainOn:
        """The turns of a conversation that have labels. `train_on_prompt` overrides `train_on`."""
        return "all" if self.train_on_prompt else self.train_on

    @property
    def padded(self) -> bool:
        """Whether each sample has a row of its own."""
        return self.mode in ("right_padded", "left_padded")


class Message(BaseModel):
    """A chat message as transformers takes it. Other keys, such as `tool_calls`, go to the template unchanged."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    role: Annotated[Literal["system", "developer", "user", "assistant", "tool"], Word]
    content: Any = ""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        """Accept `{user: Hello}` for `{role: user, content: Hello}`."""
        if not isinstance(value, Mapping):
            raise ValueError(f"{display_value(value)} is no message. Write {{role: user, content: …}}, or {{user: …}}.")
        if len(value) == 1 and "role" not in value and "content" not in value:
            [(role, content)] = value.items()
            return {"role": role, "content": content}
        if not value.keys() & {"content", "tool_calls"}:
            raise ValueError("this message has no `content`. Give its text.")
        return value

    @field_validator("content")
    @classmethod
    def _text_or_parts(cls, content: Any) -> Any:
        """Accept text, or a list of parts such as `{type: text, text: Hello}`."""
        if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
            return content
        if isinstance(content, bool | list | Mapping):
            raise ValueError(f"{display_value(content)} is no text. Put it in quotes.")
        return "" if content is None else str(content)


class SampleSpec(StrictModel):
    """One entry of `samples`: a prompt and an answer, or a conversation."""

    prompt: Text = Text()
    answer: Text = Text()
    messages: tuple[Message, ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    repeat: Size = 1

    @model_validator(mode="after")
    def _messages_or_prompt(self) -> Self:
        if self.messages and self.model_fields_set & {"prompt", "answer"}:
            raise ValueError("give either `messages`, or a `prompt` and an `answer`.")
        return self


class Schema(Spec):
    options: Options = Options()
    attention: StatedMask = StatedMask()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return (text for sample in self.samples for text in (sample.prompt, sample.answer))
