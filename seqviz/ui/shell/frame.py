"""What surrounds every page: the menu, the open batch, the settings and the heading."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import streamlit as st

from seqviz.batch import Batch
from seqviz.config.text import Tokenizer
from seqviz.devices import available_devices
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.layout.naming import counted
from seqviz.registry import every, resolved
from seqviz.ui import widgets
from seqviz.ui.shell.menu import menu
from seqviz.ui.state.address import encoded_batch, open_first_batch, write_address
from seqviz.ui.state.workspace import Workspace, workspace
from seqviz.ui.widgets.reports import report_button

_STYLE = f"<style>{Path(__file__).with_name('style.css').read_text()}</style>"


@contextmanager
def page(title: str, how_to_read: str) -> Iterator[Batch]:
    """Draws the shell and gives the open batch. Bad input inside becomes a message."""
    st.set_page_config(f"{title} · seqviz", str(Path(__file__).with_name("icon.svg")), "wide", 230)
    st.html(_STYLE)
    space = workspace()
    if not space.batches:
        open_first_batch(space)
    with st.sidebar:
        menu(space.batch, title)
        _open_batches(space)
        _settings(space)
        _share(space)
    _heading(title, how_to_read, space.batch)
    # The container is always there, so that a message does not shift and remount what follows it.
    with st.container():
        widgets.show_problems(space.take_problems())
    with widgets.boundary():
        yield space.batch
    write_address(space)


def system_page(title: str) -> None:
    """The whole script of a page that a system has registered."""
    own = next((each for each in every("pages") if each.title == title), None)
    with page(title, own.hint if own else "") as batch:
        if own is None:
            st.info("The system that draws this page is not installed.", icon=":material/info:")
        elif own.applies(batch):
            resolved(own.draw)(batch)
        else:
            widgets.nothing_here(own.otherwise, own.sample)
            if own.instead:
                resolved(own.instead)()


def _heading(title: str, how_to_read: str, batch: Batch) -> None:
    layout = batch.layout
    size = counted(layout.length, "token") + (" (estimated)" if batch.estimated else "")
    st.html(
        f'<header class="sv-header"><h1>{html.escape(title)}</h1><div class="sv-batch"><b>{html.escape(batch.name)}</b>'
        f"<span>{size} · {counted(layout.sample_count, 'sample')}</span></div>"
        f"<p>{html.escape(how_to_read)}</p></header>"
    )


def _open_batches(space: Workspace) -> None:
    if len(space.batches) > 1:
        names, key = list(space.batches), f"open-batch-{space.revision}"
        st.selectbox(
            "Open batch",
            names,
            names.index(space.current),
            key=key,
            on_change=lambda: space.select(st.session_state[key]),
        )


def _settings(space: Workspace) -> None:
    # Listing devices loads torch, so it waits until the user looks.
    holder = st.expander("Device and tokenizer", key="settings", on_change="rerun")
    if not holder.open:
        return
    with holder:
        devices, context = available_devices(), space.context
        st.selectbox(
            "Device",
            devices,
            devices.index(context.device),
            key="device",
            on_change=lambda: space.use(replace(context, device=st.session_state["device"])),
            help="Where tensors are made, and where the Probe runs.",
        )
        if context.tokenizer:
            st.caption(f"Captions are tokenized by {widgets.plain(context.tokenizer.name)}.")
            st.button("Estimate instead", on_click=lambda: space.use(replace(context, tokenizer=None)))
        name, upload = f"tokenizer-name-{space.revision}", f"tokenizer-file-{space.revision}"
        st.text_input(
            "Tokenizer from Hugging Face",
            key=name,
            placeholder="Qwen/Qwen3-VL-8B-Instruct",
            on_change=_use_tokenizer,
            args=(space, name),
            help="The only thing in seqviz that uses the network.",
        )
        st.file_uploader("Or a tokenizer.json", key=upload, on_change=_use_tokenizer, args=(space, upload))


def _use_tokenizer(space: Workspace, key: str) -> None:
    with space.trying():
        if isinstance(given := st.session_state[key], str):
            tokenizer = Tokenizer.from_hub(given.strip()) if given.strip() else None
        else:
            tokenizer = given and Tokenizer.from_json(given.name, File(given.name, given.getvalue()).read())
        space.use(replace(space.context, tokenizer=tokenizer))


def _share(space: Workspace) -> None:
    link, batch = encoded_batch(space), space.batch
    with st.expander("Share", expanded=isinstance(link, SeqvizError) and batch.config is not None):
        st.caption(
            widgets.plain(str(link))
            if isinstance(link, SeqvizError)
            else "The address holds this config and view. Copy it from the browser."
        )
        report_button(batch)
