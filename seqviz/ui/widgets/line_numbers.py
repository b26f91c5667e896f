"""Line numbers for a text area, with the lines of its errors marked. line_numbers.js is the browser's half."""

import re
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

_SCRIPT = Path(__file__).with_name("line_numbers.js").read_text(encoding="utf-8")
_LINE = re.compile(r": line (\d+)")


def line_numbers(container_key: str, text: str, problems: Sequence[str]) -> None:
    """Number the lines of the text area in the container with this key.

    Args:
        container_key: The `key` of an `st.container` that holds one text area.
        text: The text that was checked. The user may have typed more since.
        problems: Messages about that text, such as "a.yaml: line 3: …". The line that each names first is marked.
    """
    lines = sorted({int(match[1]) for match in map(_LINE.search, problems) if match})
    st.components.v2.component("seqviz_line_numbers", js=_SCRIPT)(
        key="line-numbers", data={"container": container_key, "errors": lines, "lineCount": text.count("\n") + 1}
    )
