"""Decodes a batch's tokens into short words, for axes, hover labels and tables."""

import numpy as np

from seqviz.analysis.compare.matching import UnionAxis
from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit.ticks import Decode
from seqviz.formats.chat.words import TokenDecoder


def decoder_for(batch: Batch) -> Decode | None:
    """Make the function that gives the words of a batch's tokens. Return None if there is nothing to decode with."""
    words, layout = TokenDecoder.of(batch), batch.layout
    if words is None:
        return None

    def decode(indexes: Ints) -> list[str]:
        tokens = layout.tokens(indexes)
        contents, content = np.unique(layout.segments.content[tokens.segment], return_inverse=True)
        # A text of which a config gives only the length has made-up ids, whose words would mislead.
        made_up = np.array([isinstance(layout.ids[number], range) for number in contents.tolist()], dtype=bool)
        ids = np.where(made_up[content], NO_ID, layout.token_ids(tokens))
        return [word_of(words, token_id) for token_id in ids.tolist()]

    return decode


def word_of(words: TokenDecoder, token_id: int) -> str:
    """Decode one id, or return "" if it is unknown. A space shows as a dot, since " the" and "the" are two tokens."""
    return visible(words.piece(token_id)).replace(" ", "·") if token_id >= 0 and words.knows(token_id) else ""


def union_decoder(union: UnionAxis, a: Decode | None, b: Decode | None) -> Decode | None:
    """Decode tokens on a comparison's union axis with A's words, and with B's for the tokens that A lacks."""
    if not (a or b):
        return None

    def decode(indexes: Ints) -> list[str]:
        words = np.full(len(indexes), "", dtype=object)
        for decode_side, runs in ((b, union.in_b), (a, union.in_a)):
            places, present = runs.find(indexes)
            if decode_side and present.any():
                words[present] = decode_side(places[present])
        return list(words)

    return decode
