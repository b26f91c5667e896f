from seqviz.ui.doctor_view import doctor_panel
from seqviz.ui.shell import page

with page(
    "Doctor",
    "What is wrong with this batch, what that does to training, and how to mend it. A finding's tokens are marked "
    "in red.",
) as batch:
    doctor_panel(batch)
