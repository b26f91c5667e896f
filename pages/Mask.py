from seqviz.ui.mask_view import mask_panel
from seqviz.ui.shell import page

with page(
    "Mask",
    "A row is a query; a coloured cell is a key that it sees, paler where only some pairs are. Scroll to zoom, drag "
    "to pan, Shift-drag to box.",
) as batch:
    mask_panel(batch)
