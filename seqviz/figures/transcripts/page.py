"""One page of a transcript, ready to be written as HTML or for a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from seqviz.core.layout import Finding
from seqviz.figures.transcripts.pieces import Piece
from seqviz.figures.transcripts.sections import Passage, TranscriptSection


@dataclass(frozen=True)
class Turn:
    """One turn of a conversation. Text that is no conversation is one turn for each sample, with an empty role."""

    role: str
    pieces: tuple[Piece, ...]
    opens: str = ""  # the title of the sample that starts at this turn, if the row has several samples
    findings: tuple[Finding, ...] = ()  # the findings whose first token is in this turn


@dataclass(frozen=True)
class Excerpt:
    """The part of a passage that is on one page, decoded into turns."""

    passage: Passage
    summary: str
    turns: tuple[Turn, ...]

    @property
    def pieces(self) -> Iterator[Piece]:
        return (piece for turn in self.turns for piece in turn.pieces)


@dataclass(frozen=True)
class TranscriptPage:
    sections: tuple[tuple[TranscriptSection, tuple[Excerpt, ...]], ...]
    marks: dict[Piece, str]  # for a piece with findings, the highest severity among them

    @property
    def excerpts(self) -> Iterator[Excerpt]:
        return (excerpt for _, excerpts in self.sections for excerpt in excerpts)


def advantage_text(value: float) -> str:
    # Adding 0 turns −0.0 into 0.0.
    return f"advantage {value + 0:+.3g}".replace("-", "−").replace("+nan", "NaN")
