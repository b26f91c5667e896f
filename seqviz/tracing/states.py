"""What a step carries between tokens other than by attention: a recurrent state, or a convolution."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import move_tokens
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, ints, true_runs
from seqviz.tracing.documents import Documents
from seqviz.tracing.gradients import Gradients
from seqviz.tracing.steps import ForwardStep

Path = Literal["recurrent", "convolution"]

# A short reach is a convolution's, even if it is written as shifts and sums.
_SHORT = 8
_ATTENDS = re.compile(r"Attention|Attn")
_CARRIES = re.compile(r"Mamba|Linear_?Att|Delta|Lightning|Rwkv|Recurr|Retention|LSTM|GRU|SSM", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class State:
    kind: Path
    blocks: Blocks  # all that it can carry
    leak_path: Path  # a recurrent layer may reset its state, and still leak through its convolution


def _class_names(step: ForwardStep) -> str:
    return " ".join(type(each).__name__ for each in step.module.modules()) if step.module else ""


def hides_attention(step: ForwardStep) -> bool:
    """Whether it mixes tokens by an attention kernel that was not seen, as far as its classes' names tell."""
    names = _class_names(step)
    return bool(_ATTENDS.search(names)) and not (_CARRIES.search(names) or step.scanned or step.convolved or step.fused)


def state_of(step: ForwardStep, gradients: Gradients, documents: Documents) -> State | None:
    """For a step without attention. None if it treats each token alone."""
    starts, stops = documents.spans
    longest, length = int(np.argmax(stops - starts)), len(documents.real)
    first, last = int(starts[longest]), int(stops[longest]) - 1
    row = documents.view.row_of(ints([first]))[0]
    in_row = np.arange(*documents.view.row_edges[row : row + 2])

    def read_by(query: int) -> Ints:
        return in_row[gradients.read_within(step, indexes_to_flags(ints([query]), length))[in_row]] - query

    back, ahead = -int(read_by(last).min(initial=0)), int(read_by(first).max(initial=0))
    if not back and not ahead and last > first:
        return None
    reached, crossed = _crossings(step, gradients, documents, None)
    reach = max(back, ahead)
    if not reach and not crossed.any():
        return None
    # In a document shorter than the kernel, a state reaches no further than a convolution.
    is_open = reach >= last - first
    is_short = (
        reach <= step.convolved
        if step.convolved
        else 0 < reach <= _SHORT and back not in (last - first, last - in_row[0])
    )
    if is_short and not step.scanned and not (is_open and _CARRIES.search(_class_names(step))):
        back = max(back, step.convolved) if is_open and not ahead else back
        return State("convolution", _carried(documents, reached, crossed, back, ahead), "convolution")
    path = _path(step, documents, crossed)
    blocks = _carried(documents, reached, crossed, length * (back > 0 or not ahead), length * (ahead > 0), path)
    return State("recurrent", blocks, path)


def state_beside_attention(step: ForwardStep, mask: Mask, gradients: Gradients, documents: Documents) -> State | None:
    """What crosses documents in a step although its mask does not, as where Mamba runs beside attention."""
    reached, crossed = _crossings(step, gradients, documents, mask)
    if not crossed.any():
        return None
    path = _path(step, documents, crossed)
    return State(path, _carried(documents, reached, crossed, len(crossed), 0, path), path)


def _crossings(step: ForwardStep, gradients: Gradients, documents: Documents, mask: Mask | None) -> tuple[Bools, Bools]:
    """The tokens that are read at all, and those that a neighbouring document reads other than by the mask."""
    reached, crossed = documents.real.copy(), np.zeros_like(documents.real)
    for parity in range(min(2, documents.count)):
        queries = documents.real & (documents.order % 2 == parity)
        read = gradients.read_within(step, queries)
        read &= ~mask.seen_by(queries) if mask else True
        reached |= read
        crossed |= read & documents.real & ~queries
    return reached, crossed


def _path(step: ForwardStep, documents: Documents, crossed: Bools) -> Path:
    """A convolution alone reads only the last few tokens of the document before."""
    starts, stops = documents.spans
    tokens = np.flatnonzero(crossed)
    own = documents.order[tokens]
    depth = int((stops[own] - tokens).max(initial=0))
    if not 0 < depth <= (step.convolved or _SHORT * (not step.scanned)):
        return "recurrent"
    # If whole documents are that short, the reach does not tell.
    is_plain = step.convolved and not step.scanned and not _CARRIES.search(_class_names(step))
    return "convolution" if is_plain or depth < (stops - starts)[own].max() else "recurrent"


def _carried(
    documents: Documents, reached: Bools, crossed: Bools, back: int, ahead: int, path: Path = "recurrent"
) -> Blocks:
    """A band over each run of documents that read each other, without the padding that nothing reads."""
    (starts, stops), view = documents.spans, documents.view
    is_read, row = np.bincount(documents.order[crossed], minlength=documents.count) > 0, view.row_of(starts)
    joined = (is_read[:-1] | (back == 0)) & (is_read[1:] | (ahead == 0))
    if back and ahead:
        # At the end of a row, a document may be read from the other side only.
        alone = np.bincount(row)[row] == 1
        joined &= (row[:-1] == row[1:]) | alone[:-1] | alone[1:]
    opening = np.maximum(view.row_edges[row], np.append(0, stops[:-1]))
    closing = np.append(opening[1:], len(reached))
    if path == "convolution":
        # The state starts afresh, and keeps what the convolution brought in.
        read_from = opening.copy()
        tokens = np.flatnonzero(crossed & (documents.order < documents.count - 1))
        np.minimum.at(read_from, documents.order[tokens] + 1, tokens)
        blocks = Blocks.of(opening, closing, read_from, closing, Reason.GIVEN, ahead, -back)
    else:
        first = np.flatnonzero(np.append(True, ~joined))
        start, stop = opening[first], np.append(opening[first[1:]], len(reached))
        blocks = Blocks.of(start, stop, start, stop, Reason.GIVEN, ahead, -back)
    start, stop = true_runs(reached)
    return move_tokens(blocks, start, stop - start, start)
