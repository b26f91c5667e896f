"""Text that is trained by predicting the next token, as one causal split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from seqviz.core.layout.parts import Ids, Kind, Loss, Modality, Mode, Placement, Segment, Split

PROMPT = Kind(Modality.TEXT, "prompt", "token", role="prompt")
ANSWER = Kind(Modality.TEXT, "answer", "token", role="answer")


class TextPart(NamedTuple):
    """Consecutive tokens of one kind. The model is trained to predict either all of them or none."""

    kind: Kind
    item: int
    ids: Ids
    trained: bool


def text_split(parts: Sequence[TextPart]) -> Split:
    """Lay out the parts of one sample end to end.

    A token has loss when the token after it is trained on. So the prompt's last token has loss, and the answer's last
    token has none.
    """
    parts = [part for part in parts if len(part.ids)]
    segments = []
    part_start = 0
    tokens_placed = Counter[tuple[Kind, int]]()  # by item, since an item may come in several parts
    for index, (kind, item, ids, trained) in enumerate(parts):
        size, first = len(ids), tokens_placed[kind, item]
        has_next = index + 1 < len(parts)
        last_has_loss = has_next and parts[index + 1].trained
        if has_next and last_has_loss == trained:
            spans = [(0, size, trained)]
        else:
            spans = [(0, size - 1, trained), (size - 1, size, last_has_loss)]
        placement = Placement(part_start - first)
        for start, stop, has_loss in spans:
            if start < stop:
                loss = Loss.CROSS_ENTROPY if has_loss else Loss.NONE
                segments.append(
                    Segment(kind, stop - start, placement, item, first + start, loss=loss, ids=ids[start:stop])
                )
        tokens_placed[kind, item] += size
        part_start += size
    return Split(Mode.CAUSAL, segments, "text")
