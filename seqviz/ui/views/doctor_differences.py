"""Doctor's pictures of how a traced batch differs from its samples alone, and from cached generation."""

from seqviz.core.batch import Batch
from seqviz.figures.views.differences import differences_figure
from seqviz.ui import widgets

_TITLES = {"alone": "Against each sample alone", "generation": "Against cached generation"}


def difference_pictures(batch: Batch, span: tuple[int, int]) -> None:
    """Draw each comparison that was made, for the tokens in view."""
    for number, comparison in enumerate(batch.layout.comparisons):
        if not comparison.modules:
            continue
        if comparison.differing.any():
            hint = "red is more than rounding explains; blank was not compared"
        else:
            hint = "no result differs by more than rounding; blank was not compared"
        widgets.heading(_TITLES[comparison.against], hint)
        widgets.chart(differences_figure(batch.layout, comparison, span), f"doctor-differences-{number}", toolbar=False)
