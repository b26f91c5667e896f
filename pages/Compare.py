from seqviz.ui.shell.frame import page
from seqviz.ui.views.compare import compare_panel

with page(
    "Compare",
    "See the batch under every mode, or two in detail. There, tokens are matched by meaning, and the third square "
    "shows what only one side allows.",
) as batch:
    compare_panel(batch)
