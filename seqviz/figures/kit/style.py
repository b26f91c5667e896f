"""One look for every figure. The colours are Okabe and Ito's, which stay apart under colour blindness.

Backgrounds are clear and greys are translucent, so that one figure serves the light and the dark theme.
"""

import html
from collections.abc import Iterable
from functools import cache
from typing import Any

import plotly.graph_objects as go

from seqviz.core.layout import Loss, Modality, Mode

BLUE, AMBER, GREEN, PINK, SKY = "#2b83c6", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"
VIOLET, SLATE, SILVER = "#7b68c8", "#6b7a90", "#b8bec8"
FAULT = "#d7191c"  # only for what is wrong: leaks, holes, findings
ACCENT = VIOLET  # for quantities that belong to no modality
NEGATIVE_WEIGHT = "#e08214"  # of tokens that the loss makes less likely
LINE, FAINT, CLEAR = "rgba(128,134,148,0.6)", "rgba(128,134,148,0.18)", "rgba(0,0,0,0)"

_BY_MODALITY = {
    "TEXT": BLUE,
    "VISION": AMBER,
    "ACTION": GREEN,
    "SOUND": PINK,
    "VIT": SKY,
    "TOKENS": SLATE,
    "PADDING": SILVER,
    "LIDAR": "#8c6d31",
    "OTHER": "#7a9a2e",
}
MODALITY_COLOURS = {modality: _BY_MODALITY[modality.name] for modality in Modality}
MODE_COLOURS = {Mode.CAUSAL: "#9aa7bb", Mode.FULL: "#566680", Mode.NOISE: VIOLET, Mode.PADDING: SILVER}
LOSS_COLOURS = {Loss.CROSS_ENTROPY: "#b3a6ea", Loss.MSE: "#5b47b0"}
SAMPLE_COLOURS = ("#66758c", "#a3aebf")
CLEAN, NOISY = "#c9d1dd", "#3f4a5e"
ONLY_A, ONLY_B, BOTH = "#8a4fd0", "#10b0b8", SILVER  # for the two sides of a comparison
SEAM = "rgba(255,255,255,0.55)"  # the line between two bars that touch
SEQUENTIAL = "Viridis"  # the colour scale for ordered values
FONT = '"Source Sans", "Source Sans Pro", system-ui, sans-serif'


def plain(text: str) -> str:
    """Escape users' text for a title, label or hover, where Plotly would interpret tags, `%{...}` and `$...$`."""
    return html.escape(text, quote=False).replace("%{", "%\u200b{").replace("$", "&#36;")


def translucent(colour: str, alpha: float) -> str:
    return f"rgba({','.join(map(str, rgb(colour)))},{alpha})"


def rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue


def hex_colour(channels: Iterable[int]) -> str:
    return "#" + bytes(channels).hex()


def base_layout(height: int) -> dict[str, Any]:
    """Return the Plotly layout that every figure starts from."""
    axis = {
        "gridcolor": FAINT,
        "linecolor": LINE,
        "zeroline": False,
        "automargin": True,
        "title": {"font": {"size": 13}},
    }
    return {
        "template": {"layout": {"xaxis": axis, "yaxis": axis}},
        "height": height,
        "margin": {"l": 56, "r": 16, "t": 36, "b": 44},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "modebar": {"bgcolor": CLEAR, "color": LINE, "activecolor": SLATE},
        "font": {"family": FONT, "size": 13},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }


def styled(figure: go.Figure, height: int = 360, **layout: Any) -> go.Figure:
    """Apply the base layout to a figure in place, and then the overrides in `layout`."""
    figure.layout.template = None
    return figure.update_layout(base_layout(height)).update_layout(**layout)


@cache
def ink(colour: str) -> str | None:
    """Choose dark or white text for this background. None, for a translucent one, means the theme's text colour."""
    if not colour.startswith("#"):
        return None
    red, green, blue = rgb(colour)
    return "#15181f" if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else "#ffffff"
