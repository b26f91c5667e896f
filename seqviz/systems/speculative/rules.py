"""Rules that check the inputs and outputs of FastDeploy's padding-removal operator against the requests' lengths."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.core.run_lengths import Ints, expand_runs, find_run, ints, offsets, runs_to_flags
from seqviz.systems.speculative.dump import decoding_requests, row_widths
from seqviz.systems.speculative.offsets import FlatOffsets


def _max_seq_len(case: Case, requests: int) -> int | None:
    """Return the width of the padded grid: the dump's `max_seq_len`, or else the width of its `input_ids`."""
    if (given := case.inputs.number("max_seq_len")) is not None:
        return given
    widths = row_widths(case.inputs, "input_ids", requests)
    return None if widths is None else int(widths.max())


@invariant("offsets-disagree-with-lengths", topic="layout", unless=("request-too-long",), about=("seq_lens",))
def offsets_disagree_with_lengths(case: Case) -> Iterator[Hit]:
    """An offset in the dump differs from the one that `seq_lens` gives. Only the first such tensor is reported."""
    lens = case.inputs["seq_lens"].whole.ravel()
    max_seq_len = _max_seq_len(case, len(lens))
    if max_seq_len is None:
        raise LackingError("max_seq_len")
    correct, edges = FlatOffsets.derived(lens, max_seq_len), offsets(lens)
    request, _ = expand_runs(lens)
    tokens = np.arange(correct.token_num)
    # For each tensor: its correct values, and the first token that an error in each value would misplace.
    derived: dict[str, tuple[Ints, Ints]] = {
        "cum_offsets": (correct.cum_offsets, edges[1:]),
        "token_num": (ints([correct.token_num]), edges[-1:]),
        "cum_offsets_out": (correct.cum_offsets_out, edges[:-1]),
        "cu_seqlens_q": (edges, edges),
        "cu_seqlens_k": (edges, edges),
        "padding_offset": (correct.cum_offsets_out[request], tokens),
        "batch_id_per_token": (request, tokens),
    }
    for role, (expected, affected_tokens) in derived.items():
        given = case.inputs.flat(role)
        if given is None or np.array_equal(given, expected):
            continue
        key = case.inputs[role].key
        if len(given) == len(expected):
            indexes = np.flatnonzero(given != expected)
            index = int(indexes[0])
            name = key if role == "token_num" else f"{key}[{index}]"
            difference = f"{name} is {given[index]:,}, but the lengths give {expected[index]:,}"
        else:
            indexes = ints([len(expected) - 1])
            difference = f"{key} has {len(given):,} entries, but the lengths give {len(expected):,}"

        first_tokens = np.minimum(affected_tokens[indexes], correct.token_num - 1)
        if role == "token_num" and len(given):
            # A stream that is too short drops the tokens after it.
            first_tokens = np.minimum(first_tokens, max(0, given[0]))
        request_stops = edges[find_run(edges[:-1], first_tokens) + 1]
        yield Hit(
            runs_to_flags(first_tokens, request_stops, correct.token_num),
            f"{difference}. Nothing checks this: tokens land in the wrong slots or are dropped, and slots that stay "
            "unwritten pass for request 0.",
            "Derive cum_offsets as the running sum of max_seq_len − seq_lens, and token_num as the sum of seq_lens.",
        )
        return


@invariant("request-too-long", topic="layout", about=("seq_lens",))
def request_too_long(case: Case) -> Iterator[Hit]:
    """A request has more live tokens than its row of `input_ids` or `draft_tokens` can hold."""
    lens = case.inputs["seq_lens"].whole.ravel()
    max_seq_len = _max_seq_len(case, len(lens))
    capacity = lens if max_seq_len is None else np.full(len(lens), max_seq_len)  # [requests]
    draft_widths = row_widths(case.inputs, "draft_tokens", len(lens))
    if draft_widths is not None:
        capacity = np.where(decoding_requests(case.inputs, len(lens)), np.minimum(capacity, draft_widths), capacity)
    request_of_token, column = expand_runs(lens)

    def message(at: Spot) -> str:
        request = request_of_token[at.index]
        return (
            f"Request {request} has {lens[request]:,} tokens, but its row holds {capacity[request]:,}. The rest are "
            "read from the next request's row."
        )

    yield Hit(
        column >= capacity[request_of_token],
        message,
        "Keep each length within max_seq_len, and a decoding request's within its row of draft_tokens.",
    )
