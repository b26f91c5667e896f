import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.figures.kit import style
from seqviz.padding import padding_offsets, remove_padding
from seqviz.systems.speculative.figure import ribbons_figure
from seqviz.systems.speculative.offsets import HOLE, FlatOffsets
from tests.support import DEVICES, SAMPLES

WRONG = SAMPLES / "speculative-wrong-offsets.yaml"
requests = st.lists(st.tuples(st.booleans(), st.integers(0, 4)), min_size=1, max_size=5)


def pack(samples, supplied=None, **options):
    return seqviz.pack({"layout": "speculative", "options": options, "supplied": supplied, "samples": samples})


@settings(max_examples=50, deadline=None, derandomize=True)
@given(requests)
@pytest.mark.parametrize("device", DEVICES)
def test_the_stream_holds_prompts_and_drafts_in_order(device, step):
    count, lens = len(step), [length + 2 * prefill for prefill, length in step]
    prompts, drafts = torch.arange(count * 6).view(count, 6), 100 + torch.arange(count * 4).view(count, 4)
    rows = [(prompts if prefill else drafts)[b, : lens[b]].tolist() for b, (prefill, _) in enumerate(step)]
    encoder = torch.tensor([[length * prefill] for length, (prefill, _) in zip(lens, step, strict=True)], device=device)
    result = remove_padding(prompts.to(device), drafts.to(device), lens, encoder)
    assert result.x_remove_padding.device.type == device
    assert result.x_remove_padding.tolist() == [token for row in rows for token in row]
    places = torch.arange(sum(lens)) + result.padding_offset.cpu()
    assert places.tolist() == [6 * b + i for b, length in enumerate(lens) for i in range(length)]
    if not sum(lens):
        return
    samples = [{"prefill" if prefill else "decode": row} for row, (prefill, _) in zip(rows, step, strict=True)]
    causal = torch.block_diag(*(torch.ones(length, length).tril() for length in lens)).bool()
    for batch in (pack(samples, max_seq_len=6), result.batch):
        outputs = batch.to_dict()
        assert all(outputs[name] == each.tolist() for name, each in vars(result).items() if torch.is_tensor(each))
        assert torch.equal(batch.mask().dense(), causal)
        assert (
            batch.layout.segments.sample[batch.layout.tokens(range(sum(lens))).segment].tolist()
            == outputs["batch_id_per_token"]
        )


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-6, 6)), min_size=1, max_size=5), st.integers(0, 30))
def test_wrong_offsets_write_what_the_operator_would(step, token_num):
    lens, errors = np.array(step).T
    cum_offsets = np.maximum(0, np.cumsum(5 - lens) + errors)
    written = [HOLE] * token_num
    for b, length in enumerate(lens):
        for i in range(length):
            if 0 <= (p := b * 5 - (cum_offsets[b - 1] if b else 0) + i) < token_num:
                written[p] = b
    stream = FlatOffsets(5, lens, cum_offsets, token_num)
    edges, owners = stream.owners
    assert np.repeat(owners, np.diff(edges)).tolist() == written
    assert stream.hole_count == written.count(HOLE)
    assert stream.lost_count == sum(lens) - sum(owner != HOLE for owner in written)


def test_wrong_offsets_are_reported_and_the_right_ones_derived():
    batch = seqviz.pack(WRONG)
    outputs, (finding,) = batch.to_dict(), batch.findings
    assert (outputs["cu_seqlens_q"], outputs["token_num"]) == ([0, 8, 13, 20, 26], 26)
    assert outputs["supplied"]["cu_seqlens_q"] == [0, 8, 15, 22, 28]
    assert outputs["supplied"]["holes"] == [[13, 15], [28, 32]]
    assert (finding.severity, finding.tokens[0]) == ("error", 13)
    assert "cum_offsets[1] is 5, but the lengths give 7" in finding.message
    assert "lose 4 tokens" in seqviz.pack(WRONG, variant="token_num too small").findings[0].message
    right = seqviz.pack(WRONG, variant="right offsets")
    assert (right.findings, right.to_dict()["supplied"]) == ((), None)


def test_positions_continue_from_the_cache():
    batch = pack([{"decode": 3, "cached": 40}, {"idle": True}, {"prefill": 2}])
    assert batch.to_dict()["position_ids"] == [40, 41, 42, 0, 1]
    assert [batch.phase(request) for request in range(3)] == ["decode", "idle", "prefill"]


GRID, DRAFTS = torch.zeros(2, 6, dtype=torch.int64), torch.zeros(2, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: padding_offsets([8, 5, 7, 6], 10, cum_offsets=[2, 5, 8, 12], token_num=32), r"cum_offsets\[1\] is 5"),
        (
            lambda: padding_offsets([8, 5], 10, token_num=torch.tensor([12])),
            "token_num is 12, but the lengths sum to 13",
        ),
        (lambda: padding_offsets([8, 5], 10, token_num=torch.tensor([1, 2])), "token_num"),
        (lambda: padding_offsets([8, 5], 10, cum_offsets=[2]), "one entry for each request"),
        (lambda: padding_offsets([11], 10), r"seq_lens\[0\] is 11"),
        (lambda: padding_offsets([1, -1], 10), r"seq_lens\[1\] is -1"),
        (lambda: padding_offsets([], 10), "empty"),
        (lambda: padding_offsets([1, 1, 1], 2**30), "int32"),
        (lambda: remove_padding(GRID, DRAFTS, [4, 4], [4, 0]), r"seq_lens\[1\] is 4, but a row of draft_tokens"),
        (lambda: remove_padding(GRID, DRAFTS[:1], [1, 1], [0, 0]), "draft_tokens covers 1"),
        (lambda: remove_padding(GRID, DRAFTS.int(), [1, 1], [0, 0]), "one dtype"),
        (lambda: remove_padding(GRID[0], DRAFTS, [1, 1], [0, 0]), "rank 2"),
        (lambda: pack([{"decode": 5}], draft_width=4), r"samples\[0\].decode: .* draft_width of 4"),
        (lambda: pack([{"prefill": 5}], max_seq_len=4), "max_seq_len of 4"),
        (lambda: pack([{"prefill": 5, "decode": 2}]), "exactly one"),
        (lambda: pack([{"idle": True}]), "no tokens"),
        (lambda: pack([{"prefill": 5, "repeat": 2}], {"cum_offsets": [0]}), "there are 1 for 2 requests"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(SeqvizError, match=message):
        call()


def red_boxes(figure):
    bars = [trace for trace in figure.data if trace.type == "bar" and trace.hovertext]
    return [
        text
        for bar in bars
        for text, colour in zip(bar.hovertext, bar.marker.color, strict=True)
        if colour == style.FAULT
    ]


def test_the_picture_has_a_ribbon_for_each_request_and_red_only_for_holes():
    batch = seqviz.pack(WRONG)
    wrong, right = (ribbons_figure(batch, stream, range(4)) for stream in (batch.supplied, batch.stream))
    assert red_boxes(wrong) == ["hole: slots 13 to 14"] * 2 + ["hole: slots 28 to 31"] * 4
    assert red_boxes(right) == []
    assert sum(trace.type == "scatter" and trace.fill == "toself" for trace in right.data) == 4


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 200)), min_size=2, max_size=4), st.integers(0, 300))
def test_every_hole_shows_in_some_window(step, token_num):
    step = [(1, 59), *step]
    supplied = {"cum_offsets": [offset for _, offset in step], "token_num": token_num}
    batch = pack([{"prefill": length} for length, _ in step], supplied, max_seq_len=60)
    stream, drawn = batch.supplied or batch.stream, set()
    for request in range(len(step)):
        for text in red_boxes(ribbons_figure(batch, stream, range(request, request + 1))):
            drawn |= set(range(int(text.split()[2]), int(text.split()[4]) + 1))
    assert drawn == {slot for hole in zip(*stream.holes, strict=True) for slot in range(*hole)}


def test_idle_requests_at_the_end_are_counted():
    batch = pack([{"idle": True}, {"prefill": 2}, {"idle": True, "repeat": 3}])
    assert batch.layout.sample_count == 5
    assert "2 tokens in 5 samples" in repr(batch)
