"""A dump's three rows of positions, held to those that its own tokens and grids should have."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, rule
from seqviz.checks.rules.vision import COUNT, require_placeholders
from seqviz.core.layout.view import Media, TokenView
from seqviz.core.run_lengths import Bools, Ints, find_run, run_starts
from seqviz.formats.dumps.fields import Array

_MODELS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5")
_CAUSES = (COUNT, "mrope-flat-positions", "low-precision-positions", "video-time-truncated", "positions-do-not-advance")


@rule("mrope-positions-wrong", topic="positions", unless=_CAUSES)
def mrope_positions_wrong(case: Case) -> Iterator[Hit]:
    """A document may start anywhere. Times that follow seconds are left to `video-time-truncated`."""
    view, given, model = case.view, case.positions.values, case.model_config.model_type
    case.only_with("Qwen-VL's three position rows", len(given) == 3 and not view.splits)
    case.only_with("a Qwen-VL model", not model or model.startswith(_MODELS))
    require_placeholders(case)
    media = [each for each in case.claimed_media if len(each.indexes)]
    case.only_with("a dump's images or videos", media)
    for medium in media:
        if not medium.fits:
            raise LackingError(f"a {medium.kind.label}_grid_thw that fits the placeholders")
    counts_steps = bool(model) and not model.startswith("qwen2_5_vl")
    wanted = _wanted(view, media, given, counts_steps)
    wrong = (given != wanted).any(axis=0) & ~view.padding
    if case.model_config.pad_token_id is None:
        wrong &= ~(view.trailing_padding & (given <= 1).all(axis=0))
    yield Hit(
        wrong,
        partial(_message, given, wanted, wrong, view.is_text),
        "Order the rows as time, height, width. Start each image's rows at its first position, and what follows at "
        "one past its largest on any row. The model's `get_rope_index` does both.",
    )


def _wanted(view: TokenView, media: list[Media], given: Array, counts_steps: bool) -> Array:
    """Each token's place in its run of patches, plus the room that all before that run have taken."""
    inside = np.zeros((3, view.length), dtype=np.int64)
    room = (~view.padding).astype(np.int64)
    for medium in media:
        assert medium.shapes is not None
        tokens, (item, place) = medium.indexes, medium.places
        line, column = np.divmod(place, medium.shapes[item, 2])
        step, row = np.divmod(line, medium.shapes[item, 1])
        # Qwen3-VL puts a timestamp before each step, which makes each a run of its own.
        runs = run_starts(item, tokens - np.arange(len(tokens)))
        time: Ints = (
            step if counts_steps else given[0, tokens[_firsts(run_starts(item, step), len(tokens))]].astype(int)
        )
        inside[:, tokens] = time - time[_firsts(runs, len(tokens))], row, column
        room[tokens] = 0
        room[tokens[np.append(runs[1:], len(tokens)) - 1]] = (
            np.maximum.reduceat(inside[:, tokens].max(axis=0), runs) + 1
        )
    before = np.cumsum(room) - room
    start = view.starts[np.maximum(find_run(view.starts, np.arange(view.length)), 0)]
    return inside + (before - before[start] + given[0, start])


def _firsts(starts: Ints, length: int) -> Ints:
    return np.repeat(starts, np.diff(starts, append=length))


def _message(given: Array, wanted: Array, wrong: Bools, is_text: Bools, at: Spot) -> str:
    n = at.index
    has, wants = (", ".join(f"{value:.10g}" for value in each[:, n].tolist()) for each in (given, wanted))
    cause = "The patches are not laid out as their grid says, so the model sees a scrambled picture."
    if not is_text[n] and (given[[0, 2, 1]] == wanted)[:, wrong & ~is_text].all():
        cause = "The height and width rows are swapped, so the model sees each picture transposed."
    elif is_text[n] and not is_text[n - 1]:
        cause = "The offset after an image or video is wrong, so all later tokens lie at another distance from it."
    elif is_text[n] or len(set(given[:, n] - wanted[:, n])) == 1:
        cause = "The count slips there, so later tokens lie at other distances than at inference."
    return f"At {at}, the position is ({has}), where Qwen-VL gives ({wants}). {cause}"
