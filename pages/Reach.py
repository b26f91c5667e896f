from seqviz.ui.shell.frame import page
from seqviz.ui.views.reach import reach_panel

with page(
    "Reach",
    "A colour is the number of layers after which a token can have influenced the marked one. "
    "Grey cannot, even after the last layer.",
) as batch:
    reach_panel(batch)
