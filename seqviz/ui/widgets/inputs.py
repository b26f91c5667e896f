"""Wiring for widgets that keep their key, and so their focus and their typed text, while what they show changes."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from seqviz.formats.files import File
from seqviz.ui.state.session import session_state
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.basics import show_problems


def wired(key: str, changed: Callable[[Any], object]) -> dict[str, Any]:
    """A widget's key and callback. `changed` gets the new value, and what it refuses is for `problems_of(key)`."""

    def on_change() -> None:
        with workspace().trying(key):
            changed(session_state()[key])

    return {"key": key, "on_change": on_change}


def bound(key: str, value: Any, changed: Callable[[Any], object]) -> dict[str, Any]:
    """As `wired`, for a widget that shows `value`, which it must also be given as its default.

    The value is sent only if the widget has another. Otherwise it would overwrite what is being typed meanwhile.
    """
    if st.session_state.get(key, value) != value:
        st.session_state[key] = value
    return wired(key, changed)


def problems_of(*keys: str) -> None:
    """The place for what these widgets' callbacks refused. Without one, it is shown at the top of the page."""
    problems = [problem for key in keys for problem in workspace().messages.of(key)]
    # By this key, tab.js brings them into view.
    with st.container(key=f"problems-{keys[0]}" if problems else None):
        show_problems(problems)


def uploader(label: str, name: str, take: Callable[[list[File]], object] | None = None, **options: Any) -> None:
    """Hands uploads to `take`, or sends each where it belongs.

    It then empties itself, so that the same file can be dropped in again after a change.
    """
    place = f"{name}-upload"
    key = f"{place}-{st.session_state.setdefault('uploads', 0)}"

    def uploaded() -> None:
        state, space = session_state(), workspace()
        files = [File(each.name, each.getvalue()) for each in state[key]]
        if files:
            state["uploads"] += 1
            space.uploaded_bytes += sum(file.size for file in files)
            with space.trying(place):
                take(files) if take else take_files(space, files)

    st.file_uploader(label, accept_multiple_files=True, key=key, on_change=uploaded, **options)
    problems_of(place)
