"""The form on the app's Home page that edits one sample of a `layout: qwen_vl` config."""

from functools import partial

import streamlit as st

from seqviz.core.validation.paths import Path
from seqviz.systems.qwen_vl.schema import SampleSpec
from seqviz.ui.views.form import Form
from seqviz.ui.views.text_field import text_field

_NEW_ITEMS = {"text": {"text": 8}, "image": {"image": [480, 640]}, "video": {"video": [16, 360, 640], "fps": 2}}
_MAX_ITEMS_SHOWN = 50


def qwen_sample(form: Form, sample: SampleSpec, path: Path) -> None:
    """Draw a line of fields for each item, and buttons that add items. `path` locates the sample in the config."""
    for number, item in enumerate(sample.items[:_MAX_ITEMS_SHOWN]):
        item_path = (*path, "items", number)
        content_column, option_column, delete_column = st.columns([6, 3, 2], vertical_alignment="bottom")
        with content_column:
            if item.text is None:
                form.field(item, item_path, "image" if item.image else "video")
            else:
                text_field(form, item.text, (*item_path, "text"), "Text, or a number of tokens")
        with option_column:
            if not item.image:
                form.field(item, item_path, "fps" if item.video else "loss")
        with delete_column:
            form.remove_button(item_path)
        form.problems()
    with st.container(horizontal=True):
        for name, new_item in _NEW_ITEMS.items():
            form.button(f"Add {name}", path, partial(dict, {(*path, "items", len(sample.items)): new_item}))
    form.fields(sample, path, ["repeat"])
