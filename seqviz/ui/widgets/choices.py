"""Widgets whose values live in the workspace, so that they outlast a change of page and travel in a link."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import streamlit as st

from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.inputs import bound


def _bound(name: str, value: object, then: Callable[[Any], None] | None = None) -> dict[str, Any]:
    def changed(new: Any) -> None:
        workspace().choices[name] = str(new)
        if then:
            then(new)

    return bound(f"choice-{name}", value, changed)


def choice(
    widget: Callable[..., Any],
    label: str,
    name: str,
    options: Sequence[str],
    *,
    then: Callable[[str], None] | None = None,
    **look: Any,
) -> str:
    """One of `options`, the first by default. `widget` is a select box, a radio, pills or a segmented control."""
    stored = workspace().choices.get(name)
    value = stored if stored is not None and stored in options else options[0]
    default = {"index": list(options).index(value)} if "index" in signature(widget).parameters else {"default": value}
    widget(label, options, **default, **_bound(name, value, then), **look)
    return value


def toggle(label: str, name: str, default: bool = False, **look: Any) -> bool:
    value = {"True": True, "False": False}.get(workspace().choices.get(name, ""), default)
    st.toggle(label, value, **_bound(name, value), **look)
    return value


def text(label: str, name: str, default: str = "", **look: Any) -> str:
    value = workspace().choices.get(name, default)
    st.text_input(label, value, **_bound(name, value), **look)
    return value


def tabs(name: str, options: Sequence[str]) -> str:
    """Unlike `st.tabs`, only the chosen view is drawn."""
    return choice(st.segmented_control, "View", name, options, required=True, label_visibility="collapsed")


def stored_number(name: str, low: int, high: int, default: int) -> int:
    """A link may hold anything, and what is not a number in range gives the default."""
    stored = workspace().choices.get(name, "")
    return int(stored) if stored.isdecimal() and len(stored) < 12 and low <= int(stored) <= high else default


def number(
    label: str,
    name: str,
    low: int,
    high: int,
    default: int,
    *,
    slider: bool = False,
    then: Callable[[int], None] | None = None,
    **look: Any,
) -> int:
    """Drawn only when there is more than one value to choose from. `then` is told of each change."""
    value = stored_number(name, low, high, default)
    if low < high:
        widget: Callable[..., Any] = st.slider if slider else st.number_input
        widget(label, low, high, value, **_bound(name, value, then), **({} if slider else {"width": 130}) | look)
    return value


def window(label: str, name: str, count: int, size: int, default: int = 0) -> range:
    """`size` of `count` things in a row, from a first one that the user picks."""
    first = number(label, name, 0, count - size, default, width=150)
    return range(first, min(count, first + size))
