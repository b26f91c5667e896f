"""What only a BAGEL pack can get wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, rule
from seqviz.core.layout import Modality, Mode


@rule("bagel-image-positions-advance", topic="positions")
def bagel_image_positions_advance(case: Case) -> Iterator[Hit]:
    case.only_with("BAGEL's image blocks", case.traits.image_shares_position)
    view = case.view
    assert view.splits
    position, astray = case.positions.values[0], np.zeros(view.length, dtype=bool)
    is_marker = np.append(view.is_text & np.repeat(view.splits[1] != Mode.CAUSAL, view.splits[0]), False)
    for medium in view.media:
        if medium.kind.modality in (Modality.VIT, Modality.VISION):
            # A video's frames are blocks of their own, so each unbroken run of patches counts as one.
            first = replace(medium, shapes=None).firsts
            for tokens in (medium.indexes - 1, medium.indexes, medium.indexes + 1):
                own = np.ones(len(tokens), dtype=bool) if tokens is medium.indexes else is_marker[tokens]
                astray[tokens[own]] |= position[tokens[own]] != position[(first - is_marker[first - 1])[own]]
    yield Hit(
        astray,
        lambda at: (
            f"Positions change inside an image block, at {at}. BAGEL gives a block, markers included, one position, "
            "so the patches get an order that the model never saw, and all later text is displaced."
        ),
        "Give the whole block the counter's value, then raise the counter by 1.",
    )
