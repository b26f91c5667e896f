"""Resolving the expectation: what the context states, else what the format or the model implies, else the values.

Values decide only by fitting an objective. Labels that fit none are never taken as proof of another one.
"""

import numpy as np

from seqviz.checks.case import Case, per_case
from seqviz.core.expectation import Expected, Objective, PositionScheme
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, rolled
from seqviz.formats.dumps.architectures import known_architecture
from seqviz.formats.dumps.fields import DumpField

CONTEXT = "the context"
_MOST_CLASSES = 64  # labels that are all below this may be classes
_FEWEST_MATCHES = 3  # fewer labels than this may equal an id by chance


def label_field(case: Case) -> DumpField | None:
    """Return the tensor of a dump that holds its labels, if it has one."""
    roles = case.roles
    return roles.get("shift_labels") or roles.get("labels") or roles.get("label_ids")


def format_of(case: Case) -> str:
    """Name the batch's format, as the source of what that format implies."""
    return f"the format of {case.inputs.convention.title}" if case.roles else "the config"


@per_case
def expected_objective(case: Case) -> Expected[Objective]:
    """Say what the labels teach."""
    model_config, view, labels = case.model_config, case.view, label_field(case)
    if model_config.objective:
        return Expected(Objective(model_config.objective), CONTEXT)
    if (view.targets is None and labels is None) or (case.is_specified and not view.loss_mask.any()):
        if view.denoised is not None:
            return Expected(Objective.DENOISING, format_of(case))
        return Expected(Objective.NONE, "the lack of labels")
    if model_config.is_encoder_decoder:
        return Expected(Objective.SEQUENCE_TO_SEQUENCE, "is_encoder_decoder")
    if view.targets is None and labels is not None:
        return _objective_by_shape(case, labels)
    if model_config.is_causal is False:
        stated_by = "is_causal" if _is_stated(case, "is_causal") or model_config.model_type else "the labels"
        return Expected(Objective.TOKEN_CLASSES if _may_be_classes(case) else Objective.MASKED_TOKEN, stated_by)
    if model_config.label_convention:
        return Expected(Objective.NEXT_TOKEN, "label_convention")
    if case.is_specified or case.traits.pre_shifted or view.splits or view.ids is None or labels is None:
        return Expected(Objective.NEXT_TOKEN, format_of(case))
    if _are_copies_of_ids(case):
        return Expected(Objective.NEXT_TOKEN, "the labels")
    if known_architecture(model_config.model_type) and not _may_be_classes(case):
        return Expected(Objective.NEXT_TOKEN, "model_type")
    return Expected(Objective.UNKNOWN, "the labels, which fit no objective")


def predicts_next_token(case: Case) -> bool:
    """Whether the model is taken to predict next tokens. Only evidence of another objective makes this false."""
    return expected_objective(case).value in (
        Objective.NEXT_TOKEN,
        Objective.NONE,
        Objective.UNKNOWN,
        Objective.DENOISING,
    )


def _is_stated(case: Case, name: str) -> bool:
    return name in case.batch.overrides or bool(case.roles and name in case.inputs.dump.context)


def _objective_by_shape(case: Case, labels: DumpField) -> Expected[Objective]:
    """Find the objective of labels that do not have one value for each token."""
    row_count = len(case.view.row_edges) - 1
    if any(key.rpartition(".")[2] == "decoder_input_ids" for key in case.inputs.dump.fields):
        return Expected(Objective.SEQUENCE_TO_SEQUENCE, "decoder_input_ids")
    # Floats are scores, or flags for several classes at once.
    is_scores = "float" in labels.dtype and labels.shape[:1] == (row_count,)
    if labels.size == row_count or is_scores:
        return Expected(Objective.SAMPLE_CLASSES, "the labels' shape")
    if case.model_config.label_convention:
        return Expected(Objective.NEXT_TOKEN, "label_convention")
    if case.inputs.traits.pre_shifted or case.traits.splits or "shift_labels" in case.roles:
        return Expected(Objective.NEXT_TOKEN, format_of(case))
    if known_architecture(case.model_config.model_type) and case.model_config.is_causal is not False:
        return Expected(Objective.NEXT_TOKEN, "model_type")
    if _are_ids_of_another_length(case, labels):
        return Expected(Objective.NEXT_TOKEN, "the labels")
    return Expected(Objective.UNKNOWN, "the labels, which fit no objective")


def _are_ids_of_another_length(case: Case, labels: DumpField) -> bool:
    """Whether rows of labels repeat their rows of ids as far as both go, like `input_ids[:, 1:]`."""
    ids = case.roles.get("input_ids")
    if ids is None or len(ids.shape) != 2 or len(labels.shape) != 2 or ids.shape[0] != labels.shape[0]:
        return False
    for ahead in (0, 1):
        width = min(ids.shape[1] - ahead, labels.shape[1])
        shared = labels.values[:, :width]
        match_count = np.count_nonzero(shared == ids.values[:, ahead : ahead + width])
        if match_count >= _FEWEST_MATCHES and match_count == np.count_nonzero(shared >= 0):
            return True
    return False


def _may_be_classes(case: Case) -> bool:
    """Whether the labels are all small numbers, while the ids are not."""
    view = case.view
    if view.ids is None or view.targets is None or not view.loss_mask.any():
        return False
    return bool(view.targets.max() < _MOST_CLASSES <= view.ids.max())


@per_case
def comparable_labels(case: Case) -> Bools:
    """Flag the tokens that have a loss, and are followed in their sample by a token whose id is known."""
    view = case.view
    comparable = view.loss_mask.copy()
    if view.weights is not None:
        comparable &= view.weights != 0
    comparable[:-1] &= view.continues[1:] & (case.ids[1:] != NO_ID)
    comparable[-1:] = False
    return comparable


def _are_copies_of_ids(case: Case) -> bool:
    """Whether the labels were made from the ids, rightly or not: in place, shifted a little, or in other rows."""
    comparable, targets, ids = comparable_labels(case), case.targets, case.ids
    label_count = np.count_nonzero(comparable)
    for ahead in (1, 2, 0):
        matching = comparable & (targets == rolled(ids, -ahead))
        match_count = np.count_nonzero(matching)
        if match_count == label_count and (ahead == 1 or match_count > 1):
            return True
        if match_count >= _FEWEST_MATCHES and 2 * match_count >= label_count:
            return True
    # Labels that come from elsewhere in the batch still follow one another as its ids do.
    follows = comparable[:-1] & comparable[1:]
    label_pairs = _pair_codes(targets)[follows]
    differ = (targets[:-1] != targets[1:])[follows]
    known_pairs = np.count_nonzero(np.isin(label_pairs, _pair_codes(ids)) & differ)
    return bool(known_pairs >= _FEWEST_MATCHES and 10 * known_pairs >= 7 * np.count_nonzero(differ))


def _pair_codes(ids: Ints) -> Ints:
    """Give one number for each id and the one after it."""
    return ids[:-1] * 2**31 + ids[1:]


def expected_label_shift(case: Case) -> Expected[str] | None:
    """Say who shifts next-token labels: the model, or whatever made the batch."""
    if expected_objective(case).value not in (Objective.NEXT_TOKEN, Objective.UNKNOWN) or not label_field(case):
        return None
    if case.view.targets is None:
        return None
    shift = "pre-shifted" if case.traits.pre_shifted else "shifted-by-model"
    if "shift_labels" in case.roles:
        return Expected(shift, "the key shift_labels")
    return Expected(shift, CONTEXT if case.model_config.label_convention else format_of(case))


def expected_ignore_index(case: Case) -> Expected[int] | None:
    """Say which label means no loss."""
    if label_field(case) is None:
        return None
    if case.model_config.ignore_index is not None:
        return Expected(case.model_config.ignore_index, CONTEXT)
    return Expected(IGNORE, "torch's default")


@per_case
def expected_positions(case: Case) -> Expected[PositionScheme] | None:
    """Say how the position ids should advance, or return None if the batch has none."""
    view, model_config = case.view, case.model_config
    if view.positions is None:
        return None
    if model_config.position_scheme:
        return Expected(PositionScheme(model_config.position_scheme), CONTEXT)
    if view.splits:
        return Expected(PositionScheme.SPLITS, format_of(case))
    if len(view.positions.values) > 1:
        return Expected(PositionScheme.MROPE, "the shape of position_ids")
    if model_config.past_length:
        return Expected(PositionScheme.AFTER_CACHE, "past_length")
    if case.traits.resumes:
        return Expected(PositionScheme.AFTER_CACHE, format_of(case))
    return Expected(PositionScheme.PER_SAMPLE, format_of(case))
