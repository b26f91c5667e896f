"""The form's box for a text, which takes a caption or a number of tokens."""

import re

import streamlit as st

from seqviz.core.config.text import Text
from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import Edits
from seqviz.ui.views.form import Form


def text_field(form: Form, text: Text, path: Path, label: str) -> None:
    def edits(typed: str) -> Edits:
        return {path: int(typed) if re.fullmatch(r"\s*\d{1,9}\s*", typed) else typed}

    shown = text.caption or str(len(text.token_ids(None)))
    st.text_input(label, shown, **form.wire(path, shown, edits))
