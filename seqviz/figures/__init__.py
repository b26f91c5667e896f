"""Plotly figures, transcripts and reports. Nothing here imports Streamlit. Only the names below are public."""

from typing import TYPE_CHECKING

from seqviz.core.lazy import import_on_first_use

__all__ = ["compare_figure", "layout_figure", "mask_figure", "mask_png", "positions_figure"]

if TYPE_CHECKING:
    from seqviz.figures.public import compare_figure, layout_figure, mask_figure, mask_png, positions_figure
else:
    # They load Plotly, which a transcript does not need.
    __getattr__, __dir__ = import_on_first_use(__name__, {name: f"seqviz.figures.public:{name}" for name in __all__})
