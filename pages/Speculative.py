from seqviz.ui.shell import page
from seqviz.ui.speculative_view import speculative_page

with page(
    "Speculative",
    "Each ribbon carries a request's live tokens from the padded grid to their place in the flat stream. Red is a "
    "slot that nothing writes.",
) as batch:
    speculative_page(batch)
