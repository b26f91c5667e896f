"""The samples and the masks that a batch should have.

A layer's intended mask follows from the batch and its model config: samples are apart, nobody reads padding, and within
a sample attention is causal, bidirectional or as the splits say, with the model's image blocks, window and chunks.
"""

from dataclasses import dataclass, replace

import numpy as np

from seqviz.checks.case import Case, per_case
from seqviz.checks.conversation import Conversation
from seqviz.checks.streams import intended_padding, token_starts
from seqviz.core.batch import Layer
from seqviz.core.expectation import Expected
from seqviz.core.layout import Modality, Mode
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks import Mask, Reason
from seqviz.core.masks.algebra import move_tokens
from seqviz.core.masks.narrowing import in_chunks, in_window, with_whole_spans
from seqviz.core.masks.shapes import between_diagonals, keys_per_query, queries_per_key
from seqviz.core.masks.splits import split_blocks
from seqviz.core.run_lengths import Bools, Ints, ints, offsets, true_runs
from seqviz.formats.config.stated_mask import CHUNKED, SLIDING
from seqviz.formats.dumps.architectures import architecture_of, known_architecture
from seqviz.formats.dumps.layers import uniform_layer_type

_PREFIX_MODELS = ("paligemma", "colpali")


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskPlan:
    """The few facts from which a layer's intended mask is built."""

    samples: Boundaries
    padding: Bools  # [N]
    causal: bool = True
    splits: tuple[Ints, Ints] | None = None  # lengths and modes, which replace `causal`
    stated: Mask | None = None  # the layer's own statement of its intended mask, which replaces both
    images: Bools | None = None  # [N]: each run of these tokens sees all of itself
    prefixes: Bools | None = None  # [N]: and so does each run of these
    window: int | None = None
    sinks: int = 0  # the first tokens of a sample, which are seen from beyond the window
    chunk: int | None = None

    def mask(self) -> Mask:
        """Build the mask. Padding is in none of its pairs, as a query or as a key."""
        mask = self.stated or self._within_samples()
        for flags in (self.images, self.prefixes):
            if flags is not None:
                mask = with_whole_spans(mask, *true_runs(flags, self.samples.sample_of_token), Reason.FULL)
        starts, _ = self.samples.without_padding(*true_runs(~self.padding))
        if self.window:
            ahead = None if self.causal else self.window - 1
            mask = in_window(mask, self.window, ahead=ahead, sinks=self.sinks, starts=starts)
        if self.chunk:
            mask = in_chunks(mask, self.chunk, starts)
        return without_padding(mask, self.padding)

    def _within_samples(self) -> Mask:
        lens = self.samples.lengths
        splits = self.splits or (lens, np.full(len(lens), Mode.CAUSAL if self.causal else Mode.FULL))
        return Mask(self.samples.length, split_blocks(lens, *splits))

    def __str__(self) -> str:
        if self.stated:
            return "the pattern of the model's own attention"
        if self.splits:
            parts = ["each split's mode within its sample"]
        else:
            parts = [f"{'causal' if self.causal else 'bidirectional'} within each sample"]
        if self.images is not None:
            parts.append("with bidirectional images")
        if self.prefixes is not None:
            parts.append("with a bidirectional prefix")
        if self.window:
            parts.append(f"in a window of {self.window:,}")
        if self.sinks:
            parts.append(f"with {pluralize(self.sinks, 'sink token')}")
        if self.chunk:
            parts.append(f"in chunks of {self.chunk:,}")
        return ", ".join(parts)


def without_padding(mask: Mask, padding: Bools) -> Mask:
    """Drop every pair whose query or key is padding."""
    if not padding.any():
        return mask
    start, stop = true_runs(~padding)
    # Moving the real tokens to where they already are drops the rest.
    return Mask(mask.length, move_tokens(mask.blocks, start, stop - start, start))


def mask_plan(case: Case, layer: Layer) -> MaskPlan:
    """Say what one layer's mask should be, by the batch and its model config."""
    view, model_config = case.view, case.model_config
    plan = MaskPlan(samples=view.boundaries, padding=intended_padding(case), causal=_is_causal(case, layer))
    if layer.make_intended:
        return replace(plan, stated=within_tokens(layer.make_intended(), view.length))
    if view.splits:
        return replace(plan, splits=view.splits)
    layer_type = layer.name
    # A model that seqviz has not measured may apply its window to only some layers.
    is_uniform = layer.basis != "measured" or known_architecture(model_config.model_type)
    if is_uniform and not layer_type and not model_config.layer_types:
        layer_type = uniform_layer_type(model_config)
    return replace(
        plan,
        images=image_tokens(case) if architecture_of(model_config).images_see_themselves else None,
        prefixes=_stated_prefixes(case) if layer.basis != "assumed" else None,
        window=model_config.sliding_window if layer_type == SLIDING else None,
        chunk=model_config.attention_chunk_size if layer_type == CHUNKED else None,
    )


def _stated_prefixes(case: Case) -> Bools | None:
    """Flag what a prefix LM reads in both directions. PaliGemma gives those tokens the type 0, and its answer 1."""
    token_types = case.roles.get("token_type_ids")
    if not case.model_config.model_type.startswith(_PREFIX_MODELS) or token_types is None:
        return None
    if token_types.size != case.view.length:
        return None
    return (token_types.values.ravel() == 0) & ~intended_padding(case)


def within_tokens(mask: Mask, length: int) -> Mask:
    """Cut a mask to the first `length` tokens. A batch's layout may go on with rows that are only drawn."""
    return mask if mask.length == length else Mask(length, mask.blocks.within(0, length, 0, length))


def _is_causal(case: Case, layer: Layer) -> bool:
    model_config, view = case.model_config, case.view
    if model_config.intended_mask in ("causal", "bidirectional"):
        return model_config.intended_mask == "causal"
    if model_config.is_causal is not None:
        return model_config.is_causal
    if view.ids is None and view.targets is None and not case.is_specified:
        # With neither ids nor labels, only the mask shows which way the model reads.
        return not (layer.mask.blocks.diagonal > 0).any()
    return True


def image_tokens(case: Case) -> Bools | None:
    """Flag the tokens of images, by `token_type_ids` or else by their ids. Return None if there are none."""
    view = case.view
    is_image = np.zeros(view.length, dtype=bool)
    for medium in view.media:
        if medium.kind.modality is Modality.VISION:
            is_image[medium.indexes] = True
    token_types = case.roles.get("token_type_ids")
    if not is_image.any() and token_types is not None and token_types.size == view.length:
        is_image = token_types.values.ravel() == 1
    is_image &= ~view.padding
    return is_image if is_image.any() else None


def samples_under(case: Case, mask: Mask) -> Boundaries:
    """Add to the batch's samples those that only this mask separates.

    The mask may cut where EOS or BOS start a sample. In a batch whose rows nothing else divides, its cuts are the
    statement of the boundaries. `document-split-by-mask` then judges where they lie.
    """
    view = case.view
    starts = token_starts(case)
    if case.model_config.pad_token_id is None:
        # A run of one id that ends a row may be padding, which the mask is free to set apart.
        starts = np.union1d(starts, np.flatnonzero(view.trailing_padding))
    starts = starts[~view.boundaries.flags[starts]]
    starts = starts[keys_per_query(between_diagonals(mask, -view.length, -1), starts) == 0] if len(starts) else starts
    if not is_divided(case) and not view.splits:
        starts = np.append(starts, _clean_cuts(mask, intended_padding(case)))
    return view.boundaries.with_starts(starts) if len(starts) else view.boundaries


def is_divided(case: Case) -> bool:
    """Say whether anything but the mask states where samples start within a row."""
    return len(case.view.later_starts) > 0 or bool(case.boundaries_by_role.keys() - {"position_ids"})


def _clean_cuts(mask: Mask, padding: Bools) -> Ints:
    """Find the tokens before which no later query reads anything. A run of lone tokens is no list of samples."""
    backward = between_diagonals(mask, -mask.length, -1)
    # A pair crosses the cut before token t if its key is below t and its query is not.
    crossing = offsets(queries_per_key(backward) - keys_per_query(backward))  # [N + 1]
    is_cut = crossing == 0
    among_lone_tokens = np.append(False, is_cut[:-2]) & is_cut[1:]
    return ints(np.flatnonzero(is_cut[:-1] & ~among_lone_tokens & ~padding))


@per_case
def unseparated_starts(case: Case) -> Ints:
    """Find the starts that EOS or BOS show, and at which neither a tensor nor the mask separates two samples."""
    starts = token_starts(case)
    starts = starts[~case.view.boundaries.flags[starts]]
    if not len(starts):
        return starts
    is_separated = Conversation.of(case).cuts | case.view.boundaries.flags
    if case.model_config.bos_token_id in case.model_config.eos_token_id:
        # One id for both may open a sample as well as end one.
        starts = starts[~is_separated[starts - 1]]
    return starts[~is_separated[starts]]


def expected_samples(case: Case) -> Expected[str] | None:
    """Say how many samples the batch has, and what marks them."""
    count = case.batch.layout.sample_count
    if case.is_specified:
        return Expected(pluralize(count, "sample"), "the config")
    source = next(iter(case.boundaries_by_role), "the rows")
    more = int(np.count_nonzero(~case.view.boundaries.flags[token_starts(case)]))
    return Expected(pluralize(count + more, "sample"), f"{source}, EOS and BOS" if more else source)


def expected_masks(case: Case) -> Expected[str] | None:
    """Say which masks the layers should have, as far as the batch and the model config tell."""
    model_config = case.model_config
    if case.is_specified:
        return Expected("each split's mode within its sample", "the config")
    if model_config.intended_mask == "custom":
        return Expected("any pattern within each sample", "the context")
    layers = [layer for layer in case.batch.distinct_layers if layer.kind == "attention"]
    if not layers or not case.view.length:
        return None
    plans = dict.fromkeys(str(mask_plan(case, layer)) for layer in layers)
    if model_config.intended_mask:
        source = "the context"
    elif case.view.splits:
        source = "the splits"
    else:
        source = "the model config" if model_config.model_type or model_config.sliding_window else "the objective"
    return Expected(" or ".join(plans), source)
