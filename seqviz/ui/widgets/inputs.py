"""Connecting widgets to the workspace.

The usual way to change what a Streamlit widget shows is to give it a new key, which loses its focus and any text
being typed. The widgets here keep their key:

    st.toggle("Tiles", tiles, **bound("tiles", tiles, lambda on: space.look(tiles=on)))
"""

from collections.abc import Callable
from typing import Any

import streamlit as st

from seqviz.formats.files import File
from seqviz.ui.state.session import session_state
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.basics import show_problems


def wired(key: str, changed: Callable[[Any], object]) -> dict[str, Any]:
    """Return the `key` and `on_change` arguments of a widget.

    `changed` is called with the new value. If it raises a `SeqvizError`, `problems_of(key)` shows the message.
    """

    def on_change() -> None:
        with workspace().trying(key):
            changed(session_state()[key])

    return {"key": key, "on_change": on_change}


def bound(key: str, value: Any, changed: Callable[[Any], object]) -> dict[str, Any]:
    """Like `wired`, and make the widget show `value`. The caller must also pass `value` as the widget's default.

    The value is sent only if the widget has another. Otherwise it would overwrite what is being typed meanwhile.
    """
    if st.session_state.get(key, value) != value:
        st.session_state[key] = value
    return wired(key, changed)


def problems_of(*keys: str) -> None:
    """Show the errors that these widgets' callbacks raised. Without this call, they appear at the top of the page."""
    problems = [problem for key in keys for problem in workspace().messages.of(key)]
    # By this key, tab.js brings them into view.
    with st.container(key=f"problems-{keys[0]}" if problems else None):
        show_problems(problems)


def uploader(
    label: str,
    name: str,
    take: Callable[[list[File]], object] | None = None,
    *,
    role: str = "",
    whole_folder: bool = False,
    **options: Any,
) -> None:
    """Draw an uploader that accepts any file, and sends it to the source or the page that reads its kind.

    It then empties itself, so that the same file can be dropped in again after a change.

    Args:
        label: What to show above it.
        name: Tells it from the page's other uploaders.
        take: For a page that reads batches in its own way. It is called in place of `take_files`, and passes on to
            that function whatever it does not read.
        role: What becomes of a batch among the files, as for `take_files`.
        whole_folder: Ask for a folder. Its files' names then start with the folder's.
        options: Further arguments of `st.file_uploader`.
    """
    place = f"{name}-upload"
    key = f"{place}-{st.session_state.setdefault('uploads', 0)}"

    def uploaded() -> None:
        state, space = session_state(), workspace()
        files = [File(upload.name, upload.getvalue()) for upload in state[key]]
        if files:
            state["uploads"] += 1
            space.needs_full_run = True
            space.uploaded_bytes += sum(file.size for file in files)
            with space.trying(place):
                if take:
                    take(files)
                else:
                    take_files(space, files, role)

    # While a tab is arriving, its workspace may yet be replaced by the one that it had before a reload.
    is_disabled = workspace().arriving
    st.file_uploader(
        label,
        accept_multiple_files="directory" if whole_folder else True,
        key=key,
        on_change=uploaded,
        disabled=is_disabled,
        **options,
    )
    problems_of(place)
