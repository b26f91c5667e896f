"""The rules that apply only to BAGEL's batches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, invariant
from seqviz.core.layout import Modality, Mode
from seqviz.systems.bagel.presets import PATCH_ID


@invariant("bagel-image-positions-advance", topic="positions")
def bagel_image_positions_advance(case: Case) -> Iterator[Hit]:
    """Positions change inside an image block, where BAGEL gives its patches and both markers a single position."""
    case.only_with("BAGEL's image blocks", case.traits.image_shares_position)
    view = case.view
    assert view.splits
    split_lens, split_modes = view.splits[0], view.splits[1]
    positions = case.positions.values[0]
    # A marker is a text token in a split that is not causal. The extra False answers for the indexes -1 and N.
    is_marker = np.append(view.is_text & np.repeat(split_modes != Mode.CAUSAL, split_lens), False)
    wrong = np.zeros(view.length, dtype=bool)
    for medium in view.media:
        if medium.kind.modality not in (Modality.VIT, Modality.VISION):
            continue
        patches = medium.indexes
        # Each frame of a video is a separate block. Dropping the shapes makes each unbroken run of patches an item.
        first_patch = replace(medium, shapes=None).firsts
        block_start = np.where(is_marker[first_patch - 1], first_patch - 1, first_patch)
        # A block has at least three tokens, with its markers, so one wrong position is outvoted.
        first_three = np.minimum(block_start + np.arange(3)[:, None], view.length - 1)
        block_position = np.where(  # [patches]
            is_marker[block_start], np.median(positions[first_three], axis=0), positions[block_start]
        )
        wrong[patches] |= positions[patches] != block_position
        for neighbours in (patches - 1, patches + 1):
            beside_marker = is_marker[neighbours]
            markers = neighbours[beside_marker]
            wrong[markers] |= positions[markers] != block_position[beside_marker]
    yield Hit(
        wrong,
        lambda at: (
            f"Positions change inside an image block, at {at}. BAGEL gives a block, markers included, one position, "
            "so the patches get an order that the model never saw, and all later text is displaced."
        ),
        "Give the whole block the counter's value, then raise the counter by 1.",
    )


@invariant(
    "bagel-patch-id-wrong",
    topic="positions",
    about=("vit_position_ids", "latent_position_ids"),
    unless=("value-count-mismatch",),
    trusts=("positions",),
)
def bagel_patch_id_wrong(case: Case) -> Iterator[Hit]:
    """An image's 2D patch ids are no grid. They must rise from 0, and step alike along every row of patches."""
    patch_ids = case.batch.token_values()[PATCH_ID]
    for medium in case.claimed_media:
        role = "vit_position_ids" if medium.kind.modality is Modality.VIT else "latent_position_ids"
        if role not in case.roles or medium.shapes is None or not medium.fits or not len(medium.indexes):
            continue
        ids, (image, place) = patch_ids[medium.indexes], medium.places
        # Either side of a fall may be the wrong one.
        falls = (place > 0) & (ids <= np.roll(ids, 1))
        wrong = falls | np.roll(falls, -1) | ((place == 0) & (ids != 0))
        # Interpolated ids step unevenly, but each row of patches is still the first row plus a constant.
        patch, column = np.arange(len(ids)), place % medium.shapes[image, 2]
        is_uneven = ids != ids[patch - column] + ids[patch - place + column]
        wrong |= is_uneven & (np.bincount(image, wrong) == 0)[image]
        yield Hit(
            medium.indexes[wrong],
            lambda at: (
                f"The 2D patch ids do not follow their image's grid at {at}, whose id is {patch_ids[at.index]:,}. A "
                "patch gets the position embedding of another place."
            ),
            "Give the patch in row y and column x the id y × max_num_patches_per_side + x, and keep images narrower "
            "than that side.",
        )
