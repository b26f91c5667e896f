"""`cu_seqlens`, `seq_idx` and the declared longest length."""

# A message is made before its rule resumes, so it may read loop variables.
# ruff: noqa: B023

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, rule
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Ints, find_run, indexes_to_flags, runs_to_flags
from seqviz.formats.dumps.boundaries import CuSeqlens, read_offsets

_ROLES = ("cu_seqlens", "cu_seqlens_k")


def _every(case: Case) -> Iterator[CuSeqlens]:
    """The queries' offsets, and the keys' unless they are the same, or longer by a cache."""
    view = case.view
    if given := case.offsets:
        yield given
        if "cu_seqlens_k" in case.roles:
            keys = read_offsets(case.inputs["cu_seqlens_k"], view.row_edges, case.masked)
            if not np.array_equal(keys.given, given.given) and keys.given.max(initial=0) <= given.given.max(initial=0):
                yield keys


@rule("cu-seqlens-unsorted", topic="layout", spoils=("samples",), about=("cu_seqlens",))
def unsorted(case: Case) -> Iterator[Hit]:
    for each in _every(case):
        if len(falls := each.falls):
            yield Hit(
                each.token_at(falls),
                f"{each.key} falls from {each.given[falls[0] - 1]:,} to {each.given[falls[0]]:,}. The kernel takes "
                "that for a negative length, and reads the wrong tokens or crashes.",
                "Give 0, then the running sum of the lengths. Fill the list out by repeating its last value.",
            )


@rule("cu-seqlens-out-of-range", topic="layout", spoils=("samples",), about=("cu_seqlens",))
def out_of_range(case: Case) -> Iterator[Hit]:
    for each in _every(case):
        if len(strays := each.strays):
            value, size = each.given[strays[0]], np.diff(each.spans)[each.owner[strays[0]]]
            yield Hit(
                each.token_at(strays),
                f"{each.key} reaches {value:,}, past the {size:,} tokens that it describes. The kernel reads and "
                "writes outside the tensor."
                if value > size
                else f"{each.key} starts at {value:,}, not 0, so the first tokens lie in no segment.",
                f"Make the offsets run from 0 to {size:,}. Build them after any truncation.",
            )


@rule("cu-seqlens-short-of-total", topic="layout", about=("cu_seqlens",))
def short_of_total(case: Case) -> Iterator[Hit]:
    for each in _every(case):
        yield Hit(
            each.unreached,
            lambda at: (
                f"{each.key} stops before the row does, leaving {at} in no segment. The kernel never writes their "
                "outputs, so they hold stale memory, and NaN can reach the gradients."
            ),
            "End the offsets at the full length, with any padding as one last segment.",
        )


@rule("cu-seqlens-not-int32", topic="layout", about=("cu_seqlens", "cu_seqlens_k", "cu_seqlens_q"))
def not_int32(case: Case) -> Iterator[Hit]:
    fields = [case.inputs[role] for role in (*_ROLES, "cu_seqlens_q") if role in case.roles]
    if wrong := [field for field in fields if field.dtype not in ("", "int32")]:
        yield Hit(
            None,
            f"{wrong[0].key} is {wrong[0].dtype}. Variable-length kernels take int32 only: they refuse it, "
            "or misread it.",
            "Cast the offsets with `.to(torch.int32)`, after `cumsum`, which widens them.",
        )
    elif unknown := [f"dtypes.{field.key}" for field in fields if not field.dtype]:
        raise LackingError(*unknown)


@rule("cu-seqlens-disagree", topic="layout", trusts=("samples",), about=("cu_seqlens",))
def disagree(case: Case) -> Iterator[Hit]:
    view, given = case.view, case.offsets
    if given is None or not given.sound:
        return
    others = [(each.key, each.boundaries) for each in list(_every(case))[1:] if each.sound]
    if "seq_idx" in case.boundaries_by_role:
        others.append((case.inputs["seq_idx"].key, case.boundaries_by_role["seq_idx"]))
    settled = ~given.unreached & ~view.padding & ~view.trailing_padding
    settled[view.row_edges[:-1]] = False
    for key, boundaries in others:
        yield Hit(
            (boundaries.flags != given.boundaries.flags) & settled,
            lambda at: (
                f"{given.key} and {key} disagree on whether a sample starts at {at}. Layers that read one "
                "separate samples elsewhere than layers that read the other, so state crosses a boundary."
            ),
            "Derive both from one list of lengths.",
        )


def _segments(case: Case) -> tuple[Ints, Ints]:
    if case.offsets and case.offsets.sound:
        return case.offsets.segments
    return case.view.boundaries.starts, case.view.boundaries.lengths


@rule("max-seqlen-too-small", topic="layout", trusts=("samples",), about=("max_seqlen", "max_seqlen_k"))
def max_seqlen_too_small(case: Case) -> Iterator[Hit]:
    view = case.view
    start, length = _segments(case)
    if case.offsets is None and case.key_mask:
        length = np.add.reduceat(~case.masked, start, dtype=np.int64)
    for role in ("max_seqlen", "max_seqlen_k"):
        if (declared := case.inputs.flat(role)) is None or not len(declared):
            continue
        by_row = len(declared) == len(view.row_edges) - 1
        most = np.maximum(declared[view.row_of(start)] if by_row else np.full(len(start), declared.max()), 0)
        if (over := length > most).any():
            start, length, most, key = start[over], length[over], most[over], case.inputs[role].key
            yield Hit(
                runs_to_flags(start + most, start + length, view.length),
                lambda at: (
                    f"{key} is {most[(n := find_run(start, at.index))]:,}, but a segment has {length[n]:,} tokens. "
                    f"The kernel sizes its grid by that maximum, so it may skip {at} and leave garbage there."
                ),
                "Take the maximum over all segments, padding included: `int(cu_seqlens.diff().max())`.",
            )
            return


@rule("padding-as-many-documents", "warning", topic="layout", about=("cu_seqlens", "seq_idx", "position_ids"))
def padding_as_many_documents(case: Case) -> Iterator[Hit]:
    view = case.view
    sources: list[str] = [role for role in ("cu_seqlens", "seq_idx") if role in case.boundaries_by_role]
    has_mask = case.key_mask or case.full_masks
    if not sources and not has_mask and "position_ids" in case.boundaries_by_role:
        sources = ["position_ids"]
    if sources and not case.masked.any():
        case.need("pad_token_id")
    told = np.zeros(view.length, dtype=bool)
    same_row = ~indexes_to_flags(view.row_edges[:-1], view.length)[1:]
    for role in sources:
        boundaries, key = case.boundaries_by_role[role], case.inputs[role].key
        alone = view.padding & boundaries.flags & np.append(boundaries.flags[1:], True)
        pairs = alone[1:] & alone[:-1] & same_row
        tokens = (np.append(pairs, False) | np.append(False, pairs)) & ~told
        told |= tokens
        yield Hit(
            tokens,
            lambda at: (
                f"By {key}, each of {pluralize(at.count, 'pad')} from token {at.token:,} on is a sample of its own. "
                "The kernel does the work of a full-length segment for each, and the offsets change shape every step."
            ),
            "Make a row's padding one segment: count its positions 0, 1, 2, and so on.",
        )


@rule("context-parallel-indivisible", topic="layout", trusts=("samples",))
def context_parallel_indivisible(case: Case) -> Iterator[Hit]:
    is_like_megatron = (
        case.model_config.cp_size and case.model_config.label_convention == "pre-shifted" and case.offsets
    )
    case.only_with("Megatron's context parallelism", case.traits.thd or is_like_megatron)
    view, (ranks,) = case.view, case.need("cp_size")
    start, length = _segments(case) if case.offsets else (view.row_edges[:-1], np.diff(view.row_edges))
    uneven = (length % (2 * ranks) > 0) & (ranks > 1)
    yield Hit(
        runs_to_flags(start[uneven], (start + length)[uneven], view.length),
        lambda at: (
            f"The segment at token {at.token:,} has {pluralize(int(length[find_run(start, at.index)]), 'token')}, no "
            f"multiple of {2 * ranks}. Context parallelism cuts each segment into 2·cp_size equal parts, so ranks "
            "get the wrong tokens or the step fails."
        ),
        f"Pad every segment to a multiple of {2 * ranks}.",
    )
