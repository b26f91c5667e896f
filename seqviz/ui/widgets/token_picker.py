"""Choosing a token by its sample, part, frame, row and column."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item, items_of
from seqviz.core.run_lengths import ints
from seqviz.ui.widgets.inputs import bound

_MOST_PARTS = 200


def middle_of(item: Item) -> int:
    """Return the token at the centre of an item's middle frame."""
    frame, row, column = item.frames // 2, item.height // 2, item.width // 2
    return int(item.index_of(ints((frame * item.height + row) * item.width + column)))


def central_token(layout: Layout, sample: int = 0) -> int:
    """Return a good token to start from: the middle of the sample's largest image or clip, or else of any part."""
    items = items_of(layout, sample)
    return middle_of(max(reversed(items), key=lambda item: (item.kind.grid, item.size))) if items else 0


def token_picker(layout: Layout, token: int, name: str, choose: Callable[[int], None]) -> None:
    """Draw boxes for a token's index, sample, part, frame, row and column. Call this inside a horizontal container.

    Args:
        layout: The batch's layout.
        token: The token that is chosen now.
        name: A word to put in front of each label, which tells two pickers on one page apart.
        choose: Called with the new token's index when any box changes.
    """
    coordinates = layout.tokens(token)
    sample = int(layout.segments.sample[coordinates.segment[0]])
    items = items_of(layout, sample)[:_MOST_PARTS]
    part = next((index for index, item in enumerate(items) if coordinates.segment[0] in item.segments), None)

    def wired(field: str, value: int, token_for: Callable[[int], int]) -> dict[str, Any]:
        return bound(f"{name}-{field}", value, lambda new: choose(token_for(new)))

    def number_box(field: str, count: int, value: int, token_for: Callable[[int], int]) -> None:
        if count > 1:
            label = f"{name} {field}".strip().capitalize()
            st.number_input(label, 0, count - 1, value, width=120, **wired(field, value, token_for))

    number_box("index", layout.length, token, int)
    if sample < 0 or part is None:
        return
    number_box("sample", layout.sample_count, sample, lambda number: central_token(layout, number))
    if len(items) > 1:
        options = wired("part", part, lambda number: middle_of(items[number]))
        st.selectbox(
            f"{name} part".strip().capitalize(),
            range(len(items)),
            part,
            format_func=lambda index: items[index].kind.label,
            width=170,
            **options,
        )
    item = items[part]
    offset_in_item = item.place_of(token) or 0

    def along(stride: int, value: int) -> Callable[[int], int]:
        """Return the function from a new coordinate to its token, on an axis whose steps are `stride` tokens."""
        return lambda new: int(item.index_of(ints(offset_in_item + (new - value) * stride)))

    for field, count, stride, value in (
        (item.kind.unit or "frame", item.frames, item.height * item.width, int(coordinates.frame[0])),
        ("row", item.height, item.width, int(coordinates.row[0])),
        ("column", item.width, 1, int(coordinates.column[0])),
    ):
        number_box(field, count, value, along(stride, value))
