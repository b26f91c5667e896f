from seqviz.ui.shell.frame import page
from seqviz.ui.views.positions import positions_panel

with page(
    "Positions",
    "Where the model thinks each token is. Tokens that belong to one moment should share a time, whatever "
    "their modality.",
) as batch:
    positions_panel(batch)
