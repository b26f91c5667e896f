"""Chat answers.

Which words of a conversation carry loss.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError, UndecidedError, per_case
from seqviz.checks.conversation import Conversation, before, counts_in
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.checks.rules.vision import require_placeholders
from seqviz.core.run_lengths import Bools, Ints, find_run, indexes_to_flags, ints, is_any_of, runs_to_flags
from seqviz.formats.chat.turns import ROLES, Turns, batch_markers
from seqviz.formats.chat.well_known import PLACEHOLDERS

_FITTING_TEMPLATE = "a chat_template that fits the text"
_SHIFT_FIX = (
    "Mask exactly the answer and its end. Measure the prompt as the template renders it, with its generation prompt, "
    "and if the labels are shifted, shift the mask with them."
)


def _among(tokens: Ints, flags: Bools) -> Bools:
    """Flag those of these tokens that are flagged. Indexes outside the batch are dropped."""
    return indexes_to_flags(tokens[(tokens >= 0) & (tokens < len(flags))], len(flags)) & flags


def _late(chat: Conversation) -> Bools:
    """Flag the first tokens of answers whose loss starts at the second."""
    trained, firsts = chat.trained, chat.firsts
    if (turns := chat.turns) and not chat.generated:
        firsts = turns.words[chat.trained_answers | turns.having("assistant") & (turns.close - turns.words == 1)]
        if turns.assumption and chat.words:
            # An unknown template may put markup of its own there.
            firsts = ints([token for token in firsts.tolist() if not chat.words.is_special(chat.ids[token])])
    return _among(firsts, ~trained & ~before(trained) & before(trained, -1) & chat.view.continues)


def _early(chat: Conversation) -> Bools:
    """Flag the last tokens of prompts, where the loss starts at them."""
    trained, firsts = chat.trained, chat.firsts
    if (turns := chat.turns) and not chat.generated:
        firsts = ints([]) if turns.markers.marks_header else turns.body[chat.trained_answers]
    elif chat.completions and chat.completions.chosen is not None:
        firsts = ints([])  # a pair's prompt is tokenized alone, and its last token may have merged with the answer
    starts = trained & before(~trained & chat.view.continues) & before(trained, -1)
    return _among(firsts - 1, starts)


@per_case
def _overrun(case: Case) -> Bools:
    """Flag the one token after an answer's end at which its loss stops."""
    chat = Conversation.of(case)
    trained, view = chat.trained, chat.view
    last = trained & before(trained) & ~before(trained, -1)
    pads = last & view.padding & ~before(view.padding)
    if pads.any():
        closed = before(chat.is_stop) | (before(chat.is_stop, 2) & before(chat.is_blank))
        pads &= closed & chat.has_prompt[view.document] & (not chat.generated)
    if (turns := chat.turns) is None or chat.generated:
        return pads
    after = before(chat.trained_answers & chat.followed) & ~turns.having("assistant")
    if turns.markers.ends.get("assistant"):
        return pads | _among(turns.start[after & before(turns.ended)], last)
    # The next header is the stop, and its newline may go with it.
    return pads | _among(turns.body[after & turns.having("user")], last)


@rule("loss-mask-off-by-one", topic="layout", trusts=("labels",))
def loss_mask_off_by_one(case: Case) -> Iterator[Hit]:
    """An answer's loss starts one token early or late, or ends one token late.

    Needs: turns, or prompt lengths.
    """
    chat = Conversation.of(case)
    if not chat.trained.any() or (not chat.turns and not chat.completions):
        case.only_with("loss on answers only", chat.has_prompt.any())
        raise chat.without_turns()
    kinds = {
        "The loss starts one token late: an answer's first token has none": _late(chat),
        "The loss starts one token early: the last token of a prompt has some": _early(chat),
        "The loss ends one token late: the token after an answer's end has some": _overrun(chat.case),
    }

    def message(at: Spot) -> str:
        index, token = chat.labelled_at(at)
        kind = next(kind for kind, tokens in kinds.items() if tokens[index])
        effect = "how an answer opens" if "first" in kind else "exactly the answers"
        more = f" (and {at.count - 1:,} more)" if at.count > 1 else ""
        return f"{kind}, at token {token:,}{more}{chat.quote(index)}. The model does not learn {effect}."

    yield Hit(chat.labels_of(np.any([*kinds.values()], axis=0)), message, _SHIFT_FIX)
    completions = chat.completions
    if not chat.turns and completions and completions.chosen is not None and "context_lengths" not in case.roles:
        raise chat.without_turns()  # only the loss itself says where these prompts end


@rule("loss-on-user-turn", topic="layout", trusts=("labels",))
def loss_on_user_turn(case: Case) -> Iterator[Hit]:
    """A user, system or tool turn has loss, although `assistant_only_loss` is set or another question has none.

    Needs: turns, or prompt lengths.
    """
    chat = Conversation.of(case)
    trained, turns, intent = chat.trained, chat.turns, case.model_config.assistant_only_loss
    case.only_with("loss that is meant for answers only", intent is not False)
    if turns:
        prompts, other = _prompt_turns(chat, turns)
    elif (completions := chat.completions) and completions.is_completion is not None and completions.first is not None:
        prompts = ~completions.is_completion & ~chat.view.padding & ~_early(chat)
        start, first = completions.edges[:-1], completions.first
        bare = (counts_in(trained, start, first) == 0) & (first > start + 1)
        other = bool((bare & (counts_in(trained, first, completions.edges[1:]) > 0)).any())
    else:
        case.only_with("loss that is meant for answers only", intent or chat.has_prompt.any())
        if chat.words and batch_markers(case.batch) and not case.is_specified:
            # None of the template's turns occurs in the text. One prompt and its completion need have none.
            answer_counts = np.bincount(chat.view.document, trained & ~before(trained))
            if intent or answer_counts.max() > 1:
                raise UndecidedError(_FITTING_TEMPLATE)
            raise LackingError(_FITTING_TEMPLATE)
        raise chat.without_turns()
    why = "`assistant_only_loss` is set" if intent else "other prompts have none"
    wrong = prompts & trained & bool(intent or other)

    def message(at: Spot) -> str:
        index, token = chat.labelled_at(at)
        whose = f"A {ROLES[turns.role[find_run(turns.start, index)]]} turn" if turns else "The prompt"
        return (
            f"{whose} has loss, from token {token:,} on{chat.quote_run(wrong, index)}, though {why}. The model "
            "learns to write what it should only read."
        )

    yield Hit(
        chat.labels_of(wrong),
        message,
        "Mask every turn but the answers, not only the text before the first. If this loss is meant, put "
        "`assistant_only_loss: false` in the context.",
    )


def _prompt_turns(chat: Conversation, turns: Turns) -> tuple[Bools, bool]:
    """The tokens of the turns that are no answers, after their headers; and whether any question is without loss."""
    is_prompt, view = ~turns.having("assistant") & (turns.close > turns.body), chat.view
    tokens = (
        runs_to_flags(turns.body[is_prompt], turns.stop[is_prompt], view.length) & ~_overrun(chat.case) & ~view.padding
    )
    questions = is_prompt & turns.having("user")
    start, stop = turns.body[questions], turns.stop[questions]
    bare = (counts_in(chat.trained & tokens, start, stop) == 0) & (counts_in(view.is_text, start, stop) > 0)
    has_loss = counts_in(chat.trained, view.boundaries.starts, view.boundaries.stops) > 0
    return tokens, bool((bare & has_loss[view.document[start]]).any())


@rule("loss-on-placeholders", topic="layout", trusts=("labels",))
def loss_on_placeholders(case: Case) -> Iterator[Hit]:
    """The model is trained to predict image, video or audio placeholders.

    Needs: the placeholders' ids, or token types.
    """
    chat = Conversation.of(case)
    view, model_config = chat.view, case.model_config
    usual = {text for texts in PLACEHOLDERS.values() for text in texts}
    named = [getattr(model_config, f"{name}_id") for name in PLACEHOLDERS if not model_config.lacks(f"{name}_id")]
    known = named or [number for number, text in model_config.token_strings.items() if text in usual]
    placeholders = is_any_of(chat.ids, known) & ~view.padding
    if not known:
        # Token types mark them too, but may themselves lie in the wrong place.
        placeholders = ~view.is_text & ~view.padding
    if not placeholders.any() and not known:
        require_placeholders(case)
        keys = case.inputs.dump.fields if case.roles else ()
        for key, fact in (("pixel_values", "image_token_id"), ("input_features", "audio_token_id")):
            if any(present.rpartition(".")[2] == key for present in keys):
                raise LackingError(fact)
    case.only_with("placeholders", placeholders.any())
    yield Hit(
        chat.labels_of(placeholders & chat.trained),
        lambda at: (
            f"Placeholders for an image, a video or a sound are targets, from token {chat.labelled_at(at)[1]:,} on"
            f"{chat.quote(chat.labelled_at(at)[0])}: {at.count:,} in all. They swamp the loss, and the model learns "
            "to write them."
        ),
        "Set the label of every placeholder to -100.",
    )
