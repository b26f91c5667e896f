"""Why a query does or does not see a key, in a sentence."""

from dataclasses import dataclass

import numpy as np

from seqviz.core.layout import Layout, Loss, Modality, Mode
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask, Reason
from seqviz.core.masks.windows import Window
from seqviz.core.rules.explaining import deciding_clauses

_ALLOWED = {
    Reason.CAUSAL: "the split is causal, so a token sees itself and all before it",
    Reason.FULL: "both lie in the same full split",
    Reason.NOISE: "both lie in the same noise split, which sees itself",
    Reason.EARLIER_SPLIT: "the key lies in an earlier split of the same sample",
    Reason.FRAME: "the key's supertoken is the same frame or an earlier one",
    Reason.WHOLE_SAMPLE: "this query sees the whole sample that its split is paired with",
    Reason.PAIRED_TEXT: "a generation token sees all of the causal split that it is paired with",
    Reason.WINDOW: "the key is inside the query's window on every axis",
    Reason.GIVEN: "the batch's own mask allows it",
    Reason.SLIDING: "the key is inside the query's sliding window",
    Reason.SINK: "the key is an attention sink, which stays in view when the window has moved on",
    Reason.CHUNK: "both lie in the same chunk",
    Reason.PROMPT: "both lie in the prompt, which is bidirectional",
    Reason.CONTROL_OF_VIEW: "the key is a control of the query's own view, at any frame",
    Reason.ALL_VIEWS: "the attention scope is all views, and the key is no noisier than the query",
    Reason.SAME_VIEW: "the key is on the query's own view, and is no noisier than the query",
    Reason.SAME_FRAME: "the key is the same frame of another camera, and is no noisier than the query",
    Reason.WEIGHTED_CONTROL: "with several controls, each attends together with the target, in a pass of its own",
    Reason.RULE: "the rule allows it",
}
_BY_VIEW = (Reason.CONTROL_OF_VIEW, Reason.ALL_VIEWS, Reason.SAME_VIEW, Reason.WEIGHTED_CONTROL)


@dataclass(frozen=True)
class PairExplanation:
    """Whether a query sees a key, and why."""

    allowed: bool
    reason: str  # a clause that can follow "because"
    leak: bool = False  # whether the pair is allowed although its tokens are of different samples


def explain(layout: Layout, mask: Mask, q: int, k: int) -> PairExplanation:
    """Explain what the mask does with query `q` and key `k`."""
    q_sample, k_sample = layout.segments.sample[layout.tokens([q, k]).segment]
    block = mask.blocks.within(q, q + 1, k, k + 1)
    if mask.rule and q_sample == k_sample != NO_SAMPLE:
        return PairExplanation(bool(block.areas.sum()), deciding_clauses(mask.rule, layout, q, k))
    if block.areas.sum():
        leak = q_sample != k_sample and NO_SAMPLE not in (q_sample, k_sample)
        return PairExplanation(True, _ALLOWED[Reason(block.reason[0])], bool(leak))
    if block.windowed.any():
        axes = block.window_grid(0).excluding(q - block.q_origin[0], k - block.k_origin[0])
        return PairExplanation(False, "; ".join(_outside_window(*axis) for axis in axes))
    if NO_SAMPLE in (q_sample, k_sample):
        return PairExplanation(False, f"the {'key' if k_sample == NO_SAMPLE else 'query'} is padding")
    if q_sample != k_sample:
        return PairExplanation(False, "they belong to different samples")
    return PairExplanation(False, _refused_within_sample(layout, mask, q, k))


def _outside_window(axis: Window, query: int, key: int) -> str:
    """Explain one axis of a window. `query` and `key` are coordinates on that axis."""
    keys = axis.keys(query)
    seen = f"{keys[0]} to {keys[-1]}"
    if keys.step > 1:
        seen += f" in steps of {keys.step}"
    return f"the key is outside the window on {axis.name}: the query, at {query}, sees {seen}, and the key is at {key}"


def _refused_within_sample(layout: Layout, mask: Mask, q: int, k: int) -> str:
    """A blocked pair has no block that gives a reason, so infer one from the blocks that the query does have."""
    table = layout.segments
    q_segment, k_segment = layout.tokens([q, k]).segment
    q_split, k_split = table.split[q_segment], table.split[k_segment]
    row = mask.blocks.within(q, q + 1, 0, mask.length)
    if np.any(row.reason == Reason.RULE):
        return "the rule blocks it"
    if np.any(row.reason == Reason.GIVEN):
        return "the key comes later" if k > q else "the batch's own mask blocks it"
    if k < q and layout.splits.mode[k_split] != Mode.NOISE:
        if np.any(row.reason == Reason.CHUNK):
            return "the key lies in an earlier chunk"
        if np.any(row.reason == Reason.SLIDING):
            return f"the key lies {q - k:,} tokens back, outside the sliding window"
    if q_split != k_split:
        if layout.splits.mode[k_split] == Mode.NOISE:
            return "the key lies in a noise split, which only its own tokens see"
        return "the key lies in a later split" if k > q else "the query's split is not paired with the key's"
    if layout.splits.mode[q_split] == Mode.CAUSAL:
        return "the split is causal, and the key comes later"
    if np.any(np.isin(row.reason, _BY_VIEW)):
        return _refused_by_view(layout, q_segment, k_segment, Reason.WEIGHTED_CONTROL in row.reason)
    if np.any(row.reason == Reason.FRAME) and k > q:
        if table.modality[k_segment] in (Modality.SOUND, Modality.TEXT):
            return "supertokens do not see what follows the last frame"
        return "the key's supertoken is a later frame"
    if np.any(np.isin(row.reason, (Reason.WINDOW, Reason.FRAME))):
        return "this layer is sparse, and the key lies outside the query's grid"
    return "this layer is sparse, and the query lies in no grid"


def _refused_by_view(layout: Layout, q_segment: int, k_segment: int, weighted: bool) -> str:
    """Explain a blocked pair of a multi-view sample."""
    table = layout.segments

    def is_control(segment: int) -> bool:
        """Every item of a sample before the last of its modality is a control."""
        alike = (table.sample == table.sample[segment]) & (table.modality == table.modality[segment])
        return bool(table.item[segment] < table.item[alike].max())

    q_control, k_control = is_control(q_segment), is_control(k_segment)
    if weighted:
        return "each control attends in a pass of its own" if q_control else "that control's weight is 0"
    if k_control:
        return "the key is a control of another view"
    if q_control:
        return "a control sees only the text and the controls of its own view"
    if table.loss[k_segment] == Loss.MSE and table.loss[q_segment] != Loss.MSE:
        return "a clean token never sees a noisy one"
    return "the key is on another view, outside the attention scope"
