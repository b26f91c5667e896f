"""Weights and other numbers of the loss."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps.fields import Array, DumpField
from seqviz.formats.dumps.keys import UNUSED

# Each kind of tensor, by the last part of its key.
_WEIGHTS = ("loss_mask", "loss_masks", "loss_weights", "ce_loss_weights", "packed_ce_loss_weights")
_MASKS = ("completion_mask", "assistant_masks", "response_mask", "action_mask", "tool_mask", "env_mask")
_SIGNED = (
    *("labels", "advantages", "returns", "reward", "rewards", "margin"),
    *("old_per_token_logps", "ref_per_token_logps", "old_log_probs", "ref_log_prob", "action_log_probs"),
    *("token_level_scores", "token_level_rewards"),
    *("ref_chosen_logps", "ref_rejected_logps"),
)
_TIMESTEPS = ("timesteps", "packed_timesteps")
_NAMES = frozenset((*_WEIGHTS, *_MASKS, *_SIGNED, *_TIMESTEPS))


@invariant("weight-out-of-range", topic="layout")
def weight_out_of_range(case: Case) -> Iterator[Hit]:
    """A weight or a loss mask is negative, or a number that enters the loss is NaN or infinite: a weight, a score, an
    advantage, a reward, a stored log-probability or a timestep.
    """
    fields = _numbers_of_the_loss(case)
    case.only_with("weights", fields)
    for field, name in fields.items():
        case.read_keys.add(field.key)
        values = field.values.ravel()
        # BAGEL gives clean latents the timestep -inf.
        wrong = np.isnan(values) if name in _TIMESTEPS else ~np.isfinite(values)
        if name in _WEIGHTS or name in _MASKS:
            wrong |= values < 0
        if wrong.any():
            yield _hit(field, values, wrong, _tokens_of(case, field, name))


def _numbers_of_the_loss(case: Case) -> dict[DumpField, str]:
    """Find the tensors to judge, each with the name of its kind."""
    if not case.roles:
        return {}
    role_of_key = {field.key: role for role, field in case.roles.items()}
    fields = {}
    for key, field in case.inputs.dump.fields.items():
        name = key.rpartition(".")[2]
        if name not in _NAMES:
            name = role_of_key.get(key, "")
        is_signed_integer = name in _SIGNED and "int" in field.dtype
        is_numbers = field.is_tensor or key in role_of_key
        if name in _NAMES and is_numbers and not is_signed_integer and case.model_config.keys.get(key) != UNUSED:
            fields[field] = name
    return fields


def _tokens_of(case: Case, field: DumpField, name: str) -> Ints | None:
    """Give the token that each of a tensor's values belongs to, or None if that is unknown."""
    view, count = case.view, field.size
    if name.endswith("ce_loss_weights") or name in _TIMESTEPS:
        modality = field.key.removesuffix(name)
        roles = (f"{modality}mse_loss_indexes", "vae_token_indexes") if name in _TIMESTEPS else ("ce_loss_indexes",)
        for role in roles:
            if role in case.roles and case.roles[role].size == count:
                return case.roles[role].whole.ravel().clip(0, view.length - 1)
    if count == view.length:
        return np.arange(count)
    # A value for each row, or for each token of a completion, belongs to the row's last columns.
    row_lens = np.diff(view.row_edges)
    width = count // max(len(row_lens), 1)
    if field.shape[:1] == row_lens.shape and field.lens is None and 0 < width <= row_lens.min():
        return (view.row_edges[1:, None] - width + np.arange(width)).ravel()
    return None


def _hit(field: DumpField, values: Array, wrong: Bools, tokens: Ints | None) -> Hit:
    fix = "Find where it is computed. A division by a count or a deviation of zero is the usual cause of a NaN."
    if tokens is None:
        index = int(wrong.argmax())
        return Hit(None, _message(field.key, values[index], f"index {index:,}"), fix)
    return Hit(tokens[wrong], partial(_message_at, field.key, values[wrong], tokens[wrong]), fix)


def _message_at(key: str, values: Array, tokens: Ints, at: Spot) -> str:
    return _message(key, values[tokens == at.index][0], str(at))


def _message(key: str, value: float, place: str) -> str:
    if np.isfinite(value):
        return f"{key} is {value:g} at {place}, where 0 or more is expected. The model is trained away from that token."
    return f"{key} is {value:g} at {place}, where a finite number is expected. The loss and every gradient become NaN."
