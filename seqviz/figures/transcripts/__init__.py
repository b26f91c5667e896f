"""A batch as running text, with the tokens that it trains on."""

from seqviz.figures.transcripts.transcript import Transcript, transcript

__all__ = ["Transcript", "transcript"]
