"""The lists of lengths and indexes that describe a Cosmos or BAGEL pack."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.rule import Case, Hit, rule
from seqviz.inputs.dumps.packed import COSMOS_STREAMS
from seqviz.runs import ints, offsets

_PLACES = (
    *("text_indexes", "vit_token_indexes", "vae_token_indexes"),
    *(f"{name}.sequence_indexes" for name in COSMOS_STREAMS),
)
# Values, and the indexes of the tokens that they belong to.
_LABELS = (("label_ids", "ce_loss_indexes"), ("ce_loss_weights", "ce_loss_indexes"))
_VALUES = (
    ("text_ids", "text_indexes"),
    ("vit_position_ids", "vit_token_indexes"),
    ("latent_position_ids", "vae_token_indexes"),
    ("timesteps", "vae_token_indexes"),
    *((f"{name}.timesteps", f"{name}.mse_loss_indexes") for name in COSMOS_STREAMS),
)


@rule("lengths-do-not-add-up", topic="layout")
def lengths_do_not_add_up(case: Case) -> Iterator[Hit]:
    """BAGEL's lists end in an entry for padding, so they need only have an edge at the pack's end."""
    tape, reading, edges = case.tape, case.reading, {}
    for role in ("sample_lens", "split_lens"):
        if (lens := reading.flat(role)) is not None:
            edges[role] = offsets(lens)
            if tape.length not in edges[role][-2:]:
                yield Hit(
                    np.arange(min(edges[role][-1], tape.length - 1), tape.length),
                    f"{reading[role].key} sum to {edges[role][-1]:,}, but the pack has {tape.length:,} "
                    "tokens. The mask "
                    "is then built for other tokens than the model is given.",
                    "Make the lengths cover the pack exactly, with at most one more entry for padding.",
                )
                return
    if len(edges) == 2:
        inner = edges["sample_lens"][edges["sample_lens"] < tape.length]
        yield Hit(
            inner[~np.isin(inner, edges["split_lens"])],
            lambda at: f"A split runs across the sample boundary at {at}, so its mode applies to the wrong tokens.",
            "Make each sample's splits sum to its length.",
        )


@rule("indexes-do-not-tile", topic="layout")
def indexes_do_not_tile(case: Case) -> Iterator[Hit]:
    tape, reading = case.tape, case.reading
    if "text_indexes" not in reading:
        return
    for role in reading.roles:
        if role.endswith("_indexes") and (indexes := reading[role].whole).size:
            outside = indexes[(indexes < 0) | (indexes >= tape.length)]
            if len(outside):
                yield Hit(
                    None,
                    f"{reading[role].key} holds {outside[0]:,}, outside the pack's {tape.length:,} tokens. Indexing "
                    "crashes, or wraps round to another sample.",
                    "Count indexes from the start of the pack.",
                )
    indexes = np.concatenate([ints([]), *(reading[role].whole.ravel() for role in _PLACES if role in reading)])
    uses = np.bincount(indexes[(indexes >= 0) & (indexes < tape.length)], minlength=tape.length)
    fix = "List each token under exactly one modality, counting from the start of the pack, not of its sample."
    yield Hit(uses > 1, lambda at: f"Two inputs are written to {at}, so one of them is lost.", fix)
    yield Hit((uses == 0) & ~tape.padding, lambda at: f"No input is written to {at}, so the model reads zeros.", fix)


def _unequal(case: Case, pairs: tuple[tuple[str, str], ...], fix: str) -> Iterator[Hit]:
    for role, at in pairs:
        if role in case.reading and (indexes := case.reading.flat(at)) is not None:
            count = case.reading[role].values.size
            if count != len(indexes):
                inside = indexes[(indexes >= 0) & (indexes < case.tape.length)]
                yield Hit(
                    inside if len(inside) else None,
                    f"{case.reading[role].key} has {count:,} values for the {len(indexes):,} of "
                    f"{case.reading[at].key}. "
                    "After the first slip, every token gets another token's value.",
                    fix,
                )


@rule("label-count-mismatch", topic="layout")
def label_count_mismatch(case: Case) -> Iterator[Hit]:
    fix = "Give each scored token one label: the next token. Cosmos's packer slips with a BOS or an empty caption."
    return _unequal(case, _LABELS, fix)


@rule("value-count-mismatch", topic="layout")
def value_count_mismatch(case: Case) -> Iterator[Hit]:
    return _unequal(case, _VALUES, "Give one value for each index.")


@rule("loss-on-wrong-tokens", topic="layout", unless=("indexes-do-not-tile",))
def loss_on_wrong_tokens(case: Case) -> Iterator[Hit]:
    tape, reading = case.tape, case.reading
    if not tape.splits or "text_indexes" not in reading:
        return
    wrong = tape.scored & ~tape.is_text
    if tape.denoised is not None:
        wrong |= tape.denoised & tape.is_text
    yield Hit(
        wrong,
        lambda at: f"The loss at {at} is of the wrong kind for its modality, so a head is trained on another's tokens.",
        "Keep ce_loss_indexes on text and mse_loss_indexes on latents, both counted from the start of the pack.",
    )
    for name, kind in COSMOS_STREAMS.items():
        stream = next((each for each in tape.streams if each.kind is kind), None)
        if stream and stream.shapes is not None and stream.fits and f"{name}.condition_mask" in reading:
            clean, (item, place) = reading[f"{name}.condition_mask"].values.ravel() > 0, stream.places
            if len(clean) == stream.shapes[:, 0].sum() and tape.denoised is not None:
                frame = offsets(stream.shapes[:, 0])[item] + place // stream.shapes[item, 1:].prod(axis=1)
                yield Hit(
                    stream.indexes[clean[frame] == tape.denoised[stream.indexes]],
                    lambda at: (
                        f"condition_mask and mse_loss_indexes disagree at {at}: clean tokens are scored, or noisy ones "
                        "teach nothing."
                    ),
                    "Put exactly the tokens that are not clean in mse_loss_indexes.",
                )


@rule("over-budget", "warning", topic="layout")
def over_budget(case: Case) -> Iterator[Hit]:
    budget, length = case.facts.max_num_tokens, case.tape.length
    if case.tape.splits and not case.batch.config:
        case.need("max_num_tokens")
    if case.tape.splits and budget and length > budget:
        yield Hit(
            np.arange(budget, length),
            f"The pack has {length:,} tokens, {length - budget:,} over its budget of {budget:,}, and may not "
            "fit in memory.",
            "Remove samples, or raise max_num_tokens.",
        )
