"""Token ids, labels and the loss."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.conversation import require_causal
from seqviz.checks.rule import Hit, rule
from seqviz.checks.streams import is_pretraining_stream
from seqviz.core.layout import Mode
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Bools, offsets

_FALSE_BOUNDARIES = ("positions-do-not-advance", "document-split-by-mask")


def _shifted_by(case: Case, shift: int) -> Bools:
    """The scored tokens of documents whose targets are the ids `shift` ahead, where 1 would be right."""
    require_causal(case)
    view, ids, targets = case.view, case.ids, case.targets
    one_ahead = view.loss_mask & np.roll(view.continues, -1)
    known = one_ahead & np.roll(view.continues, -2) if shift == 2 else one_ahead
    matches = [targets == np.roll(ids, -ahead) for ahead in range(3)]
    telling = known & matches[shift] & ~matches[1]
    # Masked-language, class and decoder labels are no shifted copy of the ids, and match only by chance.
    copies = (known & (matches[0] | matches[1] | matches[2])).sum()
    if telling.sum() < 2 or copies < 0.9 * known.sum():
        return np.zeros(view.length, dtype=bool)
    told, matched, total = (np.bincount(view.document, each) for each in (telling, known & matches[shift], known))
    return known & ((told > 0) & (matched >= 0.9 * total))[view.document]


@rule("labels-shifted-twice", topic="layout", spoils=("labels",), unless=("label-count-mismatch",))
def labels_shifted_twice(case: Case) -> Iterator[Hit]:
    cause = "" if case.traits.pre_shifted else "The labels are already shifted, and the model shifts them again. "
    yield Hit(
        _shifted_by(case, 2),
        lambda at: (
            f"{cause}From token {at.token:,} on, each token learns the one after next, so generation skips words."
        ),
        "Shift once. transformers does it in the model, so give it labels equal to input_ids. If your model does "
        "not, put `label_convention: pre-shifted` in the context.",
    )


@rule("labels-not-shifted", topic="layout", spoils=("labels",), unless=("label-count-mismatch",))
def labels_not_shifted(case: Case) -> Iterator[Hit]:
    yield Hit(
        _shifted_by(case, 0),
        lambda at: (
            f"From token {at.token:,} on, each token is trained to predict itself. The loss falls to zero, and the "
            "model learns only to copy."
        ),
        "Make each label the next token. If your model shifts them, put `label_convention: shifted-by-model` in "
        "the context.",
    )


@rule("label-crosses-boundary", topic="layout", trusts=("labels",), unless=_FALSE_BOUNDARIES)
def label_crosses_boundary(case: Case) -> Iterator[Hit]:
    require_causal(case)
    view, targets = case.view, case.targets
    start = view.later_starts[view.loss_mask[view.later_starts - 1]]
    if case.traits.pre_shifted and view.ids is not None:
        # A document that was shifted before it was packed ends on a label of its own, such as EOS.
        label, eos = targets[start - 1], case.model_config.eos_token_id
        start = start[(label == view.ids[start]) & ~(np.isin(label, eos) & ~np.isin(view.ids[start - 1], eos))]
    first = 1 if case.traits.pre_shifted else 0
    yield Hit(
        np.append(start - first, start),
        lambda at: (
            f"The end of one sample is trained to predict the start of the next, at token {at.token + first:,}"
            f"{f' (and {more:,} more)' if (more := at.count // (1 + first) - 1) > 0 else ''}. "
            "That teaches an order of samples which means nothing."
        ),
        "Give each sample's last token no loss." if first else "Set the label of each sample's first token to -100.",
        "note" if len(start) and is_pretraining_stream(case) else None,
    )


@rule("all-labels-ignored", topic="layout", unless=("label-count-mismatch",))
def all_labels_ignored(case: Case) -> Iterator[Hit]:
    view = case.view
    scored = view.loss_mask if view.denoised is not None else case.targets != IGNORE
    learnt = scored if view.weights is None else scored & (view.weights != 0)
    learning = view.rows_with(learnt if view.denoised is None else learnt | view.denoised)
    if case.batch.other_loss is not None:
        learning |= case.batch.other_loss
    yield Hit(
        view.in_rows(~learning),
        "No token has a label to learn from, once labels are shifted and masked. The row is wasted, and a mean over "
        "no tokens is NaN.",
        "Drop such samples, or raise the length limit if it cuts them inside the prompt."
        if view.splits is None
        else "Give some text a loss, or leave some frames noisy.",
        # A config with no loss anywhere describes inference.
        None if learning.any() or not case.is_specified else "note",
    )


@rule("double-bos", topic="layout")
def double_bos(case: Case) -> Iterator[Hit]:
    view, ids = case.view, case.ids
    # A packer of splits adds the special tokens itself, so a config that names no BOS has none.
    case.only_with("a BOS", not (case.model_config.lacks("bos_token_id") and view.splits and case.is_specified))
    (bos,) = case.need("bos_token_id")
    start = view.starts
    if view.splits:  # each text item has a BOS of its own
        lens, modes = view.splits
        start = np.union1d(start, offsets(lens)[:-1][(modes == Mode.CAUSAL) & (lens > 0)])
    start = start[start < view.length - 1]
    doubled = (ids[start] == bos) & (ids[start + 1] == bos) & view.continues[start + 1]
    if bos in case.model_config.eos_token_id or case.model_config.pad_token_id in (None, bos):
        # BOS alone, over and over, is then an empty document or padding.
        doubled &= np.bincount(view.document, (ids != bos) & ~view.padding)[view.document[start]] > 0
    yield Hit(
        start[doubled] + 1,
        lambda at: (
            f"A sample opens with two BOS; the second is {at}. The model is trained on an opening that it never saw "
            "before, and may not see at inference."
        ),
        "The chat template and the tokenizer each add one: tokenize templated text with add_special_tokens=False.",
    )
