from seqviz.ui.shell.frame import page
from seqviz.ui.views.plan import plan_panel

with page(
    "Plan",
    "Which samples share a pack, over a whole dataset: how full the packs are, what is dropped, and which rank waits.",
):
    plan_panel()
