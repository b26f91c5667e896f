"""seqviz, the debugger for sequence packing. Start it with `streamlit run app.py`."""

from seqviz.ui.shell.frame import page
from seqviz.ui.views.home import gallery_panel, home_panel

with page(
    "Home", "Each row of the picture is a query, and a coloured cell is a key that it may see. Scroll to zoom."
) as batch:
    home_panel(batch)
    gallery_panel()
