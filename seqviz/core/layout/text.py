"""Text that is trained by predicting the next token, as one causal split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from seqviz.core.layout.parts import Ids, Kind, Loss, Modality, Mode, Placement, Segment, Split

PROMPT = Kind(Modality.TEXT, "prompt", "token", role="prompt")
ANSWER = Kind(Modality.TEXT, "answer", "token", role="answer")


class TextPart(NamedTuple):
    """Tokens of one kind that are all trained on, or all not."""

    kind: Kind
    item: int
    ids: Ids
    trained: bool


def text_split(parts: Sequence[TextPart]) -> Split:
    """Lay out the parts of one sample end to end.

    A token has the loss when the next one is trained on: the prompt's last does, and the answer's last does not.
    """
    runs = [part for part in parts if len(part.ids)]
    segments, start = [], 0
    placed = Counter[tuple[Kind, int]]()
    for number, (kind, item, ids, trained) in enumerate(runs, 1):
        size, first = len(ids), placed[kind, item]
        last = number < len(runs) and runs[number].trained
        whole = number < len(runs) and last == trained
        for a, b, scored in [(0, size, trained)] if whole else [(0, size - 1, trained), (size - 1, size, last)]:
            if a < b:
                loss, place = Loss.CROSS_ENTROPY if scored else Loss.NONE, Placement(start - first)
                segments.append(Segment(kind, b - a, place, item, first + a, loss=loss, ids=ids[a:b]))
        placed[kind, item] += size
        start += size
    return Split(Mode.CAUSAL, segments, "text")
