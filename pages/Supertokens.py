from seqviz.ui.shell import page
from seqviz.ui.supertokens_view import supertokens_panel

with page(
    "Supertokens",
    "Each row is one latent frame as the model reads it: action slots, then patches. A row sees the text, itself "
    "and the rows above.",
) as batch:
    supertokens_panel(batch)
