from seqviz.ui.compare_view import compare_panel
from seqviz.ui.shell import page

with page(
    "Compare",
    "Tokens are matched by meaning, so the third square shows what only one side allows. Zoom any square, and the "
    "others follow.",
) as batch:
    compare_panel(batch)
