"""Stop tokens.

How answers end: the token that stops them, and what follows it.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError, per_case
from seqviz.checks.conversation import Conversation, before, counts_in
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, is_any_of, runs_to_flags, true_runs

_CAUSES = ("loss-mask-off-by-one", "real-token-masked", "padding-inside-sequence")


@per_case
def _untrained_stops(case: Case) -> Bools:
    """Flag the tokens that end an answer with loss and have none themselves."""
    chat = Conversation.of(case)
    view, trained, model_config, length = chat.view, chat.trained, chat.case.model_config, len(chat.ids)
    after_words = chat.is_stop & ~trained & before(trained & ~chat.is_stop) & ~view.boundaries.flags
    lost = after_words & view.continues
    if model_config.pad_token_id not in model_config.eos_token_id:
        # An EOS may also follow an end of turn and its newline, or be the BOS of a next document.
        lost &= ~before(chat.is_stop, 2) & (
            (chat.ids != model_config.bos_token_id) | indexes_to_flags(chat.ends, length)
        )
    if turns := chat.turns:
        answers = chat.trained_answers
        if lost.any():
            lost &= ~np.isin(view.document, view.document[turns.start[answers]])
        lost |= runs_to_flags(turns.close[answers], turns.stop[answers], length) & ~trained
        if not turns.markers.ends.get("assistant"):
            lost |= indexes_to_flags(turns.start[before(answers & chat.followed)], length) & ~trained
    return lost | _hidden_stops(chat, after_words & view.padding & ~before(view.padding))


def _hidden_stops(chat: Conversation, opening: Bools) -> Bools:
    """Of the stop ids that open the padding after a trained token, those that are an answer's end and no pad."""
    if not opening.any():
        return opening
    view, pad = chat.view, chat.case.model_config.pad_token_id
    if turns := chat.turns:
        opening = opening & indexes_to_flags(turns.close[chat.trained_answers & ~turns.ended], len(opening) + 1)[:-1]
    elif not chat.generated:
        opening = opening & (chat.ids != pad) & ~before(chat.is_stop, 2)
    if pad is None:
        return np.zeros_like(opening)
    shared = opening & (chat.ids == pad)
    # The longest answer may have been cut at the limit, but not one that stops short of it.
    room = ~view.padding if not chat.generated else chat.trained
    sizes = np.bincount(view.document, room)
    short = shared & (sizes < sizes.max())[view.document]
    is_masked_by_id = short.any() and not (chat.trained & (chat.ids == pad)).any()
    return opening if is_masked_by_id else opening & ~shared


def _unlearnt_labels(chat: Conversation) -> Ints:
    """Labels that are already shifted may hold an EOS that the ids do not. These are such labels without loss."""
    view, labels, last = chat.view, chat.case.roles.get("labels"), chat.ends
    if not chat.case.traits.pre_shifted or labels is None or labels.size != view.length:
        return last[:0]
    is_lost = np.isin(labels.whole.ravel()[last], chat.stop_ids) & ~view.loss_mask[last]
    # Before padding or another document, the label may be only a copy of the next token.
    ends_row = np.isin(last + 1, view.row_edges) | (chat.ids[(last + 1) % view.length] != labels.whole.ravel()[last])
    return last[is_lost & ends_row & chat.trained[last] & ~chat.is_stop[last] & ~chat.is_stop[last - 1]]


def _by_padding(chat: Conversation, lost: Bools) -> Bools:
    """Those of the lost stops that masking by the pad's id explains, where the template does not."""
    if not lost.any():
        return lost
    view, turns, is_pad = chat.view, chat.turns, chat.ids == chat.case.model_config.pad_token_id
    if turns is None:
        return lost & is_pad
    if turns.markers.marks_end is False:
        return np.zeros_like(lost)
    # Masking by id takes the label of every such token, and leaves that of the newline after it.
    trailing = before(lost) & chat.is_blank & ~chat.in_turn & ~view.padding & ~view.boundaries.flags
    stops_short = view.rows_with(trailing) & ~view.rows_with(trailing & chat.trained)
    return lost & is_pad & view.in_rows(~view.rows_with(is_pad & chat.trained) & ~stops_short)


@rule("stop-token-untrained", topic="layout", trusts=("labels",), unless=_CAUSES)
def stop_token_untrained(case: Case) -> Iterator[Hit]:
    """An answer has loss, but the token that ends it has none or is missing. The model never learns to stop.

    Needs: turns, or `eos_token_id`.
    """
    chat = Conversation.of(case)
    lost, turns = _untrained_stops(case), chat.turns
    lost = lost & ~_by_padding(chat, lost)
    by_template = turns is not None and turns.markers.marks_end is False

    def message(at: Spot) -> str:
        index, token = chat.labelled_at(at)
        more = f" (and {at.count - 1:,} more)" if at.count > 1 else ""
        return (
            f"An answer has loss, but the token that ends it has none, at token {token:,}{more}"
            f"{chat.quote_to(index)}. The model never learns to stop."
        )

    yield Hit(
        chat.labels_of(lost),
        message,
        "The chat template's `{% generation %}` marks leave out the end of the turn: move it inside them."
        if by_template
        else "Give the end of each trained answer its label. In a chat template, put it inside `{% generation %}`.",
    )
    yield Hit(
        _unlearnt_labels(chat),
        lambda at: (
            f"An answer has loss, but the EOS that is its last label has none, at {at}{chat.quote_to(at.index)}. The "
            "model never learns to stop."
        ),
        "Keep the loss on each answer's last label. If pad and EOS share an id, mask padding by the lengths.",
    )
    if turns and turns.markers.ends.get("assistant") and not chat.generated:
        last = turns.close[chat.trained_answers & ~turns.ended & chat.followed & before(turns.having("user"), -1)] - 1
        yield Hit(
            last[~chat.is_stop[last] & ~chat.is_stop[last - 1]],
            lambda at: (
                f"No token ends the answer at {at}{chat.quote_to(at.index)}: the next question follows at once. The "
                "model never learns to stop."
            ),
            "End each answer as the chat template does.",
        )
    elif turns is None and not lost.any():
        case.need("eos_token_id")
        # An answer may end in a token that is no EOS, which only its template would show.
        unknown = (
            before(chat.trained) & ~chat.trained & chat.view.continues & ~chat.is_stop & ~chat.view.trailing_padding
        )
        if (unknown & ~before(chat.is_stop) & ~before(chat.is_stop, 2)).any():
            raise chat.without_turns()


@rule("eos-masked-as-pad", topic="layout", trusts=("labels",), unless=_CAUSES)
def eos_masked_as_pad(case: Case) -> Iterator[Hit]:
    """Pad and EOS share an id, so a real EOS [lost its label with the
    padding](chat.md#when-the-end-of-a-turn-is-also-the-pad-token).

    Needs: `pad_token_id` and `eos_token_id`.
    """
    chat = Conversation.of(case)
    lost = _untrained_stops(case)
    (pad,) = case.need("pad_token_id") if chat.turns else case.need("pad_token_id", "eos_token_id")[:1]
    lost = _by_padding(chat, lost)
    yield Hit(
        lost | chat.labels_of(lost),
        lambda at: (
            f"Pad and EOS share the id {pad}, and the real EOS at token {chat.labelled_at(at)[1]:,}"
            f"{chat.quote_to(chat.labelled_at(at)[0])} lost its label along with the padding. The model never learns "
            "to stop."
        ),
        "Mask labels by the attention mask or the lengths, not by id; or give padding a token of its own.",
    )


@rule(
    "answer-truncated",
    "warning",
    topic="layout",
    trusts=("labels",),
    unless=(*_CAUSES, "padding-has-loss", "loss-after-stop"),
)
def answer_truncated(case: Case) -> Iterator[Hit]:
    """A sample's last answer with loss is cut off before its end. In rollouts, this is a note.

    Needs: turns, or other answers that end in EOS.
    """
    chat = Conversation.of(case)
    view, trained, turns, last = chat.view, chat.trained, chat.turns, chat.ends
    # Labels that are already shifted may hold an EOS that the ids do not.
    stopped = chat.is_stop | before(chat.is_stop) | is_any_of(case.targets, chat.stop_ids)
    last = last[trained[last] & ~stopped[last] & ~before(_untrained_stops(case), -1)[last]]
    if len(last):
        last = np.setdiff1d(last, _unlearnt_labels(chat))
    if chat.generated:
        if len(last) and not len(chat.stop_ids):
            case.need("eos_token_id")
        last = last[np.isin(last + 1, view.row_edges)]
    elif turns:
        case.only_with("a template that ends its answers", turns.markers.ends.get("assistant"))
        last = last[is_any_of(last + 1, turns.close[chat.trained_answers & ~turns.ended])]
    else:
        case.only_with("loss on answers only", chat.has_prompt.any())
        last = _cut_at_the_limit(chat, last[chat.has_prompt[view.document[last]]])
    yield Hit(
        last,
        lambda at: (
            f"The last trained answer is cut off before its end, at {at}{chat.quote_to(at.index)}. It teaches the "
            "model to go on, and never to stop."
        ),
        "Raise the limit on completions, or mask those that reach it, as `mask_truncated_completions` does."
        if chat.generated
        else "Raise the length limit, or drop the samples that pass it.",
        # Some rollouts always reach their limit.
        "note" if chat.generated else None,
    )


def _cut_at_the_limit(chat: Conversation, last: Ints) -> Ints:
    """By ids alone: where other answers end in an EOS, and these are as long as any document."""
    view = chat.view
    sizes = np.bincount(view.document, ~view.padding)
    cut = last[(sizes[view.document[last]] == sizes.max()) | np.isin(last + 1, view.row_edges)]
    if len(last) and not (len(cut) and np.isin(chat.case.targets, chat.stop_ids).any()):
        raise chat.without_turns()
    return cut


@rule("loss-after-stop", topic="layout", trusts=("labels",))
def loss_after_stop(case: Case) -> Iterator[Hit]:
    """A completion's loss goes on after one of its stop tokens.

    Needs: completions or turns, and `eos_token_id`.
    """
    chat = Conversation.of(case)
    view, trained, turns, length = chat.view, chat.trained, chat.turns, len(chat.ids)
    if turns and not chat.generated:
        answering = turns.answer_tokens & chat.has_prompt[view.document]
    elif chat.completions and chat.completions.is_completion is not None:
        answering = chat.completions.is_completion
    else:
        case.only_with("completions", chat.has_prompt.any())
        raise chat.without_turns()
    if not len(chat.stop_ids) and not turns:
        raise LackingError("eos_token_id")
    # Loss that goes on without a break. After a break comes a tool's result, and then another answer.
    going_on = trained.copy()
    if turns:
        is_read_only = turns.having("tool") if chat.generated else ~turns.having("assistant")
        going_on &= ~runs_to_flags(turns.start[is_read_only], turns.stop[is_read_only], length)
    stops = chat.is_stop & answering & going_on
    if not (going_on & before(stops)).any():
        return
    start, stop = true_runs(going_on, view.document)
    run = np.cumsum(indexes_to_flags(start, length)) - 1
    past = going_on & (counts_in(stops, np.append(start, 0)[run], np.arange(length)) > 0) & ~chat.is_blank
    if chat.generated:
        # Where the words are unknown, one token before a tool's result may be a newline.
        past &= ~(before(stops) & before(~trained & ~view.padding & ~view.boundaries.flags, -1) & (chat.words is None))
    else:
        # A template may write a newline and an EOS after an answer's end.
        past &= ~chat.is_stop & ~view.padding & (chat.ids != case.model_config.pad_token_id)
        past &= ~chat.in_turn if turns else True
        past &= runs_to_flags(start[(many := counts_in(past, start, stop) > 1)], stop[many], length)
    yield Hit(
        chat.labels_of(past),
        lambda at: (
            f"A completion has loss after its stop token, from token {chat.labelled_at(at)[1]:,} on"
            f"{chat.quote_run(trained, chat.labelled_at(at)[0])}. The model is trained on text that generation "
            "would never reach."
        ),
        "End the mask at the first of all the ids that stop generation, not only at the tokenizer's EOS.",
    )


@rule("eos-never-appended", "warning", topic="layout", trusts=("labels",))
def eos_never_appended(case: Case) -> Iterator[Hit]:
    """No sample ends in EOS, though some are shorter than the longest and so were not cut off. The model never
    learns to stop.

    Needs: `eos_token_id`.
    """
    chat = Conversation.of(case)
    view, last = chat.view, chat.ends
    case.only_with("samples without chat turns", not chat.turns and not chat.generated and not case.is_specified)
    if chat.is_stop[last].any():
        return
    sizes = view.stops - view.starts
    # A sample that fills its row to the end may have been cut there, or go on in the next row.
    ends_of_full_rows = view.row_edges[1:][~view.padding[view.row_edges[:-1]]]
    is_whole = (sizes < sizes.max(initial=0)) & ~np.isin(view.stops, ends_of_full_rows)
    last = last[is_whole & chat.trained[last]]
    case.only_with("whole samples with loss at their end", len(last))
    if (chat.is_stop & ~view.padding).any() or np.isin(case.targets, chat.stop_ids).any():
        return
    # A template may end every answer with a token other than EOS, perhaps followed by a newline.
    ends_alike = any(len(set(chat.ids[chat.ends - back].tolist())) == 1 for back in (0, 1))
    case.only_with("samples that end in different tokens", not ends_alike or (chat.words and len(chat.stop_ids)))
    case.need("eos_token_id")
    if chat.words and any(chat.words.is_special(token_id) for token_id in chat.ids[np.append(last, last - 1)].tolist()):
        return
    yield Hit(
        last,
        lambda at: (
            f"No sample has an EOS. This one ends at {at}{chat.quote_to(at.index)}, short of the longest, so it was "
            "not cut off. The model never learns to stop."
        ),
        "Append `tokenizer.eos_token` to each text, or its id to the ids and the labels. Most tokenizers add none.",
    )
