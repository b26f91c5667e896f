from seqviz.ui.shell.frame import page
from seqviz.ui.views.reach import reach_panel

with page(
    "Reach",
    "The colour of a patch is the number of layers after which it can have influenced the ringed token. "
    "Grey never can.",
) as batch:
    reach_panel(batch)
