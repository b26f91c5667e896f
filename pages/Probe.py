from seqviz.ui.probe_view import probe_panel
from seqviz.ui.shell import page

with page(
    "Probe",
    "Real softmax weights from torch. A row is a query, brighter keys weigh more, and a blank cell has a weight of "
    "exactly zero.",
) as batch:
    probe_panel(batch)
