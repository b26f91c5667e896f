"""Attention masks, stored as disjoint blocks so that no N × N array is ever built.

Start with `mask.py`, which has the public `Mask`, and `blocks.py`, which has the table behind it. The other modules:

- build blocks: `splits`, `dense`, `evaluating`, `narrowing` and `tiling`;
- describe patterns inside a block: `windows` and `bitmaps`;
- compute with blocks: `algebra`, `counting`, `tiles`, `leaks` and `shapes`;
- work with FlexAttention: `flex`, `lookup`, `mask_mod` and `staleness`.

Throughout, `q` is a query's index and `k` is a key's. `[q0, q1) × [k0, k1)` is a half-open rectangle of pairs, and
`-(-a // b)` is division that rounds up.
"""

from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.mask import Mask

__all__ = ["Blocks", "Mask", "Reason"]
