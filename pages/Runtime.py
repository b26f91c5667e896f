from seqviz.ui.runtime_view import runtime_panel
from seqviz.ui.shell import page

with page(
    "Runtime",
    "Read from the top: splits flow into two streams, each is padded, and every rank takes an equal slice. The "
    "streams have their own scales.",
) as batch:
    runtime_panel(batch)
