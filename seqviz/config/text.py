"""A sample's text: a caption, a length or ids; and the tokenizers that turn captions into ids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from seqviz.config.decoding import decode
from seqviz.config.fields import Count, Section, shown
from seqviz.errors import SeqvizError, at
from seqviz.layout.parts import Ids

# Roughly how byte-pair tokenizers of the Qwen family cut text: common words whole, digits one by one.
_PIECE = re.compile(r"[A-Za-z]{1,9}|[!-/:-@\[-`{-~]{1,3}|[\u00c0-\u052f]{1,3}|\n+|\S")
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


@dataclass(frozen=True, eq=False)
class Tokenizer:
    name: str
    backend: Any

    @classmethod
    def from_json(cls, name: str, data: bytes) -> "Tokenizer":
        import tokenizers

        with at(name):
            text = decode(data)
            try:
                backend = tokenizers.Tokenizer.from_str(text)
            except Exception as error:  # the library raises nothing narrower
                raise SeqvizError(
                    f"this is not a tokenizer.json ({error}). Use the file from the model's folder."
                ) from None
        backend.no_truncation()
        backend.no_padding()
        return cls(name, backend)

    @classmethod
    def from_hub(cls, name: str) -> "Tokenizer":
        """The one place where seqviz uses the network, and only when the user names a model."""
        from huggingface_hub import hf_hub_download

        if not _HUB_NAME.fullmatch(name):
            raise SeqvizError(f"{shown(name)} is not a Hugging Face name. Write one like Qwen/Qwen3-VL-8B-Instruct.")
        try:
            path = hf_hub_download(name, "tokenizer.json")
        except Exception as error:  # offline, gated and missing models each raise something else
            raise SeqvizError(
                f"The tokenizer of {name} could not be fetched ({type(error).__name__}). "
                "Check the name and the network, or give its tokenizer.json."
            ) from None
        return cls.from_json(name, Path(path).read_bytes())

    def encode(self, caption: str) -> list[int]:
        try:
            return list(self.backend.encode(caption, add_special_tokens=False).ids)
        except Exception as error:  # the library raises nothing narrower
            raise SeqvizError(f"{self.name} cannot encode a caption ({error}). Pick another tokenizer.") from None


class Text(Section):
    caption: str | None = None
    length: Count | None = None
    ids: tuple[Count, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str) and value.strip().isdecimal():
            digits = value.strip()[:20]
            raise ValueError(
                f'"{digits}" in quotes could be a length or a caption. '
                f'Write {{length: {digits}}} or {{caption: "{digits}"}}.'
            )
        if isinstance(value, Mapping | Text):
            return value
        return {"caption" if isinstance(value, str) else "ids" if isinstance(value, list | tuple) else "length": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.caption, self.length, self.ids)) > 1:
            raise ValueError("give only one of caption, length and ids.")
        return self

    def token_ids(self, tokenizer: Tokenizer | None) -> Ids:
        if self.caption:
            return tokenizer.encode(self.caption) if tokenizer else range(estimate_length(self.caption))
        return self.ids or range(self.length or 0)


def estimate_length(caption: str) -> int:
    return len(_PIECE.findall(caption))
