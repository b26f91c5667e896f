"""`python -m scripts.sweep_diffusers` records each of diffusers' transformers, and writes docs/reference/diffusers.md.

The tiny models and their arguments are those of tests/tracing/diffusers_models.py.
"""

import warnings
from collections import Counter
from pathlib import Path

import diffusers
import numpy as np
import torch
from diffusers.models import transformers

import seqviz
from seqviz.core.layout import Modality
from tests.tracing.diffusers_models import RECIPES, build

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "diffusers.md"

_HEAD = """\
<!-- Written by `python -m scripts.sweep_diffusers`. Do not edit it. -->

# diffusers' transformers

This is what [a recording](recording.md) makes of each transformer in diffusers {version}. Each was built with about two
layers and random weights, and called once on a CPU, mostly with two samples of which one has a padded caption.
{summary}

"Streams" are those of the first sample, in order, with their frames × rows × columns or their number of tokens. "Axes"
counts the axes of the positions that were read. It is empty where a model adds its positions to its inputs, or was
called without its rotary tables, or rotates in a way that is not read.

The tests compare 18 of these models with dense masks from gradients. For the others, "passed" means only that every
attention call was placed and that no invariant failed. CogView4's failure is real, and the gradients confirm it: its
mask of ones and zeros is cast to floats, so it is added to the scores and hides nothing.

| Model | Streams | Axes | Verdict |
|---|---|---|---|
"""


def streams_of(batch: seqviz.Batch) -> str:
    layout = batch.layout
    table, splits, described = layout.segments, layout.splits, []
    of_first_sample = splits.document == 0
    for name in dict.fromkeys(splits.name[of_first_sample]):
        segments = np.flatnonzero((of_first_sample & (splits.name == name))[table.split])
        first = next((number for number in segments if table.modality[number] != Modality.PADDING), segments[0])
        length, height, width = table.length[segments].sum(), table.height[first], table.width[first]
        is_grid = layout.kinds[table.kind[first]].grid and length % (height * width) == 0
        size = f"{length // (height * width)}×{height}×{width}" if is_grid else length
        described.append(f"`{name}` {size}")
    return ", ".join(described)


def result_of(name: str) -> tuple[str, str, str, str]:
    """The model's streams, its number of axes, its verdict and the reason for that."""
    model, arguments = build(name)
    with torch.no_grad(), seqviz.record(model) as recording:
        model(**arguments)
    try:
        batch = seqviz.pack(recording)
    except seqviz.SeqvizError as error:
        return "", "", "refused", str(error)
    findings = seqviz.check(recording)
    axes = str(batch.layout.position_rows) if batch.position_basis == "measured" else ""
    reasons = [f"`{finding.rule}`" for finding in findings] + [f"needs {gap.needs[0]}" for gap in findings.undecided]
    return streams_of(batch), axes, findings.verdict, "; ".join(dict.fromkeys(reasons))


def page() -> str:
    classes = [getattr(transformers, name) for name in dir(transformers)]
    names = sorted(kind.__name__ for kind in classes if isinstance(kind, type) and issubclass(kind, torch.nn.Module))
    results = {name: result_of(name) for name in names if name in RECIPES}
    counts = Counter(verdict for _, _, verdict, _ in results.values())
    untried = [f"`{name}`" for name in names if name not in RECIPES]
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    summary = f"Of the {len(results)} that ran: {tally}."
    lines = [
        f"| {name} | {streams} | {axes} | {verdict}{': ' if reason else ''}{reason} |"
        for name, (streams, axes, verdict, reason) in results.items()
    ]
    if untried:
        lines += [
            "",
            f"These {len(untried)} have not been tried, for lack of a tiny configuration: {', '.join(untried)}.",
        ]
    return _HEAD.format(version=diffusers.__version__, summary=summary) + "\n".join(lines) + "\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    PAGE.write_text(page(), encoding="utf-8")
