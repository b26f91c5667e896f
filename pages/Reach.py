from seqviz.ui.reach_view import reach_panel
from seqviz.ui.shell import page

with page(
    "Reach",
    "The colour of a patch is the number of layers after which it can have influenced the ringed token. "
    "Grey never can.",
) as batch:
    reach_panel(batch)
