"""A page of a transcript that answers to hover and clicks. transcript.js is the browser's half."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import streamlit as st

from seqviz.figures.transcripts import markup

_SCRIPT = Path(__file__).with_name("transcript.js").read_text(encoding="utf-8")
_CSS = markup.CSS + Path(__file__).with_name("transcript.css").read_text(encoding="utf-8")


def live_transcript(
    html: str, looks: Mapping[str, Sequence[int]], focus: tuple[int, int] | None, on_click: Callable[[int], None]
) -> None:
    """Draw a page of a transcript.

    Args:
        html: The page's markup. A piece is one of its elements with `data-tokens`, and they are numbered from 0.
        looks: For each CSS class, the pieces that get it. They can change without the text being replaced.
        focus: A piece to scroll to, and a counter. The browser scrolls only when the counter changes.
        on_click: Called with the last token of a clicked piece.
    """
    key = "transcript"

    def clicked() -> None:
        if (token := st.session_state[key]["click"]) is not None:
            on_click(int(token))

    st.components.v2.component("seqviz_transcript", js=_SCRIPT, css=_CSS, isolate_styles=False)(
        key=key, data={"legend": markup.LEGEND, "html": html, "looks": looks, "focus": focus}, on_click_change=clicked
    )
