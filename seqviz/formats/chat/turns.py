"""The turns of the conversations in a batch."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import get_args
from weakref import WeakKeyDictionary

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import TokenView
from seqviz.core.model.turn_markers import Role, TurnMarkers
from seqviz.core.run_lengths import Bools, Ints, ints, runs_to_flags
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.spans import SpanFinder, TurnSpan
from seqviz.formats.chat.well_known import FORMATS, VOCABULARIES
from seqviz.formats.chat.words import Spelling, Words

ROLES: tuple[Role, ...] = get_args(Role)
_OF_BATCH: WeakKeyDictionary[Batch, "Turns | None"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class Turns:
    """One entry for each turn, in order, as tokens on the batch's flat axis.

    A turn is its header, a preamble, its words and its end marker. What lies between turns, such as a BOS or a
    newline, is in none, and nor is the text before a document's first header.
    """

    role: Ints  # an index into `ROLES`
    start: Ints
    body: Ints  # after the header
    words: Ints  # after the preamble, such as an empty thinking block
    close: Ints  # where the end marker starts
    stop: Ints
    ended: Bools  # whether it has an end marker
    markers: TurnMarkers
    spelling: Spelling  # of the whole batch, with nothing for padding
    assumption: str = ""  # in words, where the markers are not those of the batch's own template

    @classmethod
    def of(cls, batch: Batch) -> "Turns | None":
        """By its template's markers, else by well-known ones. None where neither finds a turn."""
        if batch not in _OF_BATCH:
            _OF_BATCH[batch] = _turns_of(batch)
        return _OF_BATCH[batch]

    def __len__(self) -> int:
        return len(self.role)

    def spans(self) -> list[tuple[Role, int, int]]:
        """Each turn's role, start and stop."""
        return list(zip([ROLES[each] for each in self.role], self.start.tolist(), self.stop.tolist(), strict=True))

    def having(self, *roles: Role) -> Bools:
        return np.isin(self.role, [ROLES.index(role) for role in roles])

    @cached_property
    def answer_tokens(self) -> Bools:
        """Every token of an answer, after its header."""
        own = self.having("assistant")
        return runs_to_flags(self.body[own], self.stop[own], len(self.spelling.edges) - 1)


def own_markers(batch: Batch) -> TurnMarkers | None:
    """Those that the batch states, or that its template gives."""
    model_config, tokenizer = batch.model_config, batch.context.tokenizer
    template = model_config.chat_template or (tokenizer.chat_template if tokenizer else "")
    return model_config.turn_markers or markers_of(template, _named_tokens(batch))


def _named_tokens(batch: Batch) -> dict[str, str]:
    model_config = batch.model_config
    ids = {"bos_token": model_config.bos_token_id, "eos_token": next(iter(model_config.eos_token_id), None)}
    stated = {
        name: model_config.token_strings[each] for name, each in ids.items() if each in model_config.token_strings
    }
    return {**stated, **(batch.context.tokenizer.named_tokens if batch.context.tokenizer else {})}


def _turns_of(batch: Batch) -> Turns | None:
    view = batch.view
    if view.ids is None:
        return None
    words = Words.of(batch)
    if not batch.context.tokenizer and (known := _by_ids(view.ids)):
        words = Words({**known, **batch.model_config.token_strings})
    if words is None:
        return None
    # A lone hidden token between real ones is still part of the text, such as an EOS that shares the pad's id.
    lone = (
        ~np.roll(view.padding, 1)
        & ~np.roll(view.padding, -1)
        & ~view.boundaries.flags
        & ~np.roll(view.boundaries.flags, -1)
    )
    spelling = words.spelt(np.where(view.padding & ~lone, NO_ID, view.ids))
    if (markers := own_markers(batch)) and _occurs(markers, spelling.data, "user", "assistant"):
        return _found(view, spelling, markers, "")
    for name, markers in FORMATS.items():
        if _fits(markers, spelling.data):
            assumption = f"Turns are assumed from the well-known markers of {name}, not learnt from a chat template."
            return _found(view, spelling, markers, assumption)
    return None


def _by_ids(ids: Ints) -> dict[int, str]:
    for header, strings in VOCABULARIES.items():
        places = np.flatnonzero(ids[: max(len(ids) - len(header) + 1, 0)] == header[0])
        if (ids[places[:, None] + np.arange(len(header))] == header).all(axis=1).any():
            return strings
    return {}


def _occurs(markers: TurnMarkers, data: bytes, *roles: Role) -> bool:
    return any(text.rstrip().encode() in data for role in roles for text in markers.headers.get(role, ()))


def _fits(markers: TurnMarkers, data: bytes) -> bool:
    """Formats share headers, so a guess also needs a sign of its own."""
    signs = markers.ends.get("user") or (*markers.ends.get("assistant", ()), markers.opening)
    has_sign = any(sign and sign.encode() in data for sign in signs)
    return has_sign and _occurs(markers, data, "user") and _occurs(markers, data, "assistant")


def _found(view: TokenView, spelling: Spelling, markers: TurnMarkers, assumption: str) -> Turns | None:
    finder, spans = SpanFinder(markers), list[TurnSpan]()
    for start, stop in pairwise(spelling.edges[view.boundaries.offsets].tolist()):
        spans += finder.find(spelling.data, start, stop)
    if not spans:
        return None
    role = ints([ROLES.index(span.role) for span in spans])
    start_at, body_at, words_at, close_at, stop_at = ints([span[1:] for span in spans]).T
    # A token that straddles two parts goes with an answer's words, and otherwise with neither part.
    start = spelling.token_at(start_at)
    start += spelling.edges[start] < start_at
    close, stop = spelling.token_from(close_at), spelling.token_from(stop_at)
    close -= (role != ROLES.index("assistant")) & (stop_at == close_at) & (spelling.edges[close] > close_at)
    body, words = (np.clip(spelling.token_at(each), start, close) for each in (body_at, words_at))
    return Turns(
        role=role,
        start=np.minimum(start, close),
        body=body,
        words=words,
        close=close,
        stop=np.maximum(stop - (spelling.edges[stop] > stop_at), close),
        ended=stop_at > close_at,
        markers=markers,
        spelling=spelling,
        assumption=assumption,
    )
