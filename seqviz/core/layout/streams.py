"""The roles that a recording gives to the kinds of its tokens. They are saved, and the checks read them."""

import numpy as np

from seqviz.core.layout.table import Layout
from seqviz.core.run_lengths import Bools

PROMPT = "generation prompt"
GENERATED = "generated"
TOWER = "tower"  # patches or frames whose features are then written into the text
EMPTY_SLOTS = "empty cache slots"  # slots of a static cache that attention read before anything was written to them


def with_role(layout: Layout, *roles: str) -> Bools:
    """Flag the tokens whose kind has one of these roles."""
    has_role = np.array([kind.role in roles for kind in layout.kinds])
    return np.repeat(has_role[layout.segments.kind], layout.segments.length)
