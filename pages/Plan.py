from seqviz.ui.plan_view import plan_panel
from seqviz.ui.shell import page

with page(
    "Plan",
    "Which samples share a pack, over a whole dataset: how full the packs are, what is dropped, and which rank waits.",
):
    plan_panel()
