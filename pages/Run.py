from seqviz.ui.shell.frame import data_page
from seqviz.ui.views.run import run_panel

with data_page(
    "Run", "Every batch of a run: which faults came when and on which rank, and how its figures moved."
) as heading:
    run_panel(heading)
