"""Words on a figure."""

from seqviz.figures.kit.picture import Json


def note(markup: str, x: float, y: float, above: int, **font: object) -> Json:
    """An annotation that starts `above` pixels over a point, given as shares of the plot. Not for users' text."""
    place = {"x": x, "y": y, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    return place | {"text": markup, "yshift": above, "showarrow": False, "font": {"size": 14} | font}
