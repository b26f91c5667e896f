"""The rules that check a Higgs-Audio dump: the markers in its codes, the rows of its clips, and its rewards."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, invariant
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Bools, Ints, expand_runs
from seqviz.systems.audio.dump import clip_starts, code_streams


def _misplaced_markers(codes: Ints, starts: Ints, bos_id: int, eos_id: int, *, delayed: bool) -> Bools:
    """Return, for every step, whether any codebook has a marker where it should not, or lacks one where it should."""
    clip_widths = np.diff(starts, append=codes.shape[1])
    clip, step_in_clip = expand_runs(clip_widths)  # [steps]
    steps_to_clip_end = clip_widths[clip] - 1 - step_in_clip
    delay = np.arange(len(codes))[:, None]  # [codebooks, 1]
    if not delayed:
        delay = np.zeros_like(delay)
    should_be_bos = step_in_clip <= delay  # [codebooks, steps]
    should_be_eos = steps_to_clip_end <= delay[-1] - delay
    if bos_id == eos_id:
        is_wrong = (codes == bos_id) != (should_be_bos | should_be_eos)
    else:
        is_wrong = ((codes == bos_id) != should_be_bos) | ((codes == eos_id) != should_be_eos)
    return is_wrong.any(axis=0)


@invariant("audio-eos-inside-frames", topic="layout", about=("audio_out_ids", "audio_in_ids"))
def audio_eos_inside_frames(case: Case) -> Iterator[Hit]:
    """Every clip's codes lie between BOS and EOS markers, in the places that the delay pattern gives them."""
    case.only_with("codes with markers", not case.model_config.disable_audio_codes_transform)
    # The streams are laid out as further rows, after the text.
    first_token = case.view.length
    for role, codes in code_streams(case.inputs).items():
        bos_id, eos_id = case.need("audio_stream_bos_id", "audio_stream_eos_id")
        starts = clip_starts(case.inputs, role, codes)
        # A stream without the delay pattern may be right or wrong. Only the model config can tell.
        if len(codes) > 1 and not _misplaced_markers(codes, starts, bos_id, eos_id, delayed=False).any():
            case.need("use_delay_pattern")
        delayed = case.model_config.use_delay_pattern is not False
        if delayed:
            fix = "In each clip, give codebook k exactly k+1 start markers, its codes, then K−k end markers."
        else:
            fix = "In each clip, give every codebook one start marker, its codes, then one end marker."
        yield Hit(
            first_token + np.flatnonzero(_misplaced_markers(codes, starts, bos_id, eos_id, delayed=delayed)),
            lambda at: (
                f"The markers of {role} are out of place at step {at.token:,} ({pluralize(at.count, 'step')} in all). "  # noqa: B023
                "Frames then mix markers with real codes, which decode as noise, and the model learns a broken ending."
            ),
            fix,
        )
        first_token += codes.shape[1]


@invariant("audio-clips-misassigned", topic="layout", about=("audio_out_ids_start",))
def audio_clips_misassigned(case: Case) -> Iterator[Hit]:
    """Every audio-out placeholder has one clip, and that clip is assigned to the placeholder's row."""
    view, ids = case.view, case.ids
    clip_count = case.inputs["audio_out_ids_start"].whole.size
    clip_rows = case.inputs.flat("audio_out_ids_start_group_loc")
    clips = pluralize(clip_count, "clip")
    fix = "Give each audio-out placeholder one clip, and list each clip's row in audio_out_ids_start_group_loc."
    effect = "Audio is then trained against another sample's text."
    if clip_rows is not None and len(clip_rows) != clip_count:
        yield Hit(None, f"There are {clips}, but {len(clip_rows):,} are given a row. {effect}", fix)
        return
    (placeholder_id,) = case.need("audio_out_token_id")
    placeholders = np.flatnonzero((ids == placeholder_id) & ~view.padding)
    if len(placeholders) != clip_count:
        message = f"There are {clips} for {pluralize(len(placeholders), 'placeholder')}. {effect}"
        yield Hit(placeholders[-1:] if len(placeholders) else None, message, fix)
    elif clip_rows is not None:
        misassigned = placeholders[view.row_of(placeholders) != clip_rows]
        yield Hit(misassigned, lambda at: f"The clip of {at} is given another row. {effect}", fix)


@invariant("rewards-misaligned", topic="layout", about=("reward", "group_id"))
def rewards_misaligned(case: Case) -> Iterator[Hit]:
    """`reward` and `group_id` are each empty, or have one value for every row."""
    rows = len(case.view.row_edges) - 1
    case.only_with("rows of text", rows)
    for role in ("reward", "group_id"):
        if role not in case.roles:
            continue
        count = case.inputs[role].values.size
        if count not in (0, rows):
            yield Hit(
                None,
                f"{role} has {pluralize(count, 'value')} for {pluralize(rows, 'row')}, so rows get one another's.",
                f"Give every sample a {role}, or none.",
            )
