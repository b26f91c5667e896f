"""FastDeploy's padding offsets."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.rule import Hit, rule
from seqviz.core.run_lengths import Ints, expand_runs, find_run, ints, offsets
from seqviz.systems.speculative.dump import decodes, row_widths
from seqviz.systems.speculative.offsets import FlatOffsets


def _slots(case: Case, requests: int) -> int | None:
    """`max_seq_len`, which is also the width of `input_ids`."""
    if (given := case.inputs.number("max_seq_len")) is not None:
        return given
    widths = row_widths(case.inputs, "input_ids", requests)
    return None if widths is None else int(widths.max())


@rule("offsets-disagree-with-lengths", topic="layout", unless=("request-too-long",), about=("seq_lens",))
def offsets_disagree_with_lengths(case: Case) -> Iterator[Hit]:
    lens = case.inputs["seq_lens"].whole.ravel()
    if (slots := _slots(case, len(lens))) is None:
        raise LackingError("max_seq_len")
    right, edges, request = FlatOffsets.derived(lens, slots), offsets(lens), expand_runs(lens)[0]
    every = np.arange(right.token_num)
    # Each value that follows from the lengths, with the first token that a slip in it misplaces.
    derived: dict[str, tuple[Ints, Ints]] = {
        "cum_offsets": (right.cum_offsets, edges[1:]),
        "token_num": (ints([right.token_num]), edges[-1:]),
        "cum_offsets_out": (right.cum_offsets_out, edges[:-1]),
        "cu_seqlens_q": (edges, edges),
        "cu_seqlens_k": (edges, edges),
        "padding_offset": (right.cum_offsets_out[request], every),
        "batch_id_per_token": (request, every),
    }
    for role, (wanted, tokens) in derived.items():
        if (given := case.inputs.flat(role)) is None or np.array_equal(given, wanted):
            continue
        key, n = case.inputs[role].key, len(wanted) - 1
        slip = f"{key} has {len(given):,} entries, but the lengths give {len(wanted):,}"
        if len(given) == len(wanted):
            n = int(np.argmax(given != wanted))
            slip = f"{key}{f'[{n}]' * (role != 'token_num')} is {given[n]:,}, but the lengths give {wanted[n]:,}"
        first = min(
            tokens[n], right.token_num - 1, max(0, given[0]) if role == "token_num" and len(given) else tokens[n]
        )
        yield Hit(
            every[first : edges[find_run(edges[:-1], first) + 1]],
            f"{slip}. Nothing checks this: tokens land in the wrong slots or are dropped, and slots that "
            "stay unwritten "
            "pass for request 0.",
            "Derive cum_offsets as the running sum of max_seq_len − seq_lens, and token_num as the sum of seq_lens.",
        )
        return


@rule("request-too-long", topic="layout", about=("seq_lens",))
def request_too_long(case: Case) -> Iterator[Hit]:
    lens = case.inputs["seq_lens"].whole.ravel()
    slots, drafts = _slots(case, len(lens)), row_widths(case.inputs, "draft_tokens", len(lens))
    room = lens if slots is None else np.full(len(lens), slots)
    if drafts is not None:
        room = np.where(decodes(case.inputs, len(lens)), np.minimum(room, drafts), room)
    request, place = expand_runs(lens)
    yield Hit(
        place >= room[request],
        lambda at: (
            f"Request {(n := request[at.index])} has {lens[n]:,} tokens, but its row holds {room[n]:,}. The rest are "
            "read from the next request's row."
        ),
        "Keep each length within max_seq_len, and a decoding request's within its row of draft_tokens.",
    )
