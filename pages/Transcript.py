from seqviz.ui.shell.frame import page
from seqviz.ui.views.transcript import transcript_panel

with page(
    "Transcript",
    "Which words carry loss? Hover over a token for its id, label and position. Click one to see what it can read.",
) as batch:
    transcript_panel(batch)
