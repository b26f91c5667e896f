"""Token rows: training rows, each a prompt followed by its answer, that lie end to end in one flat array.

arrays.py holds the rows in memory. stored.py and file.py keep them in a file in which every row has its own digest.
window.py lays them out as a padding-free batch.
"""

from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="token_rows",
    findings=("token-row-changed", "token-rows-window"),
    packers={"token_rows": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack")},
    samples={"token-rows-": "Token rows"},
    pages=(
        Page(
            title="Token rows",
            about="stored rows",
            hint="Rows lie end to end, each a prompt and then its answer, above what the model is trained on. Scroll"
            " to zoom, click a row to list it.",
            draw=f"{__name__}.page:token_rows_page",
            applies=lambda batch: batch.system == "token_rows",
            otherwise="This batch is not made of token rows.",
            sample="token-rows-prompts-and-answers",
        ),
    ),
    formats=(f"{__name__}.opening:FORMAT",),
)
