"""Packs of splits.

The lists of lengths and indexes that describe a Cosmos or BAGEL pack.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, invariant, rule
from seqviz.core.run_lengths import ints, offsets

_PLACES = ("text_indexes", "_token_indexes", ".sequence_indexes")
# Values, and the indexes of the tokens that they belong to.
_LABELS = (("label_ids", "ce_loss_indexes"), ("ce_loss_weights", "ce_loss_indexes"))
_VALUES = (
    ("text_ids", "text_indexes"),
    ("vit_position_ids", "vit_token_indexes"),
    ("latent_position_ids", "vae_token_indexes"),
    ("timesteps", "vae_token_indexes"),
)


@invariant("lengths-do-not-add-up", topic="layout", about=("sample_lens", "split_lens"))
def lengths_do_not_add_up(case: Case) -> Iterator[Hit]:
    """`sample_lens` or `split_lens` does not cover the pack, or a split crosses a sample's boundary."""
    # BAGEL's lists end in an entry for padding, so they need only have an edge at the pack's end.
    view, inputs, edges = case.view, case.inputs, {}
    for role in ("sample_lens", "split_lens"):
        if (lens := inputs.flat(role)) is not None:
            edges[role] = offsets(lens)
            if view.length not in edges[role][-2:]:
                yield Hit(
                    np.arange(min(edges[role][-1], view.length - 1), view.length),
                    f"{inputs[role].key} sum to {edges[role][-1]:,}, but the pack has {view.length:,} "
                    "tokens. The mask "
                    "is then built for other tokens than the model is given.",
                    "Make the lengths cover the pack exactly, with at most one more entry for padding.",
                )
                return
    if len(edges) == 2:
        inner = edges["sample_lens"][edges["sample_lens"] < view.length]
        yield Hit(
            inner[~np.isin(inner, edges["split_lens"])],
            lambda at: f"A split runs across the sample boundary at {at}, so its mode applies to the wrong tokens.",
            "Make each sample's splits sum to its length.",
        )


@invariant("indexes-do-not-tile", topic="layout", about=("text_indexes",))
def indexes_do_not_tile(case: Case) -> Iterator[Hit]:
    """A token belongs to two modalities or to none, or an index lies outside the pack."""
    view, inputs = case.view, case.inputs
    for role in inputs.roles:
        if role.endswith("_indexes") and (indexes := inputs[role].whole).size:
            outside = indexes[(indexes < 0) | (indexes >= view.length)]
            if len(outside):
                yield Hit(
                    None,
                    f"{inputs[role].key} holds {outside[0]:,}, outside the pack's {view.length:,} tokens. Indexing "
                    "crashes, or wraps round to another sample.",
                    "Count indexes from the start of the pack.",
                )
    indexes = np.concatenate(
        [ints([]), *(inputs[role].whole.ravel() for role in inputs.roles if role.endswith(_PLACES))]
    )
    uses = np.bincount(indexes[(indexes >= 0) & (indexes < view.length)], minlength=view.length)
    fix = "List each token under exactly one modality, counting from the start of the pack, not of its sample."
    yield Hit(uses > 1, lambda at: f"Two inputs are written to {at}, so one of them is lost.", fix)
    yield Hit((uses == 0) & ~view.padding, lambda at: f"No input is written to {at}, so the model reads zeros.", fix)


def _unequal(case: Case, pairs: tuple[tuple[str, str], ...], fix: str) -> Iterator[Hit]:
    """Report each list of values that is not as long as its list of indexes."""
    for role, at in pairs:
        if role in case.roles and (indexes := case.inputs.flat(at)) is not None:
            count = case.inputs[role].values.size
            if count != len(indexes):
                inside = indexes[(indexes >= 0) & (indexes < case.view.length)]
                yield Hit(
                    inside if len(inside) else None,
                    f"{case.inputs[role].key} has {count:,} values for the {len(indexes):,} of "
                    f"{case.inputs[at].key}. "
                    "After the first slip, every token gets another token's value.",
                    fix,
                )


@invariant("label-count-mismatch", topic="layout", spoils=("labels",), about=("ce_loss_indexes",))
def label_count_mismatch(case: Case) -> Iterator[Hit]:
    """The number of labels or of weights differs from the number of `ce_loss_indexes`."""
    fix = "Give each token with loss one label: the next token. Cosmos's packer slips with a BOS or an empty caption."
    return _unequal(case, _LABELS, fix)


@invariant("value-count-mismatch", topic="layout", about=("sample_lens", "split_lens"))
def value_count_mismatch(case: Case) -> Iterator[Hit]:
    """The number of ids or of timesteps differs from the number of their indexes."""
    timed = tuple((role, role.replace("timesteps", "mse_loss_indexes")) for role in case.roles if ".timesteps" in role)
    return _unequal(case, _VALUES + timed, "Give one value for each index.")


@invariant("loss-on-wrong-tokens", topic="layout", unless=("indexes-do-not-tile",), about=("text_indexes",))
def loss_on_wrong_tokens(case: Case) -> Iterator[Hit]:
    """A loss lies on the wrong modality, or disagrees with `condition_mask`."""
    view, inputs = case.view, case.inputs
    wrong = view.loss_mask & ~view.is_text
    if view.denoised is not None:
        wrong |= view.denoised & view.is_text
    yield Hit(
        wrong,
        lambda at: f"The loss at {at} is of the wrong kind for its modality, so a head is trained on another's tokens.",
        "Keep ce_loss_indexes on text and mse_loss_indexes on latents, both counted from the start of the pack.",
    )
    denoised = np.zeros(view.length, dtype=bool) if view.denoised is None else view.denoised
    for medium in case.claimed_media:
        name = medium.kind.stream
        if (
            f"{name}.mse_loss_indexes" in inputs
            and medium.shapes is not None
            and medium.fits
            and f"{name}.condition_mask" in inputs
        ):
            clean, (item, place) = inputs[f"{name}.condition_mask"].values.ravel() > 0, medium.places
            if len(clean) == medium.shapes[:, 0].sum():
                frame = offsets(medium.shapes[:, 0])[item] + place // medium.shapes[item, 1:].prod(axis=1)
                yield Hit(
                    medium.indexes[clean[frame] == denoised[medium.indexes]],
                    lambda at: (
                        f"condition_mask and mse_loss_indexes disagree at {at}: clean tokens have loss, or noisy ones "
                        "teach nothing."
                    ),
                    "Put exactly the tokens that are not clean in mse_loss_indexes.",
                )


@rule("over-budget", "warning", topic="layout")
def over_budget(case: Case) -> Iterator[Hit]:
    """The pack is longer than `max_num_tokens`.

    Needs: `max_num_tokens`.
    """
    case.only_with(
        "a token budget", case.traits.splits and not (case.is_specified and case.model_config.lacks("max_num_tokens"))
    )
    (budget,), length = case.need("max_num_tokens"), case.batch.layout.length
    yield Hit(
        np.arange(budget, length),
        f"The pack has {length:,} tokens, {length - budget:,} over its budget of {budget:,}, and may not "
        "fit in memory.",
        "Remove samples, or raise max_num_tokens.",
    )
