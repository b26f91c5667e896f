"""Padding removal for a step of speculative decoding, after PaddlePaddle's FastDeploy."""

from seqviz.core.batch import Traits
from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="speculative",
    packers={"speculative": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack", Traits(resumes=True))},
    samples={"speculative-": "Speculative"},
    pages=(
        Page(
            title="Speculative",
            icon="fast_forward",
            hint="Each ribbon carries a request's live tokens from the padded grid to their place in the flat "
            "stream. Red is a slot that nothing writes.",
            draw=f"{__name__}.page:speculative_page",
            applies=lambda batch: batch.system == "speculative",
            otherwise="This page shows padding removal in speculative decoding (`layout: speculative`).",
            sample="speculative-mixed-step",
        ),
    ),
    conventions=(f"{__name__}.dump:FASTDEPLOY",),
    rules=(f"{__name__}.rules",),
)
