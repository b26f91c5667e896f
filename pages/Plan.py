from seqviz.ui.shell.frame import data_page
from seqviz.ui.views.plan import plan_panel

with data_page(
    "Plan",
    "Which samples share a pack, over a whole dataset: how full the packs are, what is dropped, and which rank waits.",
) as heading:
    plan_panel(heading)
