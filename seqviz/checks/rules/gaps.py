"""Padding.

Padding where it should not be, and real tokens that are taken for it.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.conversation import Conversation, before, counts_in, require_causal
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.checks.streams import hidden_text
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, rolled, runs_to_flags, true_runs

_UNREAD = "No token reads it in training, though all do at inference."
_BY_LENGTHS = (
    "Build the mask from the lengths, not from `input_ids != pad_token_id`; or give padding a token of its own."
)


@rule("padding-has-loss", "warning", topic="layout", explains="label-wrong", trusts=("labels",))
def padding_has_loss(case: Case) -> Iterator[Hit]:
    """The model is trained to predict padding, which dilutes the loss.

    Needs: A mask, or `pad_token_id`
    """
    require_causal(case)
    view, ids, targets, pad = case.view, case.ids, case.targets, case.model_config.pad_token_id
    is_target = rolled(view.loss_mask & (targets == rolled(ids, -1)), 1)
    is_target[view.row_edges[:-1]] = False
    padding = view.padding if view.splits or case.is_specified else view.padding | _kept_pads(case)
    taught = padding & is_target
    # One alone may be an EOS that shares the pad's id.
    taught &= rolled(taught, 1) | rolled(taught, -1)
    yield Hit(
        taught,
        lambda at: (
            f"The model is trained to predict padding, at {at}"
            f"{'' if view.padding[at.index] else ', which the mask keeps'}. These easy tokens dilute the loss."
        ),
        "Set the labels of padding to -100, or its loss_mask to 0.",
    )
    if pad is None and not taught.any() and not case.is_specified:
        last = view.row_edges[1:][np.diff(view.row_edges) > 2] - 1
        if (is_target[last] & (ids[last] == ids[last - 1]) & (ids[last] == ids[last - 2])).any():
            raise LackingError("pad_token_id")


def _kept_pads(case: Case) -> Bools:
    """Runs of the pad's id at either end of a document, whatever the mask says."""
    view, model_config = case.view, case.model_config
    start, stop = true_runs((case.ids == model_config.pad_token_id) | view.padding, view.document)
    opening, closing = view.boundaries.flags[start], np.append(view.boundaries.flags, True)[stop]
    start = start + (~opening & (model_config.pad_token_id in model_config.eos_token_id))
    stop = stop - (~closing & (model_config.pad_token_id == model_config.bos_token_id))
    return runs_to_flags(start[opening | closing], stop[opening | closing], view.length)


def _between(chat: Conversation, flags: Bools) -> tuple[Ints, Ints]:
    """The runs of flagged tokens that have another token of their row on each side."""
    edges = chat.view.row_edges
    start, stop = true_runs(flags, np.cumsum(indexes_to_flags(edges[:-1], len(flags))))
    inner = ~np.isin(start, edges) & ~np.isin(stop, edges)
    return start[inner], stop[inner]


def _are_pads(chat: Conversation, start: Ints, stop: Ints) -> Bools:
    """For each run, whether it is padding and not text. One alone of an id that also stops a turn is text."""
    ids, pad = chat.ids, chat.case.model_config.pad_token_id
    alike = counts_in(ids != rolled(ids, 1), start + 1, stop) == 0
    several = stop - start > 1
    if pad is None:
        return alike & (several | _at_a_completion(chat, start, stop))
    sure = several | ~chat.is_stop[start] | chat.is_stop[start - 1] | _at_a_completion(chat, start, stop)
    return alike & (ids[start] == pad) & sure


def _at_a_completion(chat: Conversation, start: Ints, stop: Ints) -> Bools:
    return np.searchsorted(chat.firsts, start, "left") < np.searchsorted(chat.firsts, stop, "right")


@rule("padding-inside-sequence", topic="layout", explains="mask-differs", trusts=("labels",))
def padding_inside_sequence(case: Case) -> Iterator[Hit]:
    """Padding lies between a prompt and its completion, so the completion is predicted from a pad.

    Needs: A mask, or `pad_token_id`
    """
    chat = Conversation.of(case)
    view, model_config = chat.view, case.model_config
    if not case.key_mask and not case.full_masks and not case.is_specified:
        case.need("pad_token_id")
    by_id = (chat.ids == model_config.pad_token_id) & (model_config.pad_token_id != model_config.bos_token_id)
    # A pad that the mask keeps is told from a word, or from an EOS, only by the next one.
    by_id &= before(by_id) | before(by_id, -1) | (~chat.is_stop & indexes_to_flags(chat.firsts, view.length + 1)[1:])
    by_id &= ~(chat.is_stop & ~before(chat.is_stop) & before(view.padding, -1))
    if not (view.padding | by_id).any():
        return
    start, stop = _between(chat, view.padding | by_id)
    # Pads before a prompt lie between two samples, whether or not anything else separates them.
    answering = _at_a_completion(chat, start, stop) | (chat.target_mask[stop] & ~chat.target_mask[start - 1])
    inside = (view.document[start - 1] == view.document[stop]) & answering & _are_pads(chat, start, stop)
    yield Hit(
        runs_to_flags(start[inside], stop[inside], view.length),
        lambda at: (
            f"Padding lies between a prompt and its completion, at {at}. The completion's first token is predicted "
            "from a pad, and not from the prompt's last token."
        ),
        "Pad prompts on the left and completions on the right, or join the two before padding.",
    )


@rule(
    "real-token-masked",
    topic="mask",
    explains="mask-differs",
    trusts=("mask",),
    unless=("fully-masked-rows",),
)
def real_token_masked(case: Case) -> Iterator[Hit]:
    """The mask hides text, as it does when it is built from `input_ids != pad_token_id` and EOS is the pad.

    Needs: A mask
    """
    case.only_with("attention_mask", case.full_masks or case.key_mask)
    if case.model_config.is_causal is False:
        text = hidden_text(case)
        rows = case.view.in_rows(case.view.rows_with(text))
        yield Hit(text, lambda at: f"The mask hides {at}, which is text. {_UNREAD}", _BY_LENGTHS, covers=rows)
        return
    chat = Conversation.of(case)
    view, pad = chat.view, case.model_config.pad_token_id
    start, stop = _between(chat, case.masked)
    real = ~_are_pads(chat, start, stop)
    if pad is None:
        # A lone pad may fill out a packed document.
        real &= view.document[start - 1] == view.document[stop]
        if (real & ~chat.is_stop[start] & np.isin(chat.ids[start], chat.ids[_outer(chat, start, stop)])).any():
            raise LackingError("pad_token_id")
    hidden = runs_to_flags(start[real], stop[real], view.length) & ((chat.ids != pad) | chat.is_stop)

    def message(at: Spot) -> str:
        place = "in the middle of the text" if hidden[at.index] else "at one end of the text"
        remark = ", which has the id of padding" if chat.ids[at.index] == pad else ""
        return f"The mask hides {at}{chat.quote(at.index)}, {place}{remark}. {_UNREAD}"

    tokens = hidden | hidden_text(case)
    if tokens.any():
        yield Hit(tokens, message, _BY_LENGTHS, covers=np.isin(view.document, view.document[tokens]))


def _outer(chat: Conversation, start: Ints, stop: Ints) -> Bools:
    """The padding at the ends of rows."""
    return chat.view.padding & ~runs_to_flags(start, stop, chat.view.length)
