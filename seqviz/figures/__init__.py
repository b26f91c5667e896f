"""Layout in, Plotly figure out. Nothing here imports Streamlit. Only the names below are public."""

from seqviz.figures.public import compare_figure, layout_figure, mask_figure, mask_png, positions_figure

__all__ = ["compare_figure", "layout_figure", "mask_figure", "mask_png", "positions_figure"]
