from seqviz.ui.shell import page
from seqviz.ui.token_rows_view import token_rows_page

with page(
    "Token rows",
    "Rows lie end to end, each a prompt and then its answer, above what the model is trained on. Scroll to zoom, "
    "click a row to list it.",
) as batch:
    token_rows_page(batch)
