from seqviz.ui.shell.frame import page
from seqviz.ui.views.compare import compare_panel

with page(
    "Compare",
    "Tokens are matched by meaning, so the third square shows what only one side allows. Zoom any square, and the "
    "others follow.",
) as batch:
    compare_panel(batch)
