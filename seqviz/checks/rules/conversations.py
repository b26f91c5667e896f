"""Conversations.

Where one conversation ends and the next starts, by its words and by the mask.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.conversation import Conversation, before, counts_in
from seqviz.checks.intended import is_divided, unseparated_starts
from seqviz.checks.rule import Hit, rule
from seqviz.checks.streams import token_starts
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Bools, indexes_to_flags, ints, rolled, run_starts, runs_to_flags
from seqviz.formats.chat.turns import Turns

_BY_LENGTHS = "Take boundaries from the samples' lengths, not from EOS, which also ends the turns of a conversation."
_AFTER_EOS = "Start each sample at the token after an EOS. Counting EOS with `cumsum` starts it one token early."
_SEPARATE = "Pack whole conversations, as TRL's `bfd` does, and restart position_ids at each."


def _after_lone_token(view: TokenView) -> Bools:
    """Where positions start above 0, a document of one token shows only in that the next repeats its position."""
    count = view.positions.text if view.positions else None
    return np.zeros(view.length, dtype=bool) if count is None else count == rolled(count, 1)


@rule("bos-inside-document", topic="layout", trusts=("samples",), unless=("cu-seqlens-disagree",))
def bos_inside_document(case: Case) -> Iterator[Hit]:
    """A BOS stands in the middle of a conversation, where the model never meets one at inference.

    Needs: `bos_token_id`
    """
    chat = Conversation.of(case)
    view, model_config, turns = chat.view, case.model_config, chat.turns
    case.only_with(
        "a BOS", not (model_config.lacks("bos_token_id") and (case.is_specified or model_config.special_token_ids))
    )
    (bos,) = case.need("bos_token_id")
    case.only_with("a BOS that is no EOS or pad", bos not in (*model_config.eos_token_id, model_config.pad_token_id))
    is_bos = (chat.ids == bos) & ~view.padding
    if turns and not (is_bos & ~_belongs(chat, turns)).any():
        return
    # Those that open a document are at worst doubled.
    text = np.cumsum(~is_bos & ~view.padding & (chat.ids != model_config.pad_token_id))
    inside = is_bos & (text > np.append(0, text)[view.boundaries.starts][view.document])
    inside &= ~_after_lone_token(view)
    if chat.generated:
        # A model may sample any token, but a BOS that opens a completion was added to it.
        completions = chat.completions
        assert completions and completions.is_completion is not None
        inside &= ~completions.is_completion | indexes_to_flags(chat.firsts, view.length)
    if turns:
        inside &= ~_belongs(chat, turns)
    elif inside.any():
        inside &= ~before(chat.is_stop) & ~before(chat.is_stop, 2)
        opens_answer = before(~chat.target_mask & view.continues) & (chat.target_mask | before(chat.target_mask, -1))
        # Text with no EOS at all may use the BOS to separate its documents.
        has_eos = (np.bincount(view.document, chat.is_stop & ~view.padding) > 0)[view.document]
        sure = inside & (opens_answer | has_eos | indexes_to_flags(chat.firsts, view.length))
        if inside.any() and not sure.any():
            raise chat.without_turns()
        inside = sure
    yield Hit(
        inside,
        lambda at: (
            f"A BOS stands in the middle of a conversation, at {at}{chat.quote_to(at.index)}. The model reads it as "
            "the start of a new text, and never meets it there at inference."
        ),
        "Tokenize the conversation whole, or its later parts with add_special_tokens=False.",
    )


def _belongs(chat: Conversation, turns: Turns) -> Bools:
    """Where a template writes a BOS, or a next conversation would have one."""
    view, is_bos = chat.view, chat.ids == chat.case.model_config.bos_token_id
    opens_turn = is_bos & runs_to_flags(turns.start, turns.body, view.length)
    if opens_turn.any():
        # Then it also opens the turns of roles that no probe had, and a header that the row's end has cut.
        whole = turns.ended | ~chat.followed
        return ~runs_to_flags(turns.body[whole], turns.close[whole], view.length) & ~before(opens_turn, -1)
    # Before a document's first turn and after its last lies what is left of other conversations.
    within = runs_to_flags(turns.start[~before(chat.followed)], turns.stop[~chat.followed], view.length)
    opening = before(turns.having("assistant") & chat.followed) & turns.having("system", "user")
    start = np.minimum(np.roll(turns.stop, 1), turns.start - 1)[opening]
    return ~within | runs_to_flags(start, turns.start[opening], view.length)


@rule(
    "documents-not-separated",
    "warning",
    topic="mask",
    explains="mask-differs",
    trusts=("samples",),
    unless=("bos-inside-document", "cu-seqlens-disagree", "document-split-by-mask"),
)
def documents_not_separated(case: Case) -> Iterator[Hit]:
    """A second sample starts, by EOS, BOS or its chat turns, and nothing keeps it from reading the first.

    It is a warning, since some pretraining means it.

    Needs: `eos_token_id`, `bos_token_id` or chat turns
    """
    chat = Conversation.of(case)
    view, turns = chat.view, chat.turns
    starts = unseparated_starts(case)
    if len(starts):
        yield Hit(
            starts,
            lambda at: (
                f"By EOS or BOS, another sample starts at {at}{chat.quote(at.index, at.index + 8)}, and nothing keeps "
                "it from reading the one before. Some pretraining means that; fine-tuning then learns from a context "
                "that it will not have at inference."
            ),
            "Restart position_ids at each sample, and pass no 2D attention_mask. If samples may read each other, put "
            "`samples_from: tensors` in the context.",
        )
        return
    if turns is None:
        if len(token_starts(case)) or case.model_config.samples_from:
            return
        # Without an EOS inside any document, there is no second conversation.
        goes_on = before(view.continues & ~chat.is_stop, -2) & before(view.continues, -1)
        if not len(chat.stop_ids):
            raise LackingError("eos_token_id")
        if (chat.is_stop & ~view.padding & goes_on).any():
            raise chat.without_turns()
        return
    after_answer = before(chat.followed & turns.having("assistant")) & turns.having("system", "user")
    if after_answer.any():
        # Where the mask cuts, they are separated, whatever the positions say.
        after_answer &= counts_in(chat.cuts, rolled(turns.close, 1), np.minimum(turns.start + 1, view.length)) == 0
    later = np.flatnonzero(after_answer)
    marked_off = ints([n for n in later.tolist() if _is_marked_off(chat, turns, n)])
    systems = turns.having("system")
    said = Counter(_said(turns, n) for n in np.flatnonzero(systems).tolist())
    later_systems = np.flatnonzero(after_answer & systems)
    wrapped = _is_wrapped(chat, turns)
    repeated = ints([n for n in later_systems.tolist() if wrapped or said[_said(turns, n)] > 1])
    sure = np.union1d(marked_off, repeated)
    if not len(sure) and wrapped:
        sure = later
    effect = "Its answers are learnt from a context that they will not have at inference."
    yield Hit(
        turns.start[sure],
        lambda at: (
            f"Another conversation {'starts' if len(marked_off) or len(repeated) else 'may start'} at {at}"
            f"{chat.quote(at.index, at.index + 8)}, and nothing keeps it from reading the one before. {effect}"
        ),
        _SEPARATE,
    )
    if not len(sure):
        yield Hit(
            turns.start[later_systems],
            lambda at: f"A system turn follows an answer, at {at}. It may open another conversation.",
            _SEPARATE,
            "note",
        )


def _said(turns: Turns, turn: int) -> bytes:
    return turns.decoded.data[turns.decoded.edges[turns.body[turn]] : turns.decoded.edges[turns.close[turn]]]


def _is_marked_off(chat: Conversation, turns: Turns, turn: int) -> bool:
    """Whether a BOS, a second EOS or the template's opening stands before this turn."""
    stop, start, decoded = turns.stop[turn - 1], turns.start[turn], turns.decoded
    if (chat.ids[stop:start] == chat.case.model_config.bos_token_id).any() or chat.is_stop[stop:start].any():
        return True
    opening = turns.markers.opening.encode()
    # Where only the next header ends an answer, the opening lies among the answer's words.
    since = stop if turns.ended[turn - 1] else turns.words[turn - 1]
    return bool(opening) and opening in decoded.data[decoded.edges[since] : decoded.edges[start]]


def _is_wrapped(chat: Conversation, turns: Turns) -> bool:
    """Whether rows both start and end inside turns, as those cut from one stream do. Truncation cuts one end."""
    view = chat.view
    if len(view.later_starts):
        return False
    closed = turns.ended | ~np.isin(turns.role, turns.role[turns.ended])
    ends_inside = np.isin(turns.close[~closed], view.row_edges).any()
    first = run_starts(view.row_of(turns.start))
    opening = view.row_edges[view.row_of(turns.start[first])]
    stray = counts_in(chat.is_stop, opening + 1, turns.start[first]) > 0
    return bool(ends_inside and stray.any())


@rule(
    "document-split-by-mask",
    topic="mask",
    explains="mask-differs",
    trusts=("mask", "samples"),
    unless=(
        *("boundaries-disagree", "cu-seqlens-disagree", "cu-seqlens-short-of-total", "fully-masked-rows"),
        *("positions-do-not-advance", "low-precision-positions", "real-token-masked"),
    ),
)
def document_split_by_mask(case: Case) -> Iterator[Hit]:
    """The mask cuts a sample, so that its later tokens do not read its earlier ones."""
    case.only_with("a mask that is not specified", not case.is_specified)
    chat = Conversation.of(case)
    view, turns = chat.view, chat.turns
    cuts = chat.cuts & ~view.trailing_padding & ~_after_lone_token(view)
    cuts[view.starts[run_starts(view.row_of(view.starts))]] = False
    if not cuts.any():
        return
    if size := case.model_config.attention_chunk_size:
        cuts &= (np.arange(view.length) - view.boundaries.starts[view.document]) % size > 0
    inner = cuts & ~indexes_to_flags(view.starts, view.length)
    piece = view.boundaries.with_starts(np.flatnonzero(cuts)).sample_of_token
    # A row that nothing else divides may hold several documents, which only the mask tells apart.
    wrong = inner
    if not is_divided(case) and not chat.completions:
        has_loss = np.bincount(piece, chat.target_mask & ~cuts) > 0
        parts_a_prompt = has_loss[piece] & ~has_loss[piece - 1]
        wrong = np.zeros_like(inner) if turns else inner & (parts_a_prompt | _must_start_with_a_marker(chat))
    misplaced = _misplaced_cuts(chat, cuts)
    wrong = (wrong & ~_at_token_starts(chat)) | misplaced
    if turns:
        asked = np.flatnonzero(turns.having("assistant") & before(turns.having("user")) & (turns.close > turns.body))
        question, answer = turns.start[asked - 1], turns.close[asked] - 1
        same_row = view.row_of(question) == view.row_of(answer)
        wrong = wrong | (cuts & runs_to_flags(question[same_row] + 1, answer[same_row] + 1, view.length))
    stop = view.boundaries.stops[view.document[wrong]]
    effect, fix = "An answer is learnt without its question.", _BY_LENGTHS
    if len(token_starts(case)):
        effect, fix = "By EOS and BOS, no sample starts there.", _AFTER_EOS
    yield Hit(
        runs_to_flags(np.flatnonzero(wrong), stop, view.length) & ~view.padding,
        lambda at: (
            f"The mask cuts a sample at token {at.token:,}{chat.quote_to(at.index)}: from there on, nothing reads "
            f"what came before. {effect}"
        ),
        fix,
    )


def _at_token_starts(chat: Conversation) -> Bools:
    """Flag the tokens before which EOS and BOS allow a cut."""
    model_config = chat.case.model_config
    flags = indexes_to_flags(token_starts(chat.case), chat.view.length)
    # One id for both may open a sample as well as end one.
    return flags | before(flags, -1) if model_config.bos_token_id in model_config.eos_token_id else flags


def _misplaced_cuts(chat: Conversation, cuts: Bools) -> Bools:
    """Flag the cuts that are not at EOS or BOS, in the rows that lack a cut where one of those stands.

    In other rows, such a cut only shows that a sample was truncated before its EOS.
    """
    view = chat.view
    uncut = indexes_to_flags(unseparated_starts(chat.case), view.length)
    return cuts & view.in_rows(view.rows_with(uncut)) & ~_at_token_starts(chat) & ~before(view.padding)


def _must_start_with_a_marker(chat: Conversation) -> Bools:
    """Flag the rows in which a sample that only the mask separates would have an EOS before it, or start with a BOS."""
    view, model_config = chat.view, chat.case.model_config
    if model_config.samples_from == "tensors":
        return np.zeros(view.length, dtype=bool)
    is_bos = chat.ids == model_config.bos_token_id
    # Positions that run on across a cut say that the sample does.
    has_markers = view.rows_with(is_bos) | (bool(model_config.eos_token_id) and view.positions is not None)
    return view.in_rows(has_markers) & ~is_bos & ~before(chat.is_stop)
