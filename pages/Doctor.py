from seqviz.ui.shell.frame import page
from seqviz.ui.views.doctor import doctor_panel

with page(
    "Doctor",
    "What is wrong with this batch, what that does to training, and how to fix it. A finding's tokens are marked "
    "in red.",
) as batch:
    doctor_panel(batch)
