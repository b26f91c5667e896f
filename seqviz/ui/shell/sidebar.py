"""Under the menu: the open batches, the device and tokenizer, and sharing."""

from dataclasses import replace

import streamlit as st

from seqviz.core.devices import available_devices
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tokenizer import tokenizer_from_hub, tokenizer_from_json
from seqviz.ui import widgets
from seqviz.ui.state.address import encoded_batch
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

    with st.container(gap="xxsmall"):
        if len(ids) + len(unopened) > 1:
            names = [*ids, *unopened]
            shown = space.fixing + _DOES_NOT_PACK if space.fixing else space.batch.name
            st.selectbox("Open batch", names, names.index(shown), **widgets.bound("open-batch", shown, switch_to))
            st.button("Close it", on_click=space.close, type="tertiary", icon=":material/close:")


def settings(space: Workspace) -> None:
    """Draw the choice of a device and a tokenizer."""
    # Listing devices loads torch, so it waits until the user looks.
    expander = st.expander("Device and tokenizer", key="settings", on_change="rerun")
    if not expander.open:
        return

    def use(**changes: object) -> None:
        space.use(replace(space.context, **changes))  # type: ignore[arg-type]

    def load_from_hub(name: str) -> None:
        use(tokenizer=tokenizer_from_hub(name.strip()) if name.strip() else None)

    def load_from_file(files: list[File]) -> None:
        use(tokenizer=tokenizer_from_json(files[0].name, files[0].read()))

    with expander:
        devices, context = available_devices(), space.context
        st.selectbox(
            "Device",
            devices,
            devices.index(context.device),
            help="Where tensors are made, and where the Probe runs.",
            **widgets.bound("device", context.device, lambda device: use(device=device)),
        )
        with st.container():
            if context.tokenizer:
                st.caption(f"Captions are tokenized by {widgets.plain(context.tokenizer.name)}.")
                st.button("Estimate instead", on_click=lambda: use(tokenizer=None))
        st.text_input(
            "Tokenizer from Hugging Face",
            placeholder="Qwen/Qwen3-VL-8B-Instruct",
            help="The only thing in seqviz that uses the network.",
            **widgets.wired("tokenizer-name", load_from_hub),
        )
        widgets.problems_of("tokenizer-name")
        widgets.uploader("Or a tokenizer.json", "tokenizer", load_from_file)


def share(space: Workspace) -> None:
    """Say whether the address can carry the open batch, and offer the report."""
    batch = space.batch
    link = encoded_batch(space, batch)
    with st.expander("Share", expanded=isinstance(link, SeqvizError) and batch.config is not None):
        if isinstance(link, SeqvizError):
            st.caption(widgets.plain(str(link)))
        else:
            caption = "The address holds this config and view. Copy it from the browser."
            if batch.overrides:
                caption += " It does not hold the overrides that you gave the Doctor."
            st.caption(caption)
        report_button(batch)
