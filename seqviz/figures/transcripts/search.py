"""Searches a transcript for text, however the tokenizer has split it."""

import re
from itertools import islice

import numpy as np

from seqviz.core import limits
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.figures.transcripts.speakers import MOST_TOKENS
from seqviz.figures.transcripts.transcript import Transcript
from seqviz.formats.chat.words import DecodedText

MOST_MATCHES = 10_000
_SIGNS = {"↵": "\n", "⇥": "\t"}  # users may paste these from a transcript


def decode_transcript(transcript: Transcript) -> DecodedText:
    """Decode all the batch's text into one byte string, to search in. Folded runs are left out."""
    batch, decoder = transcript.batch, transcript.decoder
    limits.require_within(batch.layout.length, MOST_TOKENS, "tokens to search", "Open a smaller batch.")
    ids = NO_ID if batch.view.ids is None else batch.view.ids
    return decoder.words.decode_all(np.where(np.repeat(decoder.folded, batch.layout.segments.length), NO_ID, ids))


def matches(transcript: Transcript, decoded: DecodedText, text: str) -> Ints:
    """Find `text` in the decoded batch, ignoring case. A typed `\\n` matches a newline.

    Returns:
        The start and stop tokens of every match that lies in one row, in reading order.  [matches, 2]
    """
    letters = (_SIGNS.get(letter, letter) for letter in text.replace("\\n", "\n"))
    # On bytes, re.IGNORECASE folds only ASCII, so every letter lists its cases.
    pattern = "".join(f"(?:{'|'.join(map(re.escape, {letter, letter.lower(), letter.upper()}))})" for letter in letters)
    hits = re.finditer(pattern.encode(errors="replace"), decoded.data) if text else iter(())
    byte_spans = ints([hit.span() for hit in islice(hits, MOST_MATCHES)]).reshape(-1, 2)
    start, stop = decoded.token_at(byte_spans[:, 0]), decoded.token_from(byte_spans[:, 1])

    row_edges, pages = transcript.batch.layout.row_offsets, transcript.pages
    in_one_row = find_run(row_edges, start) == find_run(row_edges, stop - 1)
    spans = np.stack([start, stop], axis=1)[in_one_row & pages.shows(start)]
    return spans[np.argsort(pages.places(spans[:, 0]), kind="stable")]
