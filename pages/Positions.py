from seqviz.ui.positions_view import positions_panel
from seqviz.ui.shell import page

with page(
    "Positions",
    "Where the model thinks each token is. Tokens that belong to one moment should share a time, whatever "
    "their modality.",
) as batch:
    positions_panel(batch)
