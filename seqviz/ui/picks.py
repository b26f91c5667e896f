"""Numbers that the user picks on a page, kept in the address."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from seqviz.ui.workspace import workspace


def picked(name: str, count: int) -> int:
    """From 0 to `count` − 1. A link may hold anything, and what is not such a number gives 0."""
    text = workspace().choices.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 12 and int(text) < count else 0


def number_pick(label: str, name: str, count: int, then: Callable[[int], None] | None = None, **options: Any) -> int:
    """A box for `picked(name, count)`, shown only when there is a choice. `then` is told of each change."""
    if count <= 1:
        return 0
    key = f"pick-{name}"

    def changed() -> None:
        workspace().choices[name] = str(st.session_state[key])
        if then:
            then(st.session_state[key])

    st.session_state[key] = picked(name, count)
    return int(st.number_input(label, 0, count - 1, key=key, on_change=changed, **options))


def window_pick(label: str, name: str, count: int, size: int) -> range:
    """`size` of `count` things in a row, from a first one that the user picks."""
    first = number_pick(label, name, count - size + 1, width=150)
    return range(first, min(count, first + size))
