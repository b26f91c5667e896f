"""Jumping to a row, sample, split, frame or token."""

import numpy as np
import streamlit as st

from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.masks.mask import Span
from seqviz.figures.kit.scale import scale_of
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.inputs import wired

_NEIGHBOURS_SHOWN = 16


def jump_controls(layout: Layout) -> None:
    """Draw "Jump to", its number and "Show all". Call this inside a horizontal container.

    A frame's number counts within the last clip of the sample in view.
    """
    space = workspace()
    clip = _clip_in_view(layout)
    counts = {
        "row": len(layout.row_lens) if len(layout.row_lens) > 1 else 0,
        "sample": layout.sample_count,
        "split": len(layout.splits),
        "frame": clip.frames if clip else 0,
        "token": layout.length,
    }
    unit = st.selectbox("Jump to", [name for name, count in counts.items() if count], key="jump-what", width=120)
    key = f"jump-{unit}-{space.jumps}-{counts[unit]}"

    def go(number: int | None) -> None:
        if number is not None:
            space.jump(_span_to_show(layout, unit, number, clip))
            if unit == "token":
                space.look(query=number, key=None)

    last = counts[unit] - 1
    st.number_input("Number", 0, last, None, placeholder=f"0–{last:,}", width=130, **wired(key, go))
    st.button("Show all", on_click=space.jump, args=(None,), icon=":material/fit_screen:")


def _clip_in_view(layout: Layout) -> Item | None:
    """Return the last image or clip of the sample in the middle of the view, or of the first if all are in view."""
    start, stop = workspace().view.spans(layout.length)[0]
    token = start if stop - start == layout.length else (start + stop) // 2
    sample = int(layout.segments.sample[layout.tokens(token).segment[0]])
    return next(reversed(grids_of(layout, sample)), None)


def _span_to_show(layout: Layout, unit: str, number: int, clip: Item | None) -> Span:
    """Return the tokens to show for this row, sample, split, frame or token. A lone token gets its neighbours too."""
    if unit == "frame" and clip:
        return clip.frame_span(number)
    if unit == "sample":
        start, stop = layout.sample_span(number)
    elif unit == "row":
        start, stop = layout.row_offsets[number : number + 2].tolist()
    elif unit == "split":
        start = int(layout.splits.start[number])
        stop = start + int(layout.splits.length[number])
    else:
        start = stop = number
    if start == stop:
        return _with_neighbours(layout, min(start, layout.length - 1))
    return start, stop


def _with_neighbours(layout: Layout, token: int) -> Span:
    """Return a span around the token in which it is wide enough to see, on either scale.

    By segment, one token of a caption can be as wide as a thousand patches. Such neighbours are left out.
    """
    edges = np.arange(max(0, token - _NEIGHBOURS_SHOWN), min(layout.length, token + _NEIGHBOURS_SHOWN) + 1)
    scale = scale_of(layout, by_segment=True)
    left, right = scale.range((token, token + 1))
    room, places = 2 * _NEIGHBOURS_SHOWN * (right - left), scale.place(edges)
    near = edges[(places >= left - room) & (places <= right + room)]
    return int(near[0]), int(near[-1])
