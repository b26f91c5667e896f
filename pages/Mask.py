from seqviz.ui.shell.frame import page
from seqviz.ui.views.mask import mask_panel

with page(
    "Mask",
    "A row is a query; a coloured cell is a key that it sees, paler where only some pairs are. Scroll to zoom, drag "
    "to pan, Shift-drag to box.",
) as batch:
    mask_panel(batch)
