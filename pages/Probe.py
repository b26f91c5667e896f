from seqviz.ui.shell.frame import page
from seqviz.ui.views.probe import probe_panel

with page(
    "Probe",
    "Real softmax weights from torch, under seqviz's mask and not your model's own. A row is a query, and brighter "
    "keys weigh more.",
) as batch:
    probe_panel(batch)
