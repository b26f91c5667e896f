"""ByteDance's BAGEL, whose samples interleave text, images and video in any order.

An image enters the model through a ViT (to be understood) or a VAE (to be generated, or to condition on). All of its
patches share one position, so a second, 2D id tells the model where each patch lies (see `flat_ids`).

`documents` lays out samples, whether they come from a config (`configured`) or from real tensors (`images`), and
`tensors` turns that layout into the model's inputs. `dump` reads a batch that BAGEL's own data loader packed.
"""

from seqviz.core.registry import Packer, Page, System
from seqviz.systems.bagel.presets import PRESETS, TRAITS

SYSTEM = System(
    name="bagel",
    findings=("image-larger-than-id-table", "noisy-video-read-later"),
    packers={"interleaved": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack", TRAITS)},
    presets=PRESETS,
    samples={"bagel-": "BAGEL"},
    pages=(
        Page(
            title="Interleaved",
            about="image ids",
            hint="All of an image's patches share one position, so only their 2D ids say where they lie. A colour is"
            " an id, on the image and in the table.",
            draw=f"{__name__}.page:interleaved_page",
            applies=lambda batch: batch.system == "interleaved",
            otherwise="This page shows the 2D ids of BAGEL's images (`layout: interleaved`).",
            sample="bagel-tiny",
        ),
    ),
    conventions=(f"{__name__}.dump:BAGEL",),
    rules=(f"{__name__}.rules",),
)
