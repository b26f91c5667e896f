from seqviz.ui.shell import page
from seqviz.ui.tokens_view import tokens_page

with page(
    "Tokens",
    "The same samples batched four ways: the rows above, their mask below. Hatching is a wasted slot; red is one "
    "sample reading another.",
) as batch:
    tokens_page(batch)
