"""The words of a batch's tokens, for axes, hover labels and tables."""

import numpy as np

from seqviz.analysis.compare.matching import Union
from seqviz.core.batch import Batch
from seqviz.core.escaping import visible
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints
from seqviz.figures.kit.ticks import Decode
from seqviz.formats.chat.words import Words


def decoder_for(batch: Batch) -> Decode | None:
    """None without a tokenizer or token strings. A space reads as a dot, since " the" and "the" are two tokens."""
    words, layout = Words.of(batch), batch.layout
    if words is None:
        return None

    def spell(indexes: Ints) -> list[str]:
        tokens = layout.tokens(indexes)
        contents, content = np.unique(layout.segments.content[tokens.segment], return_inverse=True)
        # A text of which a config gives only the length has made-up ids, whose words would mislead.
        made_up = np.array([isinstance(layout.ids[each], range) for each in contents.tolist()], dtype=bool)
        ids = np.where(made_up[content], NO_ID, layout.token_ids(tokens))
        return [word_of(words, each) for each in ids.tolist()]

    return spell


def word_of(words: Words, token_id: int) -> str:
    return visible(words.piece(token_id)).replace(" ", "·") if token_id >= 0 and words.knows(token_id) else ""


def union_spell(union: Union, a: Decode | None, b: Decode | None) -> Decode | None:
    """A's words, and B's for the tokens that A lacks."""
    if not (a or b):
        return None

    def spell(indexes: Ints) -> list[str]:
        words = np.full(len(indexes), "", dtype=object)
        for own, runs in ((b, union.in_b), (a, union.in_a)):
            places, found = runs.find(indexes)
            if own and found.any():
                words[found] = own(places[found])
        return list(words)

    return spell
