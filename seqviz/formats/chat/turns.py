"""Find the turns of the conversations in a batch: which tokens belong to the system, user, assistant or a tool."""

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
from seqviz.core.run_lengths import Bools, Ints, ints, rolled, runs_to_flags
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.spans import SpanFinder, TurnSpan
from seqviz.formats.chat.well_known import FORMATS, VOCABULARIES
from seqviz.formats.chat.words import DecodedText, TokenDecoder

ROLES: tuple[Role, ...] = get_args(Role)
_TURNS_OF_BATCH: WeakKeyDictionary[Batch, "Turns | None"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class Turns:
    """A table of a batch's turns, in order. Each array has one entry for each turn.

    A turn consists of a header, a preamble, its words and an end marker. The arrays hold the index of the token at
    which each part begins, counted over the whole flattened batch; `TurnSpan` has a picture. Tokens between turns,
    such as a BOS or a newline, belong to no turn, and neither does text before a sample's first header.
    """

    role: Ints  # an index into `ROLES`
    start: Ints
    body: Ints  # after the header
    words: Ints  # after the preamble, such as an empty thinking block
    close: Ints  # where the end marker starts
    stop: Ints  # after the end marker
    ended: Bools  # whether the turn has an end marker
    markers: TurnMarkers
    decoded: DecodedText  # the text of the whole batch, in which padding takes up no bytes
    assumption: str = ""  # a sentence for the user, if the markers were guessed and not learnt from a template

    @classmethod
    def of(cls, batch: Batch) -> "Turns | None":
        """Find the batch's turns with its template's markers, or else well-known ones. None if neither finds any."""
        if batch not in _TURNS_OF_BATCH:
            _TURNS_OF_BATCH[batch] = _turns_of(batch)
        return _TURNS_OF_BATCH[batch]

    def __len__(self) -> int:
        return len(self.role)

    def spans(self) -> list[tuple[Role, int, int]]:
        """Return each turn's role, start and stop."""
        return list(zip([ROLES[role] for role in self.role], self.start.tolist(), self.stop.tolist(), strict=True))

    def having(self, *roles: Role) -> Bools:
        """Flag the turns that have one of these roles."""
        return np.array([role in roles for role in ROLES])[self.role]

    @cached_property
    def answer_tokens(self) -> Bools:
        """Flag the tokens that the assistant writes: those of its turns, less their headers."""
        is_answer = self.having("assistant")
        token_count = len(self.decoded.edges) - 1
        return runs_to_flags(self.body[is_answer], self.stop[is_answer], token_count)


def batch_markers(batch: Batch) -> TurnMarkers | None:
    """Return the markers that the batch's model config states, or else those learnt from its chat template."""
    model_config, tokenizer = batch.model_config, batch.context.tokenizer
    template = model_config.chat_template or (tokenizer.chat_template if tokenizer else "")
    return model_config.turn_markers or markers_of(template, _named_tokens(batch))


def _named_tokens(batch: Batch) -> dict[str, str]:
    """Collect the text of the special tokens that a template may print, such as `bos_token`."""
    config, tokenizer = batch.model_config, batch.context.tokenizer
    ids = {"bos_token": config.bos_token_id, "eos_token": next(iter(config.eos_token_id), None)}
    tokens = {
        name: config.token_strings[token_id] for name, token_id in ids.items() if token_id in config.token_strings
    }
    if tokenizer:
        tokens.update(tokenizer.named_tokens)
    return tokens


def _turns_of(batch: Batch) -> Turns | None:
    view = batch.view
    if view.ids is None:
        return None
    words = TokenDecoder.of(batch)
    if not batch.context.tokenizer and (vocabulary := _recognise_vocabulary(view.ids)):
        words = TokenDecoder({**vocabulary, **batch.model_config.token_strings})
    if words is None:
        return None
    # Padding is left out of the text. But a single padding token in the middle of a sample is kept, since it is
    # usually an EOS that was masked because it shares the pad token's id.
    ids, starts_sample = view.ids, view.boundaries.flags
    if view.padding.any():
        mid_sample = ~rolled(view.padding, 1) & ~rolled(view.padding, -1) & ~starts_sample & ~rolled(starts_sample, -1)
        ids = np.where(view.padding & ~mid_sample, NO_ID, ids)
    decoded = words.decode_all(ids)
    if (markers := batch_markers(batch)) and _has_header(markers, decoded.data, "user", "assistant"):
        return _find_turns(view, decoded, markers, assumption="")
    for name, markers in FORMATS.items():
        if _format_fits(markers, decoded.data):
            assumption = f"Turns are assumed from the well-known markers of {name}, not learnt from a chat template."
            return _find_turns(view, decoded, markers, assumption)
    return None


def _recognise_vocabulary(ids: Ints) -> dict[int, str]:
    """Return the token strings of the well-known vocabulary whose assistant header occurs in `ids`, if any does."""
    for header, strings in VOCABULARIES.items():
        starts = np.flatnonzero(ids[: max(len(ids) - len(header) + 1, 0)] == header[0])
        windows = ids[starts[:, None] + np.arange(len(header))]  # [candidates, header length]
        if (windows == header).all(axis=1).any():
            return strings
    return {}


def _has_header(markers: TurnMarkers, data: bytes, *roles: Role) -> bool:
    """Check whether the text contains a header of any of these roles."""
    return any(text.rstrip().encode() in data for role in roles for text in markers.headers.get(role, ()))


def _format_fits(markers: TurnMarkers, data: bytes) -> bool:
    """Check whether the text is in this format. Formats share headers, so an end marker or opening must occur too."""
    signs = markers.ends.get("user") or (*markers.ends.get("assistant", ()), markers.opening)
    has_sign = any(sign and sign.encode() in data for sign in signs)
    return has_sign and _has_header(markers, data, "user") and _has_header(markers, data, "assistant")


def _find_turns(view: TokenView, decoded: DecodedText, markers: TurnMarkers, assumption: str) -> Turns | None:
    """Find each sample's turns in the text, and convert their byte offsets to token indexes."""
    finder = SpanFinder(markers)
    spans: list[TurnSpan] = []
    for sample_start, sample_stop in pairwise(decoded.edges[view.boundaries.offsets].tolist()):
        spans += finder.find(decoded.data, sample_start, sample_stop)
    if not spans:
        return None
    role = ints([ROLES.index(span.role) for span in spans])
    start_byte, body_byte, words_byte, close_byte, stop_byte = ints([span[1:] for span in spans]).T
    ended = stop_byte > close_byte

    # A byte offset can fall inside a token. A token that straddles the start or stop of a turn is left out of it,
    # unless it holds some of an answer's words. One that straddles the start or end of the words counts as words.
    start = decoded.token_at(start_byte)
    start += decoded.edges[start] < start_byte
    close = decoded.token_from(close_byte)
    close -= (role != ROLES.index("assistant")) & ~ended & (decoded.edges[close] > close_byte)
    stop = decoded.token_from(stop_byte)
    stop -= decoded.edges[stop] > stop_byte
    return Turns(
        role=role,
        start=np.minimum(start, close),
        body=np.clip(decoded.token_at(body_byte), start, close),
        words=np.clip(decoded.token_at(words_byte), start, close),
        close=close,
        stop=np.maximum(stop, close),
        ended=ended,
        markers=markers,
        decoded=decoded,
        assumption=assumption,
    )
