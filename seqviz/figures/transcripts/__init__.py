"""A batch as running text, in which the trained tokens and the findings are marked.

How a transcript is made, in order:

    sections.py    orders the rows: one by one, or in preference pairs or groups
    pages.py       cuts them into pages
    speakers.py    breaks a row into chat turns
    pieces.py      decodes tokens into pieces of text
    page.py        holds the result for one page
    markup.py      writes it as HTML, and terminal.py as plain text

`Transcript`, in transcript.py, runs those steps.
"""

from seqviz.figures.transcripts.transcript import Transcript, transcript

__all__ = ["Transcript", "transcript"]
