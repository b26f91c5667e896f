from seqviz.ui.shell.frame import page
from seqviz.ui.views.runtime import runtime_page

with page(
    "Runtime",
    "What each context-parallel rank holds and computes. On a mask, a pair has the colour of its query's rank, and is "
    "paler where another rank holds the key.",
) as batch:
    runtime_page(batch)
