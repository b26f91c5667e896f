"""The rule that applies only to BAGEL's batches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, rule
from seqviz.core.layout import Modality, Mode


@rule("bagel-image-positions-advance", topic="positions")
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
