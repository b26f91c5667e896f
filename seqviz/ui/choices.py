"""Widgets whose values live in the workspace, so that they outlast a change of page and travel in a link."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from seqviz.ui.workspace import workspace


def _wired(name: str, value: object) -> dict[str, Any]:
    space, key = workspace(), f"choice-{name}"
    st.session_state[key] = value
    return {"key": key, "on_change": lambda: space.choices.update({name: str(st.session_state[key])})}


def choice(widget: Callable[..., Any], label: str, name: str, options: Sequence[str], **look: Any) -> str:
    """One of `options`, the first by default. `widget` is a select box or a segmented control."""
    stored = workspace().choices.get(name)
    value = stored if stored in options else options[0]
    widget(label, options, **_wired(name, value), **look)
    return str(value)


def tabs(name: str, options: Sequence[str]) -> str:
    """Unlike `st.tabs`, only the chosen view is drawn."""
    return choice(st.segmented_control, "View", name, options, required=True, label_visibility="collapsed")


def number(label: str, name: str, low: int, high: int, default: int, *, slider: bool = False, **look: Any) -> int:
    """Drawn only when there is more than one value to choose from."""
    stored = workspace().choices.get(name, "")
    value = int(stored) if stored.isdecimal() and len(stored) < 12 and low <= int(stored) <= high else default
    if low < high:
        widget: Callable[..., Any] = st.slider if slider else st.number_input
        widget(label, low, high, **_wired(name, value), **({} if slider else {"width": 130}) | look)
    return value
