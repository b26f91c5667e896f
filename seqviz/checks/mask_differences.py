"""Comparing each layer's mask with the intended one, in both directions and for every head.

Masks are tables of blocks, and they are compared by counting: a query has too many pairs if it sees more keys than the
two masks share, and too few if it should. So the work grows with the tokens and the blocks, and never with N × N.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqviz.checks.case import Case, per_case
from seqviz.checks.foreseen import diffusion_tokens
from seqviz.checks.intended import MaskPlan, image_tokens, mask_plan, samples_under, within_tokens, without_padding
from seqviz.checks.streams import intended_padding
from seqviz.core.batch import Layer
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.shapes import bidirectional_prefixes, inside, keys_per_query
from seqviz.core.run_lengths import Bools, Ints, runs_to_flags, true_runs
from seqviz.formats.dumps.architectures import architecture_of
from seqviz.formats.dumps.columns import DumpColumns


@dataclass(frozen=True, eq=False)
class MaskDifference:
    """How one layer's mask differs from a plan. Flags are for queries, [N], and padding is never flagged."""

    layer: Layer
    number: int  # of the first layer that is like it
    plan: MaskPlan
    any_head: Mask  # the pairs that some head allows
    every_head: Mask  # those that all heads allow; the same object if the heads agree
    exempt: Bools | None = None  # the queries that follow a pattern of their own, such as block diffusion
    tree_keys: Ints | None = None  # [N]: how many keys each query sees if the positions describe a tree

    @cached_property
    def intended(self) -> Mask:
        return self.plan.mask()

    @cached_property
    def shared(self) -> Mask:
        """The pairs that are both allowed and intended."""
        return inside(self.any_head, self.intended.blocks)

    @cached_property
    def between_real_tokens(self) -> Mask:
        return without_padding(self.any_head, self.plan.padding)

    @cached_property
    def too_many(self) -> Bools:
        return self._judged(_sees_more(self.any_head, self.shared)) | self.reads_padding

    @cached_property
    def too_few(self) -> Bools:
        kept = self.shared if self.every_head is self.any_head else inside(self.every_head, self.intended.blocks)
        too_few = self._judged(_sees_more(self.intended, kept))
        if self.tree_keys is not None and too_few.any():
            too_few &= keys_per_query(kept) != self.tree_keys
        return too_few

    @cached_property
    def reads_padding(self) -> Bools:
        return _sees_more(self.any_head, self.between_real_tokens) & ~self.plan.padding

    @cached_property
    def reads_ahead(self) -> Bools:
        """The queries that see a later token of their sample which they should not."""
        if not self.too_many.any():
            return self.too_many
        samples = self.plan.samples
        later = Blocks.of(samples.starts, samples.stops, samples.starts, samples.stops, Reason.GIVEN, floor=1)
        return self._judged(_sees_more(inside(self.between_real_tokens, later), inside(self.shared, later)))

    @property
    def wrong_queries(self) -> int:
        return int(np.count_nonzero(self.too_many | self.too_few))

    def wrong_keys(self, query: int, span: tuple[int, int], too_many: bool) -> Ints:
        """List the keys within `span` that one query sees and should not, or else those that it should and does not."""
        applied = self.any_head if too_many else self.every_head
        sees, should = (mask.window((query, query + 1), span)[0] for mask in (applied, self.intended))
        return np.flatnonzero(sees & ~should if too_many else should & ~sees)

    def _judged(self, queries: Bools) -> Bools:
        queries = queries & ~self.plan.padding
        return queries if self.exempt is None else queries & ~self.exempt


def _sees_more(whole: Mask, part: Mask) -> Bools:
    """Flag the queries that see more keys in a mask than in a part of it."""
    if whole is part or whole.count() == part.count():
        return np.zeros(whole.length, dtype=bool)
    return keys_per_query(whole) > keys_per_query(part)


@per_case
def mask_differences(case: Case) -> list[MaskDifference]:
    """Compare each distinct layer whose mask can differ from the intended one."""
    return [
        _compared(case, layer, number)
        for layer, number in case.batch.distinct_layers.items()
        if _can_differ(case, layer)
    ]


def _can_differ(case: Case, layer: Layer) -> bool:
    """A config's mask is what its author meant, and a mask with no tokens beside it is meant for nothing known."""
    if layer.kind != "attention" or layer.basis == "specified" or not case.view.length:
        return False
    view, columns = case.view, case.batch.part(DumpColumns)
    if layer.basis == "measured" or layer.make_intended:
        return True
    if layer.basis == "given":
        has_tokens = view.ids is not None or view.targets is not None or view.positions is not None
        return bool(case.full_masks) and (has_tokens or view.splits is not None)
    if columns is None or (columns.kernel is None and not case.full_masks) or case.batch.has_snapshot:
        return False
    return not _is_intended_by_construction(case, columns)


def _is_intended_by_construction(case: Case, columns: DumpColumns) -> bool:
    """Say whether an assumed mask is built from the intended samples and padding. Most are, which saves building it."""
    kernel, padding = columns.kernel, intended_padding(case)
    if kernel is None or columns.masks_by_type or architecture_of(case.model_config).images_see_themselves:
        return False
    if case.model_config.intended_mask or (kernel.unreached is not None and kernel.unreached.any()):
        return False
    if columns.key_mask and columns.key_mask.inverted.any():
        return False
    if not np.array_equal(kernel.boundaries.starts, case.view.boundaries.starts):
        return False
    if np.array_equal(padding, columns.masked):
        return True
    # Under a causal mask, no real token reads the padding that ends its sample.
    return columns.causal and not (columns.masked & ~padding).any() and _only_trails(case, padding & ~columns.masked)


def _only_trails(case: Case, padding: Bools) -> bool:
    text_follows = padding[:-1] & ~intended_padding(case)[1:] & ~case.view.boundaries.flags[1:]
    return not text_follows.any()


def _compared(case: Case, layer: Layer, number: int) -> MaskDifference:
    """Compare a layer with its plan. If they differ, see whether a pattern that nobody stated fits better."""
    view = case.view
    any_head = within_tokens(layer.mask, view.length)
    every_head = within_tokens(layer.make_every_head(), view.length) if layer.make_every_head else any_head
    difference = MaskDifference(layer, number, mask_plan(case, layer), any_head, every_head)
    if not difference.wrong_queries:
        return difference
    if case.model_config.intended_mask == "custom":
        return replace(difference, exempt=np.ones(view.length, dtype=bool))
    if difference.plan.stated:
        return difference

    samples = samples_under(case, difference.between_real_tokens)
    columns = case.batch.part(DumpColumns)
    if layer.basis == "assumed" and columns and columns.kernel:
        # The kernel cuts where positions or offsets tell it to, and the rules about those name the cause.
        samples = samples.with_starts(columns.kernel.boundaries.starts)
    difference = replace(difference, plan=replace(difference.plan, samples=samples), exempt=_may_be_padding(case))
    if layer.basis == "assumed" or view.splits:
        return difference
    difference = replace(
        difference, exempt=_may_be_padding(case) | diffusion_tokens(case, any_head), tree_keys=_tree_keys(case)
    )
    for suggest in (_with_images, _with_prefixes, _with_window):
        if not difference.wrong_queries:
            break
        for plan in suggest(case, difference):
            candidate = replace(difference, plan=plan)
            # A pattern must account for most of the queries that differ. For one alone, it is only a wrong pair.
            if difference.wrong_queries > 1 and 2 * candidate.wrong_queries < difference.wrong_queries:
                difference = candidate
    return difference


def _may_be_padding(case: Case) -> Bools:
    """With no pad id, flag what ends a row and repeats one id, or is a sample of one token. It may read anything."""
    view = case.view
    if case.model_config.pad_token_id is not None:
        return np.zeros(view.length, dtype=bool)
    tail = view.trailing_padding
    repeats = tail & np.roll(tail, 1) & view.continues
    return tail & (repeats | np.roll(repeats, -1) | view.boundaries.flags)


def _tree_keys(case: Case) -> Ints | None:
    """In a tree of drafts, a token sees only its ancestors and itself, and its position is its depth."""
    view = case.view
    if view.positions is None or (positions := view.positions.text) is None:
        return None
    is_branch = view.continues & (np.diff(positions, prepend=0) <= 0)
    if not is_branch.any():
        return None
    root = np.minimum.reduceat(np.where(view.padding, np.inf, positions), view.boundaries.starts)
    return np.nan_to_num(positions - root[view.document] + 1, neginf=0).astype(np.int64)


def _with_images(case: Case, difference: MaskDifference) -> Iterator[MaskPlan]:
    """Any model may let each image see all of itself."""
    if difference.plan.images is None and (images := image_tokens(case)) is not None:
        yield replace(difference.plan, images=images)


def _with_prefixes(case: Case, difference: MaskDifference) -> Iterator[MaskPlan]:
    """A prefix LM reads each prompt in both directions. `attention-to-future` objects if the prompt has labels."""
    plan = difference.plan
    if plan.causal and difference.reads_ahead.any():
        starts, stops = plan.samples.without_padding(*true_runs(~plan.padding))
        prefixes = bidirectional_prefixes(difference.between_real_tokens, starts, stops)
        if case.view.targets is not None:
            # A sample whose answer was cut off is all prefix.
            unlabelled = np.add.reduceat(case.view.loss_mask, starts) == 0
            sees_ahead = np.add.reduceat(difference.reads_ahead, starts) > 0
            whole = unlabelled & sees_ahead & prefixes.any()
            prefixes |= runs_to_flags(starts[whole], stops[whole], len(prefixes))
        if prefixes.any():
            yield replace(plan, prefixes=prefixes)


def _with_window(case: Case, difference: MaskDifference) -> Iterator[MaskPlan]:
    """Read a sliding window and its sinks from the keys of the last query that misses some.

    A causal window that the model config states must be kept. Encoders count theirs in different ways.
    """
    plan, wrong = difference.plan, np.flatnonzero(difference.too_few | difference.too_many)
    # Either end may be the one query with a wrong pair, so both are asked.
    for query in dict.fromkeys((int(wrong[-1]), int(wrong[len(wrong) // 2]))):
        start = int(plan.samples.starts[plan.samples.sample_at(query)])
        start += int(plan.padding[start : query + 1].argmin())
        sees = difference.any_head.window((query, query + 1), (start, query + 1))[0]
        if sees.all():
            continue
        window, sinks = int(sees[::-1].argmin()), int(sees.argmin())
        if window > 1 and (plan.window in (None, window) or not plan.causal):
            yield replace(plan, window=window, sinks=sinks)
