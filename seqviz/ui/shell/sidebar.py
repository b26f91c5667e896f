"""Under the menu: the open batches, and sharing."""

import streamlit as st

from seqviz.core.errors import SeqvizError
from seqviz.ui import widgets
from seqviz.ui.state.address import encoded_batch
from seqviz.ui.state.entries import Entry
from seqviz.ui.state.workspace import Workspace
from seqviz.ui.widgets.reports import report_button

_DOES_NOT_PACK = " (does not pack)"


def open_batches(space: Workspace) -> None:
    """Draw the box that switches between open batches. Choosing a config that does not pack opens Home's editor."""
    ids = {entry.batch.name: entry.id for entry in space.entries}
    unopened = {name + _DOES_NOT_PACK: name for name in space.unopened}

    def switch_to(name: str) -> None:
        if name in ids:
            space.select(ids[name])
        elif name in unopened:
            space.fixing, space.next_page = unopened[name], "Home"

    def reopen() -> None:
        with space.trying():
            space.reopen()

    with st.container(gap="xxsmall"):
        if len(ids) + len(unopened) > 1:
            names = [*ids, *unopened]
            shown = space.fixing + _DOES_NOT_PACK if space.fixing else space.batch.name
            # A slow browser may send the last batch's name once more. Under a new key, that is not taken for a choice.
            wiring = widgets.bound(f"open-batch-{space.revision}-{space.fixing}", shown, switch_to)
            st.selectbox("Open batch", names, names.index(shown), **wiring)
            st.button("Close it", on_click=space.close, type="tertiary", icon=":material/close:")
        if space.closed:
            work = space.closed[-1]
            name = work.batch.name if isinstance(work, Entry) else work.file.name
            st.button(f"Reopen {widgets.plain(name)}", on_click=reopen, type="tertiary", icon=":material/undo:")


def share(space: Workspace) -> None:
    """Say whether the address can carry the open batch, and offer the report."""
    batch = space.batch
    link = encoded_batch(space, batch)
    with st.expander("Share", expanded=isinstance(link, SeqvizError) and batch.config is not None):
        if isinstance(link, SeqvizError):
            st.caption(widgets.plain(str(link)))
        else:
            caption = "The address holds this config and view. Copy it from the browser."
            if batch.overrides or batch.context.tokenizer:
                caption += " It does not hold the model's config, the tokenizer or your overrides."
            st.caption(caption)
        report_button(batch)
