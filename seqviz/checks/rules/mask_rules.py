"""Mask rules.

Mistakes in a mask that the user wrote as a rule. Such a mask is what was intended, so these are only warnings.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, rule
from seqviz.core.layout.naming import describe_token
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.rules.fields import noisy_segments
from seqviz.core.run_lengths import ints


@rule("query-without-keys", "warning", topic="mask")
def query_without_keys(case: Case) -> Iterator[Hit]:
    """A [mask rule](mask-rules.md) leaves a token with no key at all."""
    layout = case.batch.layout
    masks = _masks_from_rules(case)
    is_real = np.repeat(layout.segments.sample != NO_SAMPLE, layout.segments.length)
    for mask, on_layer in masks:
        keyless = is_real & (keys_per_query(mask) == 0)
        if keyless.any():
            yield _keyless_hit(case, keyless, on_layer)
            return


def _keyless_hit(case: Case, keyless: np.ndarray, on_layer: str) -> Hit:
    return Hit(
        keyless,
        lambda at: (
            f"The rule allows no key at all{on_layer} for {at}: {describe_token(case.batch.layout, at.index)}. Such a "
            "token reads nothing, and some kernels turn a softmax over nothing into NaN."
        ),
        "Add a clause for these tokens, or end the rule with `or q.index == k.index`.",
    )


@rule("clean-reads-noisy", "warning", topic="mask")
def clean_reads_noisy(case: Case) -> Iterator[Hit]:
    """A [mask rule](mask-rules.md) lets a clean token read a noisy one, so its keys and values cannot be cached."""
    layout = case.batch.layout
    masks = _masks_from_rules(case)
    is_noisy = np.repeat(noisy_segments(layout), layout.segments.length)
    case.only_with("noisy tokens", is_noisy.any())
    for mask, on_layer in masks:
        read = np.flatnonzero(mask.seen_by(~is_noisy) & is_noisy)
        if len(read):
            key = int(read[0])
            readers = mask.counts(np.arange(layout.length + 1), ints([key, key + 1]))[:, 0] > 0
            clean_readers = np.flatnonzero(readers & ~is_noisy)
            yield Hit(
                clean_readers,
                f"The rule lets a clean token ({describe_token(layout, int(clean_readers[0]))}) read a noisy one "
                f"({describe_token(layout, key)}){on_layer}. Clean tokens read {len(read):,} of the noisy ones, so "
                "their keys and values change at every denoising step and cannot be cached.",
                "Put the rule in brackets and add `and (q.noisy or not k.noisy)`, unless the model is meant to "
                "recompute its clean tokens at every step.",
            )
            return


def _masks_from_rules(case: Case) -> list[tuple[Mask, str]]:
    """List the distinct masks that come from a rule, each with the words that name its layer, if layers differ."""
    layers = case.batch.distinct_layers
    masks = [
        (layer.mask, f" on layer {number}" if len(layers) > 1 else "") for layer, number in layers.items() if layer.rule
    ]
    case.only_with("a mask rule", masks)
    return masks
