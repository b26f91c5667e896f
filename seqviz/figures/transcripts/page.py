"""One page of a transcript, ready to be written as HTML or for a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from seqviz.core.layout import Finding
from seqviz.figures.transcripts.pieces import Piece
from seqviz.figures.transcripts.sections import Passage, TranscriptSection


@dataclass(frozen=True)
class Turn:
    role: str
    pieces: tuple[Piece, ...]
    opens: str = ""  # the title of the sample that starts here, in a row of several
    findings: tuple[Finding, ...] = ()  # those whose first token is here


@dataclass(frozen=True)
class Excerpt:
    """What a page has of a passage."""

    passage: Passage
    summary: str
    turns: tuple[Turn, ...]

    @property
    def pieces(self) -> Iterator[Piece]:
        return (piece for turn in self.turns for piece in turn.pieces)


@dataclass(frozen=True)
class TranscriptPage:
    sections: tuple[tuple[TranscriptSection, tuple[Excerpt, ...]], ...]
    marks: dict[Piece, str]  # the severity of the gravest finding on each

    @property
    def excerpts(self) -> Iterator[Excerpt]:
        return (excerpt for _, own in self.sections for excerpt in own)


def advantage_text(value: float) -> str:
    return f"advantage {value + 0:+.3g}".replace("-", "−").replace("+nan", "NaN")
