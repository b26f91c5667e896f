"""Sample offsets.

`cu_seqlens`, `seq_idx` and the declared longest length.
"""

# A message is made before its rule resumes, so it may read loop variables.
# ruff: noqa: B023

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, explanation, invariant, rule
from seqviz.core.layout.naming import pluralize
from seqviz.core.run_lengths import Bools, Ints, find_run, indexes_to_flags, runs_to_flags
from seqviz.formats.dumps.boundaries import CuSeqlens, read_offsets

_ROLES = ("cu_seqlens", "cu_seqlens_k")


def _all_offsets(case: Case) -> Iterator[CuSeqlens]:
    """The queries' offsets, and the keys' unless they are the same, or longer by a cache."""
    view = case.view
    if given := case.offsets:
        yield given
        if "cu_seqlens_k" in case.roles:
            keys = read_offsets(case.inputs["cu_seqlens_k"], view.row_edges, case.masked)
            # Training has no cache.
            has_cache = view.targets is None and keys.given.max(initial=0) > given.given.max(initial=0)
            if not np.array_equal(keys.given, given.given) and not has_cache:
                yield keys


@rule("cu-seqlens-unsorted", topic="layout", spoils=("samples",), about=("cu_seqlens",))
def unsorted(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` decreases, which the kernel takes for a negative length."""
    for offsets in _all_offsets(case):
        if len(falls := offsets.falls):
            yield Hit(
                offsets.token_at(falls),
                f"{offsets.key} decreases from {offsets.given[falls[0] - 1]:,} to {offsets.given[falls[0]]:,}. "
                "The kernel takes that for a negative length, and reads the wrong tokens or crashes.",
                "Give 0, then the running sum of the lengths. Fill the list out by repeating its last value.",
            )


@rule("cu-seqlens-out-of-range", topic="layout", spoils=("samples",), about=("cu_seqlens",))
def out_of_range(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` does not start at 0, or reaches past the tokens."""
    for offsets in _all_offsets(case):
        if len(strays := offsets.strays):
            value, size = offsets.given[strays[0]], np.diff(offsets.spans)[offsets.owner[strays[0]]]
            yield Hit(
                offsets.token_at(strays),
                f"{offsets.key} reaches {value:,}, past the {size:,} tokens that it describes. The kernel reads and "
                "writes outside the tensor."
                if value > size
                else f"{offsets.key} starts at {value:,}, not 0, so the first tokens lie in no segment.",
                f"Make the offsets run from 0 to {size:,}. Build them after any truncation.",
            )


@rule("cu-seqlens-short-of-total", topic="layout", explains="mask-differs", about=("cu_seqlens",))
def short_of_total(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` stops before the row does, so the kernel never writes the last tokens' outputs."""
    for offsets in _all_offsets(case):
        yield Hit(
            offsets.unreached,
            lambda at: (
                f"{offsets.key} stops before the row does, leaving {at} in no segment. The kernel never writes their "
                "outputs, so they hold stale memory, and NaN can reach the gradients."
            ),
            "End the offsets at the full length, with any padding as one last segment.",
        )


@rule("cu-seqlens-not-int32", topic="layout", about=("cu_seqlens", "cu_seqlens_k", "cu_seqlens_q"))
def not_int32(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` is not int32, the only dtype that variable-length kernels take.

    Needs: In a JSON dump, `dtypes`
    """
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


def _disagreements(case: Case) -> Iterator[tuple[str, str, Bools]]:
    """Compare the first tensor that states boundaries with each of the others. Yields both keys, and the tokens."""
    view, given = case.view, case.offsets
    claims = [(offsets.key, offsets.boundaries) for offsets in _all_offsets(case) if offsets.sound]
    for role in ("seq_idx", "attention_mask"):
        if role in case.boundaries_by_role:
            claims.append((case.inputs[role].key if role in case.roles else role, case.boundaries_by_role[role]))
    if len(claims) < 2:
        return
    # Tensors may differ in how they group padding, and in whether a row's first token counts as a start.
    is_compared = ~view.padding & ~view.trailing_padding & ~np.roll(view.padding, 1)
    if given:
        is_compared &= ~given.unreached
    is_compared[view.row_edges[:-1]] = False
    first_key, first = claims[0]
    for key, boundaries in claims[1:]:
        yield first_key, key, (boundaries.flags != first.flags) & is_compared


def _disagreement(first_key: str, key: str, tokens: Bools) -> Hit:
    return Hit(
        tokens,
        lambda at: (
            f"{first_key} and {key} disagree on whether a sample starts at {at}. Layers that read one "
            "separate samples elsewhere than layers that read the other, so state crosses a boundary."
        ),
        "Derive both from one list of lengths.",
    )


@invariant("boundaries-disagree", topic="layout", trusts=("samples",), about=("cu_seqlens", "seq_idx"))
def boundaries_disagree(case: Case) -> Iterator[Hit]:
    """The offsets of queries and keys, `seq_idx` and a numbered `attention_mask` all start samples at the same tokens.

    Positions and the mask are compared with those samples by their own invariants.
    """
    for first_key, key, tokens in _disagreements(case):
        yield _disagreement(first_key, key, tokens)


@explanation(
    "cu-seqlens-disagree", of="boundaries-disagree", topic="layout", trusts=("samples",), about=("cu_seqlens",)
)
def disagree(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` starts samples elsewhere than another tensor does."""
    for first_key, key, tokens in _disagreements(case):
        yield _disagreement(first_key, key, tokens)


def _segments(case: Case) -> tuple[Ints, Ints]:
    """Return the starts and lengths of the segments that the kernel is given."""
    if case.offsets and case.offsets.sound:
        return case.offsets.segments
    return case.view.boundaries.starts, case.view.boundaries.lengths


@rule("max-seqlen-too-small", topic="layout", trusts=("samples",), about=("max_seqlen", "max_seqlen_k"))
def max_seqlen_too_small(case: Case) -> Iterator[Hit]:
    """`max_seqlen` is below the longest segment, so the kernel may skip that segment's last tokens."""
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
    """Each padding token is a sample of its own, which wastes the kernel's work.

    Needs: `pad_token_id`
    """
    view = case.view
    sources: list[str] = [role for role in ("cu_seqlens", "seq_idx") if role in case.boundaries_by_role]
    has_mask = case.key_mask or case.full_masks
    if not sources and not has_mask and "position_ids" in case.boundaries_by_role:
        sources = ["position_ids"]
    if sources and not case.masked.any():
        case.need("pad_token_id")
    reported = np.zeros(view.length, dtype=bool)
    same_row = ~indexes_to_flags(view.row_edges[:-1], view.length)[1:]
    for role in sources:
        boundaries, key = case.boundaries_by_role[role], case.inputs[role].key
        alone = view.padding & boundaries.flags & np.append(boundaries.flags[1:], True)
        pairs = alone[1:] & alone[:-1] & same_row
        tokens = (np.append(pairs, False) | np.append(False, pairs)) & ~reported
        reported |= tokens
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
    """A segment's length is no multiple of 2·`cp_size`, so context parallelism cannot cut it evenly.

    Needs: `cp_size`
    """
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
