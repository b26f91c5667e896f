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
    return int(item.index_of(ints((item.frames // 2 * item.height + item.height // 2) * item.width + item.width // 2)))


def central_token(layout: Layout, sample: int = 0) -> int:
    """The middle of the sample's largest part, or of its last grid."""
    items = items_of(layout, sample)
    return middle_of(max(reversed(items), key=lambda item: (item.kind.grid, item.size))) if items else 0


def token_picker(layout: Layout, token: int, name: str, choose: Callable[[int], None]) -> None:
    """Draws into a horizontal container. `name` goes in front of each label."""
    at = layout.tokens(token)
    sample = int(layout.segments.sample[at.segment[0]])
    items = items_of(layout, sample)[:_MOST_PARTS]
    part = next((n for n, item in enumerate(items) if at.segment[0] in item.segments), None)

    def wired(what: str, value: int, target: Callable[[int], int]) -> dict[str, Any]:
        return bound(f"{name}-{what}", value, lambda new: choose(target(new)))

    def box(what: str, count: int, value: int, target: Callable[[int], int]) -> None:
        if count > 1:
            label = f"{name} {what}".strip().capitalize()
            st.number_input(label, 0, count - 1, value, width=120, **wired(what, value, target))

    box("index", layout.length, token, int)
    if sample < 0 or part is None:
        return
    box("sample", layout.sample_count, sample, lambda number: central_token(layout, number))
    if len(items) > 1:
        options = wired("part", part, lambda number: middle_of(items[number]))
        st.selectbox(
            f"{name} part".strip().capitalize(),
            range(len(items)),
            part,
            format_func=lambda n: items[n].kind.label,
            width=170,
            **options,
        )
    item = items[part]
    place = item.place_of(token) or 0

    def along(stride: int, value: int) -> Callable[[int], int]:
        return lambda new: int(item.index_of(ints(place + (new - value) * stride)))

    for what, count, stride, value in (
        (item.kind.unit or "frame", item.frames, item.height * item.width, int(at.frame[0])),
        ("row", item.height, item.width, int(at.row[0])),
        ("column", item.width, 1, int(at.column[0])),
    ):
        box(what, count, value, along(stride, value))
