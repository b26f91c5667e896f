"""ByteDance's BAGEL: text, images and video in any order."""

from seqviz.core.registry import Packer, Page, System
from seqviz.systems.bagel.presets import PRESETS, TRAITS

SYSTEM = System(
    name="bagel",
    packers={"interleaved": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack", TRAITS)},
    presets=PRESETS,
    samples={"bagel-": "BAGEL"},
    pages=(
        Page(
            title="Interleaved",
            icon="photo_library",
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
