"""Jumping to a row, sample, split, frame or token."""

import streamlit as st

from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.masks.mask import Span
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.inputs import wired

_AROUND_A_TOKEN = 16


def jump_controls(layout: Layout) -> None:
    """Draws into a horizontal container. Frames are those of the last clip of the sample in view."""
    space = workspace()
    clip = _clip_in_view(layout)
    counts = {
        "row": len(layout.row_lens) if len(layout.row_lens) > 1 else 0,
        "sample": layout.sample_count,
        "split": len(layout.splits),
        "frame": clip.frames if clip else 0,
        "token": layout.length,
    }
    what = st.selectbox("Jump to", [name for name, count in counts.items() if count], key="jump-what", width=120)
    key = f"jump-{what}-{space.jumps}-{counts[what]}"

    def go(number: int | None) -> None:
        if number is not None:
            space.jump(_span(layout, what, number, clip))

    last = counts[what] - 1
    st.number_input("Number", 0, last, None, placeholder=f"0–{last:,}", width=130, **wired(key, go))
    st.button("Show all", on_click=space.jump, args=(None,), icon=":material/fit_screen:")


def _clip_in_view(layout: Layout) -> Item | None:
    start, stop = workspace().view.spans(layout.length)[0]
    sample = int(
        layout.segments.sample[
            layout.tokens(start if stop - start == layout.length else (start + stop) // 2).segment[0]
        ]
    )
    return next(reversed(grids_of(layout, sample)), None)


def _span(layout: Layout, what: str, number: int, clip: Item | None) -> Span:
    if what == "frame" and clip:
        return clip.frame_span(number)
    if what == "sample":
        start, stop = layout.sample_span(number)
    elif what == "row":
        start, stop = layout.row_offsets[number : number + 2].tolist()
    elif what == "split":
        start = int(layout.splits.start[number])
        stop = start + int(layout.splits.length[number])
    else:
        start = stop = number
    if start == stop:
        return max(0, start - _AROUND_A_TOKEN), min(layout.length, start + _AROUND_A_TOKEN)
    return start, stop
