"""Higgs-Audio's streams of codes."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case
from seqviz.checks.rule import Hit, rule
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Bools, Ints, expand_runs
from seqviz.systems.audio.dump import audio_codes, clip_starts


def _broken(codes: Ints, starts: Ints, bos: int, eos: int, delayed: bool) -> Bools:
    """The steps at which any codebook has a marker out of place, or lacks one."""
    widths = np.diff(starts, append=codes.shape[1])
    clip, step = expand_runs(widths)
    delay = np.arange(len(codes))[:, None] * delayed
    opening, closing = step <= delay, step >= widths[clip] - 1 - (delay[-1] - delay)
    if bos == eos:
        return ((codes == bos) != (opening | closing)).any(axis=0)
    return (((codes == bos) != opening) | ((codes == eos) != closing)).any(axis=0)


@rule("audio-eos-inside-frames", topic="layout", about=("audio_out_ids", "audio_in_ids"))
def audio_eos_inside_frames(case: Case) -> Iterator[Hit]:
    case.only_with("codes with markers", not case.model_config.disable_audio_codes_transform)
    before = case.view.length
    for role, codes in audio_codes(case.inputs).items():
        bos, eos = case.need("audio_stream_bos_id", "audio_stream_eos_id")
        starts = clip_starts(case.inputs, role, codes)
        if len(codes) > 1 and not _broken(codes, starts, bos, eos, False).any():
            case.need("use_delay_pattern")
        delayed = case.model_config.use_delay_pattern is not False
        yield Hit(
            before + np.flatnonzero(_broken(codes, starts, bos, eos, delayed)),
            lambda at: (
                f"The markers of {role} are out of place at step {at.token:,} ({pluralize(at.count, 'step')} in all). "  # noqa: B023
                "Frames then mix markers with real codes, which decode as noise, and the model learns a broken ending."
            ),
            "In each clip, give codebook k exactly k+1 start markers, its codes, then K−k end markers."
            if delayed
            else "In each clip, give every codebook one start marker, its codes, then one end marker.",
        )
        before += codes.shape[1]


@rule("audio-clips-misassigned", topic="layout", about=("audio_out_ids_start",))
def audio_clips_misassigned(case: Case) -> Iterator[Hit]:
    view, ids = case.view, case.ids
    starts, rows = case.inputs["audio_out_ids_start"].whole.ravel(), case.inputs.flat("audio_out_ids_start_group_loc")
    fix = "Give each audio-out placeholder one clip, and list each clip's row in audio_out_ids_start_group_loc."
    effect = "Audio is then trained against another sample's text."
    if rows is not None and len(rows) != len(starts):
        yield Hit(None, f"There are {pluralize(len(starts), 'clip')}, but {len(rows):,} are given a row. {effect}", fix)
        return
    (placeholder,) = case.need("audio_out_token_id")
    tokens = np.flatnonzero((ids == placeholder) & ~view.padding)
    if len(tokens) != len(starts):
        message = f"There are {pluralize(len(starts), 'clip')} for {pluralize(len(tokens), 'placeholder')}. {effect}"
        yield Hit(tokens[-1:] if len(tokens) else None, message, fix)
    elif rows is not None:
        yield Hit(
            tokens[view.row_of(tokens) != rows], lambda at: f"The clip of {at} is given another row. {effect}", fix
        )


@rule("rewards-misaligned", topic="layout", about=("reward", "group_id"))
def rewards_misaligned(case: Case) -> Iterator[Hit]:
    rows = len(case.view.row_edges) - 1
    case.only_with("rows of text", rows)
    for role in ("reward", "group_id"):
        if role in case.roles and (count := case.inputs[role].values.size) not in (0, rows):
            yield Hit(
                None,
                f"{role} has {pluralize(count, 'value')} for {pluralize(rows, 'row')}, so rows get one another's.",
                f"Give every sample a {role}, or none.",
            )
