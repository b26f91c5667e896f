from seqviz.ui.shell.frame import page
from seqviz.ui.views.run import run_panel

with page("Run", "Every batch of a run: which faults came when and on which rank, and how its figures moved."):
    run_panel()
