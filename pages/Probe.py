from seqviz.ui.shell.frame import page
from seqviz.ui.views.probe import probe_panel

with page(
    "Probe",
    "Real softmax weights from torch. A row is a query, brighter keys weigh more, and a blank cell has a weight of "
    "exactly zero.",
) as batch:
    probe_panel(batch)
