"""The text by which a chat template sets turns apart."""

from typing import Annotated, Literal

from pydantic import Field

from seqviz.core.validation.fields import Flag, StrictModel

Role = Literal["system", "user", "assistant", "tool"]
MARKER_CHARACTERS = 400
_Texts = Annotated[tuple[Annotated[str, Field(min_length=1, max_length=MARKER_CHARACTERS)], ...], Field(max_length=32)]


class TurnMarkers(StrictModel):
    """The strings that start and end each role's turns. They are text and not ids, so they suit any tokenizer."""

    headers: dict[Role, _Texts]
    ends: dict[Role, _Texts] = Field(default_factory=dict)  # without any, a role's turn ends at the next header
    preambles: _Texts = ()  # what may stand between an answer's header and its words, such as an empty thinking block
    opening: Annotated[str, Field(max_length=MARKER_CHARACTERS)] = ""  # before a conversation's first turn only
    # Whether the template's `{% generation %}` blocks cover an answer's header, and its end. None if it has no blocks.
    marks_header: Flag | None = None
    marks_end: Flag | None = None
