"""The rule that recomputes a batch's mRoPE positions from its tokens and grids, and compares them with the given."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.checks.rules.vision import require_placeholders
from seqviz.core.layout.view import Media, TokenView
from seqviz.core.run_lengths import Bools, Ints, find_run, run_starts
from seqviz.formats.dumps.fields import Array

_MODEL_TYPES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5")


@invariant(
    "mrope-positions-wrong",
    topic="positions",
    explains="position-wrong",
    trusts=("positions",),
    unless=("positions-do-not-advance",),
)
def mrope_positions_wrong(case: Case) -> Iterator[Hit]:
    """The three rows of positions differ from those that Qwen-VL's `get_rope_index` gives.

    A sample may start at any position. Where a video's time follows seconds, as in Qwen2.5-VL, the times of its steps
    are taken as given, since `video-time-truncated` checks them.
    """
    view, given, model = case.view, case.positions.values, case.model_config.model_type
    case.only_with("Qwen-VL's three position rows", len(given) == 3 and not view.splits)
    case.only_with("a Qwen-VL model", not model or model.startswith(_MODEL_TYPES))
    case.only_with("a known position scheme", case.model_config.position_scheme != "custom")
    require_placeholders(case)
    media = [medium for medium in case.claimed_media if len(medium.indexes)]
    case.only_with("a dump's images or videos", media)
    for medium in media:
        if not medium.fits:
            raise LackingError(f"a {medium.kind.label}_grid_thw that fits the placeholders")
    counts_steps = bool(model) and not model.startswith("qwen2_5_vl")
    expected = _expected_positions(view, media, given, counts_steps)
    wrong = (given != expected).any(axis=0) & ~view.padding
    if case.model_config.pad_token_id is None:
        # With no pad id, likely padding is not flagged as such. Qwen-VL gives it the position 0 or 1.
        wrong &= ~(view.trailing_padding & (given <= 1).all(axis=0))
    yield Hit(
        wrong,
        partial(_message, given, expected, wrong, view.is_text),
        "Order the rows as time, height, width. Start each image's rows at its first position, and what follows at "
        "one past its largest on any row. The model's `get_rope_index` does both.",
    )


def _expected_positions(view: TokenView, media: list[Media], given: Array, counts_steps: bool) -> Array:
    """Compute the positions that Qwen-VL would give, as [3, N].

    A block is an unbroken run of patches from one image or video. A token's position is its offset inside its block
    (0 for text), plus the positions that everything before it in the sample has used up.
    """
    offset_in_block = np.zeros((3, view.length), dtype=np.int64)
    # How far each token moves the counter on. Text moves it by 1, and a block all at once, at its last patch.
    advance = (~view.padding).astype(np.int64)
    for medium in media:
        assert medium.shapes is not None
        patches = medium.indexes
        item, index_in_item = medium.places
        line, column = np.divmod(index_in_item, medium.shapes[item, 2])
        step, row = np.divmod(line, medium.shapes[item, 1])
        time: Ints = step
        if not counts_steps:
            first_of_step = _first_of_run(run_starts(item, step), len(patches))
            time = given[0, patches[first_of_step]].astype(int)
        # Qwen3-VL puts a timestamp before each step of a video, so there each step is a block.
        block_starts = run_starts(item, patches - np.arange(len(patches)))
        offset_in_block[:, patches] = time - time[_first_of_run(block_starts, len(patches))], row, column

        last_patches = patches[np.append(block_starts[1:], len(patches)) - 1]
        largest_offsets = np.maximum.reduceat(offset_in_block[:, patches].max(axis=0), block_starts)
        advance[patches] = 0
        advance[last_patches] = largest_offsets + 1
    counter = np.cumsum(advance) - advance
    sample_start = view.starts[np.maximum(find_run(view.starts, np.arange(view.length)), 0)]
    return offset_in_block + (counter - counter[sample_start] + given[0, sample_start])


def _first_of_run(starts: Ints, length: int) -> Ints:
    """Give each element the start of its run: starts `[0, 3]` and length 5 give `[0, 0, 0, 3, 3]`."""
    return np.repeat(starts, np.diff(starts, append=length))


def _message(given: Array, expected: Array, wrong: Bools, is_text: Bools, at: Spot) -> str:
    """Describe the first wrong token, and guess the cause from the pattern of the differences."""
    token = at.index
    is_shifted = len(set(given[:, token] - expected[:, token])) == 1  # by the same amount on all rows
    if not is_text[token] and (given[[0, 2, 1]] == expected)[:, wrong & ~is_text].all():
        cause = "The height and width rows are swapped, so the model sees each picture transposed."
    elif is_text[token] and not is_text[token - 1]:
        cause = "The offset after an image or video is wrong, so all later tokens lie at another distance from it."
    elif is_text[token] or is_shifted:
        cause = "The count slips there, so later tokens lie at other distances than at inference."
    else:
        cause = "The patches are not laid out as their grid says, so the model sees a scrambled picture."
    given_text, expected_text = _format(given[:, token]), _format(expected[:, token])
    return f"At {at}, the position is {given_text}, where Qwen-VL gives {expected_text}. {cause}"


def _format(position: Array) -> str:
    return "(" + ", ".join(f"{value:.10g}" for value in position.tolist()) + ")"
