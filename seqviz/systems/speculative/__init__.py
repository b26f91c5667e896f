"""Padding removal in one step of speculative decoding, as PaddlePaddle's FastDeploy does it.

A serving engine keeps its requests in a padded grid, one row each. In a step, a request is in one of three phases:
prefill (it feeds its prompt), decode (it feeds its last accepted token and the draft tokens), or idle. Before the
model runs, an operator gathers the live tokens of all rows into one flat stream.

`offsets` has the arithmetic of that operator, and an example. `removal` runs it on real tensors, `configured` builds a
step from a config, and `dump` and `rules` read and check an engine's own tensors.
"""

from seqviz.core.batch import Traits
from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="speculative",
    findings=("offsets-disagree-with-lengths",),
    packers={"speculative": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack", Traits(resumes=True))},
    samples={"speculative-": "Speculative"},
    pages=(
        Page(
            title="Speculative",
            about="unpadding",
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
