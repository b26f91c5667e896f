"""Labels.

A batch keeps a label either at the token that it names, for a model that shifts labels, or at the token that predicts
it. `TokenView.targets` always has it at the token that predicts. A finding points at the label in the user's tensor.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError, per_case
from seqviz.checks.conversation import before
from seqviz.checks.counting import false_starts, shard_seams
from seqviz.checks.expecting import comparable_labels, expected_ignore_index, expected_objective, label_field
from seqviz.checks.rule import Hit, Spot, explanation, invariant
from seqviz.checks.rules.ids import past_vocabulary, vocabulary
from seqviz.checks.streams import hidden_text, is_pretraining_stream, runs_on_by_design
from seqviz.core.expectation import Objective
from seqviz.core.layout import Severity
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, Ints, offsets

WRONG = "label-wrong"
_STATE_OBJECTIVE = (
    "state `objective` in the context: next-token, masked-token, token-classes, sample-classes or sequence-to-sequence."
)
_IN_PLACE = (Objective.MASKED_TOKEN, Objective.TOKEN_CLASSES)


def _shift_to_label(case: Case) -> int:
    """How many tokens after the one that predicts it a label stands, in the batch's own tensor."""
    return 0 if case.traits.pre_shifted else 1


def _has_next_token_objective(case: Case) -> bool:
    return expected_objective(case).value is Objective.NEXT_TOKEN


@invariant("objective-unknown", "note", topic="layout")
def objective_unknown(case: Case) -> Iterator[Hit]:
    """No objective is stated and the labels fit none, so they cannot be judged. The verdict is then incomplete,
    as it is if a key that has no role seems to hold the labels.

    Needs: `objective`, if the labels are not next tokens, masked tokens or one for each row.
    """
    labels = label_field(case)
    if labels is None:
        if key := _unread_labels(case):
            raise LackingError(f"the role of `{key}`, under `keys`")
        if case.model_config.objective and case.view.targets is None:
            raise LackingError("labels")
    case.only_with("labels", labels)
    if expected_objective(case).value is not Objective.UNKNOWN:
        return
    fix = f"If the labels are right, {_STATE_OBJECTIVE}"
    opening = "No objective is stated, and the labels fit none"
    if case.view.targets is None:
        assert labels
        yield Hit(
            None, f"{opening}: {labels.key} is {list(labels.shape)}, which is not one for each token or row.", fix
        )
    else:
        mismatch = _mismatch(case)
        first = np.flatnonzero(mismatch)[:1]
        # One finding is enough, since nothing says that these labels are wrong.
        in_first_row = mismatch & case.view.in_rows(np.arange(len(case.view.row_edges) - 1) == case.view.row_of(first))
        yield Hit(
            np.flatnonzero(in_first_row) + _shift_to_label(case),
            lambda at: f"{opening}. {_describe(case, at)}, as a next-token label would be.",
            fix,
        )
    raise LackingError("objective")


def _unread_labels(case: Case) -> str | None:
    """Find a key without a role whose values are the ids, in place or one ahead, or else negative."""
    ids = case.view.ids
    if ids is None or "input_ids" not in case.roles or case.view.targets is not None:
        return None
    for key in case.inputs.unread():
        field = case.inputs.dump.fields[key]
        is_whole = "int" in field.dtype or (not field.dtype and isinstance(field.raw, list))
        if is_whole and field.size == len(ids) and field.shape == case.roles["input_ids"].shape:
            values = field.values.ravel()
            is_label = (values == IGNORE) | (values == ids) | (values == np.roll(ids, -1))
            if len(ids) > 2 and 4 * np.count_nonzero(is_label) >= 3 * len(ids):
                return key
    return None


@invariant(WRONG, topic="layout", trusts=("labels",))
def label_wrong(case: Case) -> Iterator[Hit]:
    """A label is neither ignored nor the next token. Under any objective, padding has no label.

    Needs: the token ids.
    """
    view, targets, objective = case.view, case.targets, expected_objective(case).value
    if objective in _IN_PLACE:
        yield _padding_hit(view.loss_mask & view.padding & (targets != case.model_config.pad_token_id), "error")
        yield _padding_hit(view.loss_mask & view.padding & (targets == case.model_config.pad_token_id), "warning")
        return
    case.only_with("next-token labels", objective is Objective.NEXT_TOKEN)
    shift = _shift_to_label(case)
    mismatch = _mismatch(case)
    if mismatch.any():
        yield Hit(
            np.flatnonzero(mismatch) + shift,
            lambda at: f"{_describe(case, at)}. The model is trained to write a token that the text does not have.",
            f"Make each label {'its own id' if shift else 'the next id'}, or the ignore index. Shuffle, pad and "
            f"truncate the labels together with the ids. If they are not next tokens, {_STATE_OBJECTIVE}",
        )
    if view.ids is None and case.traits.trains_on_ids:
        raise LackingError("input_ids")
    if view.ids is not None and view.padding.any():
        # As in `padding-has-loss`, which explains these, the tokens are the pads that are predicted.
        predicting = np.flatnonzero(_predicts_padding(case) & ~mismatch)
        yield _padding_hit(predicting + ~np.isin(predicting + 1, view.row_edges), "warning")


def _padding_hit(tokens: Bools | Ints, severity: Severity) -> Hit:
    return Hit(
        tokens,
        lambda at: f"Padding has a label at {at}, where the ignore index is expected. The model is trained on it.",
        "Set the labels of padding to the ignore index, or its loss_mask to 0.",
        severity,
    )


@per_case
def _mismatch(case: Case) -> Bools:
    """Flag the tokens whose target is not the token that follows them."""
    view, ids = case.view, case.view.ids
    if ids is None:
        return np.zeros(view.length, dtype=bool)
    # A label that the model shifts names its own token, wherever that stands. One that is already shifted may end its
    # sample with a token that the ids lack, such as EOS.
    judged = comparable_labels(case) if case.traits.pre_shifted or case.is_specified else view.loss_mask
    mismatch = judged & (case.targets != np.roll(ids, -1))
    if mismatch.any() and case.traits.pre_shifted:
        mismatch &= ~before(shard_seams(case), -1)
        if view.splits:
            # The label at the end of a split is a marker that opens whatever may come next.
            mismatch[offsets(view.splits[0])[1:] - 1] = False
        if case.model_config.pad_token_id is None:
            mismatch &= ~before(view.trailing_padding & before(view.trailing_padding, -1), -1)
    if case.traits.pre_shifted and len(view.later_starts):
        # Where one sample's EOS predicts the next sample, the labels were cut from one stream, and all must.
        ends = view.later_starts - 1
        ends = ends[view.loss_mask[ends] & np.isin(ids[ends], case.model_config.eos_token_id)]
        differs = case.targets[ends] != ids[ends + 1]
        if not differs.all():
            mismatch[ends[differs]] = True
    return mismatch


def _describe(case: Case, at: Spot) -> str:
    predicting = at.index - _shift_to_label(case)
    label, expected = case.targets[predicting], case.ids[predicting + 1]
    return f"The label at {at} is {_named(case, label)}, and not {_named(case, expected)}"


def _named(case: Case, token_id: int) -> str:
    text = case.model_config.token_strings.get(int(token_id))
    return f"{token_id} (“{text[:40]}”)" if text else f"{token_id}"


def _predicts_padding(case: Case) -> Bools:
    """Flag the tokens that are trained to predict padding."""
    view, eos_ids = case.view, case.model_config.eos_token_id
    next_is_padding = before(view.padding, -1)
    if case.traits.pre_shifted:
        next_is_padding &= case.targets == np.roll(case.ids, -1)
        next_is_padding[view.row_edges[1:] - 1] = view.padding[view.row_edges[1:] - 1]
    predicts = view.loss_mask & next_is_padding
    if view.weights is not None:
        predicts &= view.weights != 0
    if not predicts.any():
        return predicts
    # The first may be an EOS that shares the pad's id, or a word that only its id makes padding.
    may_be_eos = np.isin(case.targets, eos_ids) if eos_ids else np.ones(view.length, dtype=bool)
    may_be_word = ~before(case.masked, -1) & ~np.isin(case.ids, eos_ids)
    # Where a mask hides text, or a gap in it, the fault is the mask's.
    is_gap = ~view.padding & before(view.padding, -1) & before(~view.padding & ~view.boundaries.flags, -2)
    is_mask_fault = before(hidden_text(case), -1) | is_gap
    return predicts & (view.padding | ~(may_be_eos | may_be_word)) & ~is_mask_fault


def _crossing_starts(case: Case) -> Ints:
    """Return the first tokens of samples that the end of the sample before is trained to predict."""
    view, targets = case.view, case.targets
    starts = view.later_starts[view.loss_mask[view.later_starts - 1]]
    if not len(starts):
        return starts
    if case.traits.pre_shifted and view.ids is not None:
        # A sample that was shifted before it was packed ends on a label of its own, such as EOS.
        labels, eos_ids = targets[starts - 1], case.model_config.eos_token_id
        is_own_eos = np.isin(labels, eos_ids) & ~np.isin(view.ids[starts - 1], eos_ids)
        starts = starts[(labels == view.ids[starts]) & ~is_own_eos]
    # A label that is not even that token is simply wrong.
    return np.setdiff1d(starts[~_mismatch(case)[starts - 1]], false_starts(case))


@invariant("label-out-of-range", topic="layout", explains=WRONG)
def label_out_of_range(case: Case) -> Iterator[Hit]:
    """A label is negative and is not the ignore index, or it lies past the vocabulary.

    Needs: `ignore_index`, if it is not -100. For the upper bound, `vocab_size` or a tokenizer.
    """
    field, ignored = label_field(case), expected_ignore_index(case)
    case.only_with("labels", field)
    assert field and ignored
    objective = expected_objective(case).value
    if objective is Objective.SAMPLE_CLASSES and field.values.dtype.kind == "f":
        return  # scores, which may have any value
    labels = field.whole.ravel()
    negative = (labels < 0) & (labels != ignored.value)
    too_large = np.zeros_like(negative)
    if objective in (Objective.NEXT_TOKEN, Objective.MASKED_TOKEN, Objective.SEQUENCE_TO_SEQUENCE):
        too_large = past_vocabulary(case, labels) & (labels != ignored.value)
    if not negative.any() and not too_large.any():
        return
    loss_mask = case.roles.get("loss_mask")
    if loss_mask and loss_mask.size == len(labels) and case.traits.pre_shifted:
        # Megatron's loss accepts any label, and the loss mask then removes it.
        negative &= loss_mask.values.ravel() != 0
        too_large &= loss_mask.values.ravel() != 0
    tokens = _tokens_of_labels(case, len(labels))
    if case.view.ids is not None and tokens is not None:
        # `id-out-of-range` judges a label that is rightly its token's id.
        named = tokens + (1 - _shift_to_label(case))
        too_large &= labels != np.append(case.view.ids, IGNORE)[named]
    known = vocabulary(case)
    yield _out_of_range_hit(
        case,
        labels,
        negative,
        f"the ignore index is {ignored.value}",
        f"Mark the labels that have no loss with {ignored.value}. If your loss ignores another value, give "
        "`ignore_index` in the context.",
    )
    yield _out_of_range_hit(
        case, labels, too_large, known[1] if known else "", "Make the labels from the ids of the model's own tokenizer."
    )


def _out_of_range_hit(case: Case, labels: Ints, outside: Bools, bound: str, fix: str) -> Hit:
    """Report labels by their tokens or, if they have a shape of their own, by their index."""
    effect = f"but {bound}. The loss crashes on it."
    tokens = _tokens_of_labels(case, len(labels))
    if tokens is None:
        index = int(outside.argmax())
        return Hit(None if outside.any() else outside, f"Label {index:,} is {labels[index]}, {effect}", fix)

    def message(at: Spot) -> str:
        return f"The label at {at} is {labels[outside & (tokens == at.index)][0]}, {effect}"

    return Hit(tokens[outside], message, fix)


def _tokens_of_labels(case: Case, count: int) -> Ints | None:
    """Give the token at which each label stands, or None if the labels are not those of the batch's tokens."""
    length = case.view.length
    if "ce_loss_indexes" in case.roles:
        indexes = case.roles["ce_loss_indexes"].whole.ravel()
        return indexes.clip(0, length - 1) if len(indexes) == count else None
    return np.arange(length) if case.view.targets is not None and count == length else None


def _shifted_by(case: Case, shift: int) -> Bools:
    """Flag the tokens with loss in the samples whose targets are the ids `shift` ahead, where 1 would be right."""
    view, ids, targets = case.view, case.view.ids, case.targets
    if ids is None or not _has_next_token_objective(case):
        return np.zeros(view.length, dtype=bool)
    known = view.loss_mask & np.roll(view.continues, -1)
    if shift == 2:
        known &= np.roll(view.continues, -2)
    matches = known & (targets == np.roll(ids, -shift))
    # Where an id repeats, a label fits both shifts and shows nothing.
    telling = matches & (targets != np.roll(ids, -1))
    if telling.sum() < 2:
        return np.zeros(view.length, dtype=bool)
    told, matched, total = (np.bincount(view.document, flags) for flags in (telling, matches, known))
    return known & ((told > 0) & (matched >= 0.9 * total))[view.document]


@explanation("labels-shifted-twice", of=WRONG, topic="layout", spoils=("labels",), unless=("label-count-mismatch",))
def labels_shifted_twice(case: Case) -> Iterator[Hit]:
    """Each token is trained to predict the token after the next one."""
    cause = "" if case.traits.pre_shifted else "The labels are already shifted, and the model shifts them again. "
    tokens = _shifted_by(case, 2)
    yield Hit(
        tokens,
        lambda at: (
            f"{cause}From token {at.token:,} on, each token learns the one after next, so generation skips words."
        ),
        "Shift once. transformers does it in the model, so give it labels equal to input_ids. If your model does "
        "not, put `label_convention: pre-shifted` in the context.",
        covers=case.view.in_rows(case.view.rows_with(tokens)),
    )


@explanation("labels-not-shifted", of=WRONG, topic="layout", spoils=("labels",), unless=("label-count-mismatch",))
def labels_not_shifted(case: Case) -> Iterator[Hit]:
    """Each token is trained to predict itself."""
    tokens = _shifted_by(case, 0)
    yield Hit(
        tokens,
        lambda at: (
            f"From token {at.token:,} on, each token is trained to predict itself. The loss falls to zero, and the "
            "model learns only to copy."
        ),
        "Make each label the next token. If your model shifts them, put `label_convention: shifted-by-model` in "
        "the context.",
        covers=case.view.in_rows(case.view.rows_with(tokens)),
    )


@invariant(
    "label-crosses-boundary",
    topic="layout",
    trusts=("labels",),
    unless=("positions-do-not-advance", "document-split-by-mask"),
)
def label_crosses_boundary(case: Case) -> Iterator[Hit]:
    """The last token of one sample is trained to predict the first token of the next. In a pretraining stream, where
    an EOS predicts the next text on purpose, this is a note.
    """
    case.only_with("next-token labels", _has_next_token_objective(case))
    starts, pre_shifted = _crossing_starts(case), case.traits.pre_shifted
    if not len(starts):
        return

    def message(at: Spot) -> str:
        # With labels that are already shifted, the hit has the token on each side of a boundary.
        token, count = (at.token + 1, at.count // 2) if pre_shifted else (at.token, at.count)
        more = f" (and {count - 1:,} more)" if count > 1 else ""
        return (
            f"The end of one sample is trained to predict the start of the next, at token {token:,}{more}. "
            "That teaches an order of samples which means nothing."
        )

    severity: Severity | None = "note" if is_pretraining_stream(case) or runs_on_by_design(case, starts) else None
    if pre_shifted:
        yield Hit(np.append(starts - 1, starts), message, "Give each sample's last token no loss.", severity)
    else:
        yield Hit(starts, message, "Set the label of each sample's first token to -100.", severity)


@invariant("all-labels-ignored", topic="layout", unless=("label-count-mismatch",))
def all_labels_ignored(case: Case) -> Iterator[Hit]:
    """A row has no loss once the labels are shifted and `loss_mask` is applied. It is an error if no row has any, and a
    warning beside rows that do. For a config with no loss at all, it is a note.
    """
    view = case.view
    has_loss = view.loss_mask if view.denoised is not None else case.targets != IGNORE
    if view.weights is not None:
        has_loss = has_loss & (view.weights != 0)
    if view.denoised is not None:
        has_loss = has_loss | view.denoised
    rows_with_loss = view.rows_with(has_loss)
    if case.batch.other_loss is not None:
        rows_with_loss |= case.batch.other_loss
    if rows_with_loss.all():
        return
    opening = "No token has a label to learn from, once labels are shifted and masked."
    fix = "Drop such samples, or raise the length limit if it cuts them inside the prompt."
    if view.splits:
        fix = "Give some text a loss, or leave some frames noisy."
    if rows_with_loss.any():
        yield Hit(view.in_rows(~rows_with_loss), f"{opening} The row is wasted.", fix, "warning")
    else:
        # A config with no loss anywhere describes inference.
        message = f"{opening} The row is wasted, and a mean over no tokens is NaN."
        yield Hit(view.in_rows(~rows_with_loss), message, fix, "note" if case.is_specified else None)
