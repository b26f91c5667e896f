"""Text annotations on a figure."""

from seqviz.figures.kit.picture import Json


def note(markup: str, x: float, y: float, above: int, **font: object) -> Json:
    """Make an annotation `above` pixels over the point (`x`, `y`), which are fractions of the plot's size.

    `markup` is not escaped, so pass users' text through `style.plain` first.
    """
    place = {"x": x, "y": y, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
    return place | {"text": markup, "yshift": above, "showarrow": False, "font": {"size": 14} | font}
