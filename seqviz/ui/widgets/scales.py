"""The switch between the two scales of a token axis. One choice serves every page."""

import streamlit as st

from seqviz.core.layout import Layout
from seqviz.figures.kit.scale import thin_modalities
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

_HELP = (
    "Gives every caption, frame group, action run and sound run a readable width, with its true token count. "
    "Off, every token is as wide as every other."
)


def scale_row(*layouts: Layout) -> bool:
    """Returns whether the scale is by segment, as it is at first where a modality would be lost otherwise."""
    each = workspace().memo(("thin", *layouts), lambda: [m for layout in layouts for m in thin_modalities(layout)])
    thin = list(dict.fromkeys(modality.label for modality in each))
    names = " and ".join(filter(None, [", ".join(thin[:-1]), *thin[-1:]]))
    warning = f"By token, {names} {'are' if len(thin) > 1 else 'is'} too thin to see." * bool(thin)
    with st.container(horizontal=True, vertical_alignment="center", width="content"):
        by_segment = choices.toggle("By segment", "by_segment", bool(thin), help=_HELP)
        if note := "Not to scale. " * by_segment + warning:
            st.caption(note, width="content")
    return by_segment
