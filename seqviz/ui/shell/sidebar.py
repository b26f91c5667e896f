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
    ids = {entry.batch.name: entry.id for entry in space.entries}
    unopened = {name + _DOES_NOT_PACK: name for name in space.unopened}

    def chosen(name: str) -> None:
        if name in ids:
            space.select(ids[name])
        elif name in unopened:
            space.fixing, space.next_page = unopened[name], "Home"

    with st.container(gap="xxsmall"):
        if len(ids) + len(unopened) > 1:
            names, shown = [*ids, *unopened], space.fixing + _DOES_NOT_PACK if space.fixing else space.batch.name
            st.selectbox("Open batch", names, names.index(shown), **widgets.bound("open-batch", shown, chosen))
            st.button("Close it", on_click=space.close, type="tertiary", icon=":material/close:")


def settings(space: Workspace) -> None:
    # Listing devices loads torch, so it waits until the user looks.
    holder = st.expander("Device and tokenizer", key="settings", on_change="rerun")
    if not holder.open:
        return

    def use(**changes: object) -> None:
        space.use(replace(space.context, **changes))  # type: ignore[arg-type]

    def named(name: str) -> None:
        use(tokenizer=tokenizer_from_hub(name.strip()) if name.strip() else None)

    def uploaded(files: list[File]) -> None:
        use(tokenizer=tokenizer_from_json(files[0].name, files[0].read()))

    with holder:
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
            **widgets.wired("tokenizer-name", named),
        )
        widgets.problems_of("tokenizer-name")
        widgets.uploader("Or a tokenizer.json", "tokenizer", uploaded)


def share(space: Workspace) -> None:
    batch = space.batch
    link = encoded_batch(space, batch)
    with st.expander("Share", expanded=isinstance(link, SeqvizError) and batch.config is not None):
        if isinstance(link, SeqvizError):
            st.caption(widgets.plain(str(link)))
        else:
            left_out = " It does not hold the facts that you gave the Doctor." * bool(batch.overrides)
            st.caption(f"The address holds this config and view. Copy it from the browser.{left_out}")
        report_button(batch)
