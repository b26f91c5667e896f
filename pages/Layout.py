from seqviz.ui.shell.frame import page
from seqviz.ui.views.cost import cost_panel
from seqviz.ui.views.layout import layout_panel
from seqviz.ui.views.row_picker import rows_panel

with page(
    "Layout",
    "Read down at any token: its sample, split, frame and loss. Solid lines separate samples, dotted ones splits. "
    "Scroll to zoom.",
) as batch:
    rows_panel(batch)
    layout_panel(batch)
    cost_panel(batch)
