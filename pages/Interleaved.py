from seqviz.ui.interleaved_view import interleaved_page
from seqviz.ui.shell import page

with page(
    "Interleaved",
    "All of an image's patches share one position, so only their 2D ids say where they lie. A colour is an id, on the "
    "image and in the table.",
) as batch:
    interleaved_page(batch)
