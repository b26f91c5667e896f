"""Samples and padding as the token ids show them, whatever the batch's other tensors say."""

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError, per_case
from seqviz.checks.conversation import Conversation, before
from seqviz.core.run_lengths import Bools, Ints, indexes_to_flags, ints, is_any_of, runs_to_flags, true_runs


@per_case
def token_starts(case: Case) -> Ints:
    """Find the tokens at which EOS or BOS start a sample in the middle of a row.

    With EOS 2, `[5, 6, 2, 7, 8, 2]` gives `[3]`. An EOS that ends a chat turn starts nothing, so a batch with chat
    turns has no such starts: `documents-not-separated` tells conversations apart by their turns.
    """
    model_config = case.model_config
    bos, eos_ids = model_config.bos_token_id, model_config.eos_token_id
    if case.is_specified or model_config.samples_from == "tensors" or (bos is None and not eos_ids):
        return ints([])
    try:
        chat = Conversation.of(case)
    except (AbsentError, LackingError):
        return ints([])
    if chat.completions or (model_config.samples_from != "tokens" and chat.turns):
        return ints([])
    view, ids = chat.view, chat.ids
    is_real = ~intended_padding(case)
    is_eos = np.isin(ids, eos_ids) & is_real
    is_bos = (ids == bos) & is_real & ~is_eos & (bos != model_config.pad_token_id)
    follows_text = is_real & before(is_real) & ~indexes_to_flags(view.row_edges[:-1], view.length)
    after_eos = follows_text & before(is_eos) & ~is_eos & ~is_bos & ~view.trailing_padding
    starts = after_eos | (follows_text & is_bos & ~before(is_bos))
    unstated = starts & ~view.boundaries.flags
    if unstated.any() and model_config.samples_from != "tokens" and _has_turns(chat, after_eos & unstated, is_bos):
        # Only an EOS that a BOS follows at once still shows the end of a sample.
        starts &= ~unstated | (is_bos & before(is_eos))
    return ints(np.flatnonzero(starts))


def _has_turns(chat: Conversation, after_eos: Bools, is_bos: Bools) -> bool:
    """Say whether EOS and BOS seem to mark the turns of a chat whose template is not known.

    Then prompts have no loss, or a separator such as a newline follows EOS: the same token each time, or one token
    before a BOS.
    """
    followers = chat.ids[after_eos]
    is_always_the_same = len(followers) > 1 and (followers == followers[0]).all()
    return bool(is_always_the_same or (after_eos & before(is_bos, -1)).any()) or _has_prompts(chat)


def _has_prompts(chat: Conversation) -> bool:
    """Say whether any text has no loss, apart from EOS and each sample's first token."""
    view = chat.view
    if view.targets is None:
        return False
    is_text = view.continues & view.is_text & ~view.trailing_padding & ~chat.is_stop & ~before(chat.is_stop)
    return bool((is_text & ~chat.target_mask & (chat.ids != chat.case.model_config.bos_token_id)).any())


@per_case
def is_pretraining_stream(case: Case) -> bool:
    """Say whether the rows are cut from one stream of samples that EOS or BOS separate.

    Such rows have no padding and no prompts. They treat all boundaries alike: every EOS predicts the next sample or
    none does, and positions run on at all of them or at none. Rows of whole samples with only one of those two habits
    are packed for fine-tuning, where it is a slip.
    """
    starts = token_starts(case)
    if not len(starts):
        return False
    view = case.view
    if intended_padding(case).any() or not np.isin(view.later_starts, starts).all():
        return False
    habits = [view.loss_mask[starts - 1]]
    if view.positions and view.positions.text is not None:
        habits.append(view.positions.text[starts] > view.positions.text[starts - 1])
    if any(habit.any() and not habit.all() for habit in habits) or _has_prompts(Conversation.of(case)):
        return False
    has_both_habits = len(habits) == 2 and all(habit.all() for habit in habits)
    return has_both_habits or not _holds_whole_samples(case)


def runs_on_by_design(case: Case, starts: Ints) -> bool:
    """Say whether the framework's pretraining loader is why the samples before `starts` predict their successors.

    Such a loader puts loss on every token, and ends a sample only at an EOS or at the greatest length that it allows.
    """
    view, eos_ids = case.view, case.model_config.eos_token_id
    if not case.roles or not case.inputs.framework.labels_run_on:
        return False
    if not view.loss_mask[~intended_padding(case) & ~before(intended_padding(case), -1)].all():
        return False
    if view.ids is None or not eos_ids:
        return True  # the last stage of a pipeline has the labels, but no ids
    lengths = view.boundaries.lengths
    is_longest = lengths[view.document[starts - 1]] == lengths.max()
    return bool((np.isin(view.ids[starts - 1], eos_ids) | is_longest).all())


def _holds_whole_samples(case: Case) -> bool:
    """Say whether every row ends with an EOS or, in text that has none, starts with a BOS."""
    model_config, edges = case.model_config, case.view.row_edges
    if model_config.eos_token_id:
        return bool(np.isin(case.ids[edges[1:] - 1], model_config.eos_token_id).all())
    return bool((case.ids[edges[:-1]] == model_config.bos_token_id).all())


@per_case
def intended_padding(case: Case) -> Bools:
    """Flag the padding. The layout takes it from the mask, so here the ids correct a mask that is wrong about it."""
    view = case.view
    if case.is_specified or view.ids is None or view.splits:
        return view.padding
    return (view.padding & ~hidden_text(case)) | _pads_by_id(case, view.ids)


def _pads_by_id(case: Case, ids: Ints) -> Bools:
    """Flag the runs of the pad id that end a sample or start a row, whether or not the mask hides them."""
    view, model_config = case.view, case.model_config
    pad, bos, eos_ids = model_config.pad_token_id, model_config.bos_token_id, model_config.eos_token_id
    is_pad = ids == pad
    if not (is_pad & ~view.padding).any():
        return np.zeros(view.length, dtype=bool)
    start, stop = true_runs(is_pad, view.document)
    is_long = stop - start > 1
    next_id, previous_id = np.append(ids, -1)[stop], ids[start - 1]
    # One pad id alone may be a word, unless it stands before a BOS or after an EOS.
    is_trailing = np.append(view.boundaries.flags, True)[stop] & (is_long | is_any_of(previous_id, eos_ids))
    is_leading = is_any_of(start, view.row_edges) & (is_long | (next_id == bos)) & ~is_trailing
    if pad == bos or pad in eos_ids:
        # The pad next to the text may be its EOS, or the BOS for which some tokenizers use the same id.
        start, stop = start + is_trailing, stop - is_leading
    chosen = is_trailing | is_leading
    return runs_to_flags(start[chosen], stop[chosen], view.length)


@per_case
def hidden_text(case: Case) -> Bools:
    """Flag the tokens that the mask hides, though their ids or labels show that they are text.

    Hidden text that ends a causal sample and has no loss is left out. Trainers hide a cut completion that way.
    """
    view, masked = case.view, case.masked
    if view.ids is None or view.splits or not masked.any():
        return np.zeros(view.length, dtype=bool)
    ids, pad = view.ids, case.model_config.pad_token_id
    same_as_previous = masked & before(masked) & (ids == np.roll(ids, 1))
    lone = masked & ~same_as_previous & ~before(same_as_previous, -1) & (ids != pad)
    if not lone.any():
        return lone
    # Padding repeats one id, even where that is not the id which the context names.
    lone &= ~np.isin(ids, ids[same_as_previous])
    if case.model_config.is_causal is False:
        return lone & (view.loss_mask | (pad is not None))
    is_label = before(view.loss_mask) & (np.roll(ids if view.targets is None else view.targets, 1) == ids)
    if pad is None:
        # One pad with a label looks like this too. But its id is never kept, and it has no other such token beside it.
        labelled = lone & is_label
        return labelled & (np.isin(ids, ids[~masked]) | before(labelled) | before(labelled, -1))
    last_real = np.maximum.reduceat(np.where(masked, -1, np.arange(view.length)), view.boundaries.starts)
    is_read_later = np.arange(view.length) < last_real[view.document]
    return lone & (is_label | (is_read_later & (ids == case.model_config.bos_token_id)) | _ends_unlabelled(case, lone))


def _ends_unlabelled(case: Case, lone: Bools) -> Bools:
    """Flag the hidden EOS that directly follows the text, in a batch that has no labels to go by."""
    view = case.view
    if view.targets is not None or view.ids is None:
        return np.zeros(view.length, dtype=bool)
    is_eos = np.isin(view.ids, case.model_config.eos_token_id)
    return lone & is_eos & before(~case.masked & ~is_eos)
