"""The panel that lists what the open batch is derived from, where each source can be replaced or removed alone."""

from collections.abc import Callable
from functools import partial
from html import escape

import streamlit as st

from seqviz.core.devices import available_devices
from seqviz.core.display import message_html
from seqviz.core.layout.naming import pluralize
from seqviz.formats.extensions import IMPORTERS
from seqviz.formats.tokenizer import tokenizer_from_hub
from seqviz.ui import widgets
from seqviz.ui.state.sources import out_of_date_sentence
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.uploads import REPLACEMENT, model_files_of
from seqviz.ui.state.workspace import Workspace

_WIDTH = 520
_MOST_KEYS = 8
_PROBLEMS = "remove-source"


def sources_panel(space: Workspace) -> None:
    """Draw the sidebar's button, and the panel if it is open. Listing devices loads torch, so that waits until then."""
    icon = ":material/warning:" if space.sources.changed_since_measuring() else ":material/stacks:"
    panel = st.popover("Sources", icon=icon, key="sources", on_change="rerun", width="stretch")
    if not panel.open:
        return
    with panel, st.container(width=_WIDTH, gap="xsmall", key="sources-panel"):
        _file_rows(space)
        _model_rows(space)
        _tokenizer_row(space)
        _override_rows(space)
        _measurement_row(space)
        widgets.problems_of(_PROBLEMS)
        label = "Add or replace a source: drop in a config.json, a tokenizer, or another file for this batch"
        widgets.uploader(label, "sources", role=REPLACEMENT)
        _hub_and_device(space)


def _row(space: Workspace, kind: str, text: str, remove: Callable[[], None] | None = None, *, key: str = "") -> None:
    """Draw one source. Without `remove`, it has no button, and is drawn faintly unless it is the file."""

    def clicked() -> None:
        with space.trying(_PROBLEMS):
            assert remove
            remove()

    key = key or kind
    css_class = "sv-source" if remove or kind == "File" else "sv-source sv-absent"
    with st.container(horizontal=True, vertical_alignment="top", gap="xsmall", wrap=False):
        st.html(f'<p class="{css_class}"><b>{escape(kind)}</b><span>{message_html(text)}</span></p>')
        if remove:
            # The words in italics are hidden from the eye, and tell the buttons apart for a screen reader.
            st.button(
                f"Remove *{widgets.plain(key.lower())}*",
                key=f"remove-{key}",
                on_click=clicked,
                type="tertiary",
                icon=":material/close:",
            )


def _file_rows(space: Workspace) -> None:
    opened = space.sources.opened
    text = opened.name
    if space.batch.batch_names:
        text += f", batch `{space.batch.model_config.batch_name}`"
    if opened.context.attachments:
        text += f", with {', '.join(opened.context.attachments)}"
    _row(space, "File", text, space.close if len(space.entries) > 1 and not space.fixing else None)

    def remove_model_files() -> None:
        batch = opened
        for importer in IMPORTERS.contributions():
            batch = importer.without_models(batch)
        space.update(batch)

    if names := model_files_of(opened):
        _row(space, "Model files", ", ".join(names), remove_model_files)


def _model_rows(space: Workspace) -> None:
    config, context = space.sources.model_config, space.sources.context_file
    if config:
        model_type = config.fields.get("model_type")
        text = f"{config.name}, of `{model_type}`" if model_type else config.name
        _row(space, "Model's config", text, partial(space.change, model_config=None))
    else:
        _row(space, "Model's config", "None")
    if context:
        _row(space, "Context file", context.name, partial(space.change, context_file=None))


def _tokenizer_row(space: Workspace) -> None:
    files = space.sources.tokenizer_files
    names, remove = list(files.side_files), partial(space.change, tokenizer_files=TokenizerFiles())
    if files.main:
        _row(space, "Tokenizer", ", ".join([files.main.name, *names]), remove)
        return
    if names:
        _row(space, "Tokenizer", f"None yet. {', '.join(names)} will apply once you add the tokenizer.json", remove)
    else:
        _row(space, "Tokenizer", "None, so the lengths of captions are estimated" if space.batch.estimated else "None")

    def borrow(other: TokenizerFiles) -> None:
        with space.trying(_PROBLEMS):
            space.use_tokenizer(other)

    for name, other in space.tokenizers.items():
        label = f"Use the tokenizer of {widgets.plain(name)}"
        st.button(label, on_click=borrow, args=(other,), type="tertiary", icon=":material/add:")


def _override_rows(space: Workspace) -> None:
    overrides, key_roles = space.sources.overrides, space.sources.key_roles

    def remove(name: str) -> None:
        space.change(overrides={other: value for other, value in space.sources.overrides.items() if other != name})

    for name, value in overrides.items():
        shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        _row(space, "Override", f"`{name}` is {shown or 'unknown'}", partial(remove, name), key=f"override-{name}")
    if not overrides:
        _row(space, "Overrides", "None. Type them on the Doctor page")

    if key_roles:
        roles = [f"`{key}` as {role}" for key, role in key_roles.get("keys", {}).items()]
        if len(roles) > _MOST_KEYS:
            roles[_MOST_KEYS:] = [pluralize(len(roles) - _MOST_KEYS, "more key")]
        if convention := key_roles.get("convention"):
            roles.insert(0, f"the convention `{convention}`")
        _row(space, "Key roles", ", ".join(roles), partial(space.change, key_roles={}))
    elif space.sources.opened.config is None:
        _row(space, "Key roles", "As recognised. Change them on Home")


def _measurement_row(space: Workspace) -> None:
    measurement = space.sources.measurement
    if measurement is None:
        _row(space, "Measurement", "None")
        return
    if changed := space.sources.changed_since_measuring():
        text = out_of_date_sentence(changed)
    elif measurement.sources:
        text = "On a miniature, from the sources above"
    else:
        text = "The trace that came in the file"
    _row(space, "Measurement", text, partial(space.change, measurement=None))


def _hub_and_device(space: Workspace) -> None:
    def load_from_hub(name: str) -> None:
        if name.strip():
            space.use_tokenizer(TokenizerFiles(tokenizer_from_hub(name.strip())))

    devices = available_devices()
    name_key = f"tokenizer-name-{space.revision}"  # so that the box empties once a tokenizer has loaded
    with st.container(horizontal=True):
        st.text_input(
            "Tokenizer from Hugging Face",
            placeholder="Qwen/Qwen3-VL-8B-Instruct",
            help="The only thing in seqviz that uses the network.",
            **widgets.wired(name_key, load_from_hub),
        )
        st.selectbox(
            "Device",
            devices,
            devices.index(space.device),
            help="Where tensors are made, and where the Probe runs.",
            width=130,
            **widgets.bound("device", space.device, space.use_device),
        )
    widgets.problems_of(name_key)
