"""Home's form for one sample of a `qwen_vl` config."""

from functools import partial

import streamlit as st

from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import REMOVE
from seqviz.systems.qwen_vl.schema import SampleSpec
from seqviz.ui.views.form import Form
from seqviz.ui.views.text_field import text_field

_NEW_ITEMS = {"text": {"text": 8}, "image": {"image": [480, 640]}, "video": {"video": [16, 360, 640], "fps": 2}}
_MOST_ITEMS = 50


def qwen_sample(form: Form, sample: SampleSpec, path: Path) -> None:
    for number, item in enumerate(sample.items[:_MOST_ITEMS]):
        own = (*path, "items", number)
        first, second, last = st.columns([6, 3, 1], vertical_alignment="bottom")
        with first:
            if item.text is None:
                form.field(item, own, "image" if item.image else "video")
            else:
                text_field(form, item.text, (*own, "text"), "Text, or a number of tokens")
        with second:
            if not item.image:
                form.field(item, own, "fps" if item.video else "loss")
        with last:
            form.button(":material/delete:", own, partial(dict, {own: REMOVE}))
        form.problems()
    with st.container(horizontal=True):
        for name, new in _NEW_ITEMS.items():
            form.button(f"Add {name}", path, partial(dict, {(*path, "items", len(sample.items)): new}))
    form.fields(sample, path, ["repeat"])
