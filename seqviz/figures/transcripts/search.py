"""Finding text among a batch's tokens, wherever they cut it."""

import re
from itertools import islice

import numpy as np

from seqviz.core import limits
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.figures.transcripts.speakers import MOST_TOKENS
from seqviz.figures.transcripts.transcript import Transcript
from seqviz.formats.chat.words import Spelling

MOST_MATCHES = 10_000
_SIGNS = {"↵": "\n", "⇥": "\t"}


def spelling_of(transcript: Transcript) -> Spelling:
    """Of the tokens that show as text. Folded runs are not searched."""
    batch, speller = transcript.batch, transcript.decoder
    limits.require_within(batch.layout.length, MOST_TOKENS, "tokens to search", "Open a smaller batch.")
    ids = NO_ID if batch.view.ids is None else batch.view.ids
    return speller.words.spelt(np.where(np.repeat(speller.folded, batch.layout.segments.length), NO_ID, ids))


def matches(transcript: Transcript, spelling: Spelling, text: str) -> Ints:
    """[matches, 2]: starts and stops, in the order of reading. Case is ignored, and `\\n` is a newline."""
    letters = (_SIGNS.get(each, each) for each in text.replace("\\n", "\n"))
    pattern = "".join(f"(?:{'|'.join(map(re.escape, {each, each.lower(), each.upper()}))})" for each in letters)
    found = re.finditer(pattern.encode(errors="replace"), spelling.data) if text else iter(())
    spans = ints([each.span() for each in islice(found, MOST_MATCHES)]).reshape(-1, 2)
    start, stop = spelling.token_at(spans[:, 0]), spelling.token_from(spans[:, 1])
    rows, pages = transcript.batch.layout.row_offsets, transcript.pages
    spans = np.stack([start, stop], axis=1)[(find_run(rows, start) == find_run(rows, stop - 1)) & pages.shows(start)]
    return spans[np.argsort(pages.places(spans[:, 0]), kind="stable")]
