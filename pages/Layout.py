from seqviz.ui.cost import cost_panel
from seqviz.ui.layout_view import layout_panel
from seqviz.ui.rows import rows_panel
from seqviz.ui.shell import page

with page(
    "Layout",
    "Read down at any token: its sample, split, frame and loss. Solid lines part samples, dotted ones splits. "
    "Scroll to zoom.",
) as batch:
    rows_panel(batch)
    layout_panel(batch)
    cost_panel(batch)
