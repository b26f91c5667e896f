"""A sample's text: a caption, a length or ids."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from seqviz.core.layout.parts import Ids
from seqviz.core.tokenizer import Tokenizer
from seqviz.core.validation.fields import Count, StrictModel

# Roughly how byte-pair tokenizers of the Qwen family cut text: common words whole, digits one by one.
_PIECE = re.compile(r"[A-Za-z]{1,9}|[!-/:-@\[-`{-~]{1,3}|[\u00c0-\u052f]{1,3}|\n+|\S")


class Text(StrictModel):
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
        if isinstance(value, str):
            return {"caption": value}
        if isinstance(value, list | tuple):
            return {"ids": value}
        return {"length": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.caption, self.length, self.ids)) > 1:
            raise ValueError("give only one of caption, length and ids.")
        return self

    def token_ids(self, tokenizer: Tokenizer | None) -> Ids:
        """Return the text's ids. Where only a length is known or estimated, a `range` stands in for them."""
        if self.caption:
            return tokenizer.encode(self.caption) if tokenizer else range(estimate_length(self.caption))
        return self.ids or range(self.length or 0)


def estimate_length(caption: str) -> int:
    """Estimate how many tokens a caption has, for when no tokenizer is loaded."""
    return len(_PIECE.findall(caption))
