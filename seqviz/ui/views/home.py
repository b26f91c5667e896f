"""The Home page: the open batch at a glance, and every way to open or change one."""

import html
from collections.abc import Callable
from functools import cache
from pathlib import Path

import streamlit as st

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import PRESETS
from seqviz.core.registry import ExtensionPoint
from seqviz.figures.views.layers import layer_name
from seqviz.figures.views.panes import mask_pane
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from seqviz.ui import widgets
from seqviz.ui.gallery import samples
from seqviz.ui.state.served import SERVED
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import EDITOR_BYTES, workspace
from seqviz.ui.views.dump_keys import keys_panel
from seqviz.ui.views.form import config_form
from seqviz.ui.views.layout import token_summary
from seqviz.ui.views.mask import mask_map, verdict_html, viewed_mask
from seqviz.ui.views.ways_in import ways_in
from seqviz.ui.widgets.line_numbers import line_numbers

_MOST_LISTED_FILES = 2_000

PANELS = ExtensionPoint[Callable[[Batch], None]]("home.panels")
"""Each draws above the editor, or draws nothing if it has nothing to say of the batch."""


def home_panel(batch: Batch) -> None:
    left, right = st.columns([6, 5], gap="medium")
    with left:
        _overview(batch)
        # The tab is still joining its earlier work. The controls wait for that, so that the picture comes first.
    if workspace().arriving:
        return
    with right:
        ways_in()
        _ways_to_open()
        # One container, so that the editor keeps its place, and its focus, whatever is drawn above it.
        with st.container():
            for draw in PANELS.contributions():
                draw(batch)
        _editor(batch)
        keys_panel(batch)


@widgets.panel
def _overview(batch: Batch) -> None:
    if batch.description:
        st.html(f'<p class="sv-verdict sv-yes">{html.escape(batch.description)}</p>')
    widgets.show_figures(token_summary(batch.layout))
    mask_map(batch, "home-mask", width=610, above=250)
    view = workspace().view
    if view.declared:
        st.caption("This is the mask that the splits declare.")
    elif len(batch.distinct_layers) > 1:
        st.caption(widgets.plain(f"This is {layer_name(batch, view.layer)}. The Mask page shows the others."))
    if view.query is not None:
        st.html(verdict_html(batch.layout, viewed_mask(batch), view.query, view.key))
    widgets.show_findings(batch.findings)


def _ways_to_open() -> None:
    space = workspace()
    st.selectbox(
        "Open a sample",
        list(samples()),
        None,
        format_func=lambda name: f"{samples()[name].group} · {samples()[name].name}",
        placeholder=f"Search {len(samples())} samples, or browse the gallery below",
        **widgets.bound(f"quick-sample-{space.revision}", None, lambda key: space.open_sample(key) if key else None),
    )
    with st.container(key="any-upload", gap="xsmall"):
        widgets.uploader("Or drop in any file: a config, dump, table, config.json, tokenizer or WAV", "home")
    if SERVED.folder:
        _folder_picker(SERVED.folder)


def _folder_picker(folder: Path) -> None:
    """Offer the files directly inside the folder that the app was started on. Symbolic links could lead out of it."""
    names = sorted(path.name for path in folder.glob("[!.]*") if path.is_file() and not path.is_symlink())

    def open_chosen(name: str | None) -> None:
        if name in names:
            take_files(workspace(), [File.at_path(folder / name)])

    key = f"folder-file-{workspace().revision}"
    wiring = widgets.bound(key, None, open_chosen)
    st.selectbox("Or a file of the app's folder", names[:_MOST_LISTED_FILES], None, **wiring)
    widgets.problems_of(key)


def _editor(batch: Batch) -> None:
    """Draw the config's editor, as text and as a form. A dump has no config, and so no editor."""
    space = workspace()
    file = space.editor_file()
    if file is None:
        return
    problems = space.draft.problems if space.draft else ()
    with st.container():
        widgets.show_problems(problems)
        if not space.draft:
            _note_on_preset(batch)
    name = file.name if Path(file.name).suffix else f"{widgets.file_stem(batch.name)}.yaml"
    text_tab, form_tab = st.tabs(["Config", "Form"], key="editor-tabs", on_change="rerun")
    with text_tab, st.container(key="editor"):
        if file.size <= EDITOR_BYTES:
            # A text area gives its text with plain line ends, and would otherwise seem to have changed it.
            text = file.text().replace("\r\n", "\n")
            wiring = widgets.bound(f"text-{space.fixing or space.current}", text, space.edit)
            st.text_area("Config text", text, height=330, label_visibility="collapsed", **wiring)
            line_numbers("editor", text, problems)
        else:
            st.caption("This config is too large to edit here. Change the file, and drop it in again.")
        with st.container(horizontal=True):
            # Leaving the text applies it, so pressing this is enough.
            st.button("Apply", type="primary", help="Or press Ctrl+Enter in the text.")
            widgets.download("Download config", file.read, name, key="download-config")
            if space.draft:
                st.button("Discard changes", on_click=space.discard)
    if form_tab.open:
        with form_tab:
            config_form(file)
            widgets.download("Download config", file.read, name, key="download-config-from-form")


def _note_on_preset(batch: Batch) -> None:
    """Say how little of the preset applies, if it belongs to another layout than the config's."""
    config = batch.config
    if config is None or not config.spec.preset:
        return
    preset, preset_layout = config.spec.preset, PRESETS[config.spec.preset].get("layout")
    if preset_layout not in (None, config.layout):
        note = (
            f"`{preset}` is a preset for `layout: {preset_layout}`, and this config has `layout: {config.layout}`. "
            "Only its model's sizes are used. Its options and special tokens are not."
        )
        st.warning(widgets.plain(note), icon=":material/warning:")


def gallery_panel() -> None:
    if workspace().arriving:
        return
    widgets.heading("Gallery", "each sample says what to look for")
    groups = list(dict.fromkeys(sample.group for sample in samples().values()))
    group = st.pills("Group", groups, default=groups[0], required=True, label_visibility="collapsed")
    shown = [sample for sample in samples().values() if sample.group == group]
    with st.container(key="gallery"):
        for sample in shown:
            with st.container(border=True, height="stretch", vertical_alignment="distribute"):
                st.html(_card_html(sample.key))
                st.button("Open", key=f"open-{sample.key}", on_click=workspace().open_sample, args=(sample.key,))


@cache
def _card_html(key: str) -> str:
    """Return the HTML of a gallery card: a thumbnail of the sample's mask, its name and its description."""
    sample = samples()[key]
    try:
        batch = open_file(sample.file, PackContext())
    except SeqvizError as error:
        # Faulty batches belong to no system's group, so one is listed even where its system is not installed.
        return (
            f'<div class="sv-card"><div><b>{html.escape(sample.name)}</b><p>{html.escape(str(error))}</p></div></div>'
        )
    return (
        f'<div class="sv-card"><img alt="" src="{mask_pane(batch.layout, batch.mask()).overview}">'
        f"<div><b>{html.escape(sample.name)}</b> · {batch.layout.length:,} tokens"
        f"<p>{html.escape(sample.description)}</p></div></div>"
    )
