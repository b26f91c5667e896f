"""The log-probabilities that a batch of rollouts stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Floats
from seqviz.formats.dumps.keys import UNUSED

# By the last part of the key, as TRL, verl and OpenRLHF name them.
_SAMPLER = ("sampling_per_token_logps", "rollout_log_probs")
_TRAINER = ("old_per_token_logps", "old_log_probs", "action_log_probs")
_REFERENCE = ("ref_per_token_logps", "ref_log_prob", "base_action_log_probs")

# In nats. Two engines round differently, and one token may go to another expert, so a row is allowed a little for each
# token and a little more in all.
_ALLOWED_FOR_EACH_TOKEN, _ALLOWED_FOR_EACH_ROW = 0.3, 2.0
# Two tensors are out of line if moving one by a token leaves less than this share of their difference.
_LEFT_AFTER_A_SHIFT = 0.25
_LEAST_TOKENS_FOR_A_SHIFT = 8


@dataclass(frozen=True, eq=False)
class _Stored:
    key: str
    values: Floats  # [rows, width], at the token whose log-probability each is; NaN off the targets
    is_reference: bool


@rule("rollout-logprobs-differ", "warning", topic="layout")
def rollout_logprobs_differ(case: Case) -> Iterator[Hit]:
    """The log-probabilities that the sampler and the trainer stored for the same tokens differ by more than rounding.
    It is an error if two stored tensors, the reference's included, are out of line by one token.

    Needs: rollouts with [two such tensors](alone.md#stored-log-probabilities).
    """
    stored = _stored(case)
    case.only_with("two tensors of log-probabilities", len(stored) > 1)
    shifted: set[str] = set()
    for one, other in combinations(stored, 2):
        if shifted & {one.key, other.key}:
            continue
        gaps = np.abs(one.values - other.values)
        if shift := _shift(one.values, other.values):
            shifted |= {one.key, other.key}
            message = (
                f"`{other.key}` matches `{one.key}` only when it is moved one token to the "
                f"{'right' if shift > 0 else 'left'}. Each token's ratio is then taken with its neighbour's."
            )
            yield Hit(None, message, "Store both at the token that they score, and slice them alike.", "error")
        elif not one.is_reference and not other.is_reference:
            allowed = _ALLOWED_FOR_EACH_TOKEN * np.isfinite(gaps).sum(axis=1) + _ALLOWED_FOR_EACH_ROW
            differs: Bools = (np.nansum(gaps, axis=1) > allowed)[:, None] & (gaps > _ALLOWED_FOR_EACH_TOKEN)
            fix = (
                "Give both the same weights, temperature, positions and prompt. If rollouts may be stale, ignore this."
            )
            yield Hit(differs.ravel(), partial(_message, one.key, other.key, gaps), fix)


def _message(key: str, other_key: str, gaps: Floats, at: Spot) -> str:
    return (
        f"`{key}` and `{other_key}` differ at {at}, by {np.nanmean(gaps[at.row]):.2g} nats on average over the "
        "completion. The policy that is trained is not the one that was sampled from."
    )


def _shift(values: Floats, other: Floats) -> int:
    """By how many tokens `other` has to be moved to the right to match: 1, -1, or 0 if that does not help."""
    for shift in (1, -1):
        in_place, moved = np.abs(values - other), np.abs(values - np.roll(other, shift, axis=1))
        both = np.isfinite(in_place) & np.isfinite(moved)
        if both.sum() < _LEAST_TOKENS_FOR_A_SHIFT or in_place[both].mean() < _ALLOWED_FOR_EACH_TOKEN / 3:
            continue
        if moved[both].sum() < _LEFT_AFTER_A_SHIFT * in_place[both].sum():
            return shift
    return 0


def _stored(case: Case) -> list[_Stored]:
    """Lay each tensor on the batch's last columns, which are all that it covers."""
    completions = case.batch.part(Completions)
    row_lens = case.batch.layout.row_lens
    if completions is None or not completions.generated or not case.roles or row_lens.min() != row_lens.max():
        return []
    rows, width = len(row_lens), int(row_lens[0])
    # The loss mask is on the token that predicts, so its target is one token later.
    is_target = np.roll(case.view.loss_mask, 1).reshape(rows, width)
    stored = []
    for key, field in case.inputs.dump.fields.items():
        name = key.rpartition(".")[2]
        if name not in (*_SAMPLER, *_TRAINER, *_REFERENCE) or case.model_config.keys.get(key) == UNUSED:
            continue
        if field.lens is None and len(field.shape) == 2 and field.shape[0] == rows and 0 < field.shape[1] <= width:
            values = np.full((rows, width), np.nan)
            values[:, width - field.shape[1] :] = field.values
            case.read_keys.add(key)
            stored.append(_Stored(key, np.where(is_target & np.isfinite(values), values, np.nan), name in _REFERENCE))
    return stored
