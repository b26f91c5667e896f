"""Widgets whose values live in the workspace, so that they outlast a change of page and travel in a link.

Each function draws a widget and returns its value. Its `name` is the link parameter that stores the value, so names
are a stored format and never change. Further keyword arguments go to the Streamlit widget.
"""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import streamlit as st

from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.inputs import bound


def _stored_as(name: str, value: object, then: Callable[[Any], None] | None = None) -> dict[str, Any]:
    """Return the key and callback that store a widget's new value under `name`, and then pass it to `then`."""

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
    **widget_options: Any,
) -> str:
    """Offer one of `options`, the first by default. `widget` is a select box, radio, pills or segmented control."""
    stored = workspace().choices.get(name)
    value = stored if stored is not None and stored in options else options[0]
    default = {"index": list(options).index(value)} if "index" in signature(widget).parameters else {"default": value}
    widget(label, options, **default, **_stored_as(name, value, then), **widget_options)
    return value


def toggle(label: str, name: str, default: bool = False, **widget_options: Any) -> bool:
    value = {"True": True, "False": False}.get(workspace().choices.get(name, ""), default)
    st.toggle(label, value, **_stored_as(name, value), **widget_options)
    return value


def text(label: str, name: str, default: str = "", **widget_options: Any) -> str:
    value = workspace().choices.get(name, default)
    st.text_input(label, value, **_stored_as(name, value), **widget_options)
    return value


def tabs(name: str, options: Sequence[str]) -> str:
    """Draw a row of tabs and return the chosen one. With `st.tabs`, the contents of every tab would be drawn."""
    return choice(st.segmented_control, "View", name, options, required=True, label_visibility="collapsed")


def stored_number(name: str, low: int, high: int, default: int) -> int:
    """Read a stored number. A link may hold anything, so what is not from `low` to `high` gives the default."""
    stored = workspace().choices.get(name, "")
    if stored.isdecimal() and len(stored) < 12 and low <= int(stored) <= high:
        return int(stored)
    return default


def number(
    label: str,
    name: str,
    low: int,
    high: int,
    default: int,
    *,
    slider: bool = False,
    then: Callable[[int], None] | None = None,
    **widget_options: Any,
) -> int:
    """Offer a number from `low` to `high`, inclusive. If they are equal, nothing is drawn. `then` gets each change."""
    value = stored_number(name, low, high, default)
    if low < high:
        widget: Callable[..., Any] = st.slider if slider else st.number_input
        if not slider:
            widget_options.setdefault("width", 130)
        widget(label, low, high, value, **_stored_as(name, value, then), **widget_options)
    return value


def window(label: str, name: str, count: int, size: int, default: int = 0) -> range:
    """Page through `count` things, `size` at a time. The user picks the first, and the result is the range to show."""
    first = number(label, name, 0, count - size, default, width=150)
    return range(first, min(count, first + size))
