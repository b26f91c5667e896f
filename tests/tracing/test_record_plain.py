"""The recorder on models that are written out here: every kernel, tokens through any moves, and what it refuses."""

import random
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import seqviz
from tests.checks.planted_streams import DENOISED, Denoiser, attend

QUERIES, KEYS = 6, 4


class Applying(nn.Module):
    """Projects two streams, and hands them to a function."""

    def __init__(self, function):
        super().__init__()
        self.function, self.project = function, nn.Linear(4, 8)

    def forward(self, first, second):
        return self.function(self.project(first), self.project(second))


def recorded(function, rows=1):
    model = Applying(function)
    with torch.no_grad(), seqviz.record(model) as recording:
        model(torch.randn(rows, QUERIES, 4), torch.randn(rows, KEYS, 4))
    return recording


def pairs_by_name(batch):
    """Of the first layer, as ("first", 2) and so on."""
    tokens, table = batch.layout.tokens(np.arange(batch.layout.length)), batch.layout.segments
    names = [
        (batch.layout.kinds[table.kind[at]].label, int(n)) for at, n in zip(tokens.segment, tokens.frame, strict=True)
    ]
    return {(names[query], names[key]) for query, key in batch.mask().dense().nonzero().tolist()}


def overwritten(x, order):
    buffer = torch.zeros(1, x.shape[1], x.shape[2])
    buffer[:, order] = x
    return buffer


def through_a_view(x, order):
    buffer = torch.zeros_like(x)
    buffer[:, :2].copy_(x[:, -2:])
    buffer[0][2:] = x[0, :-2]
    return buffer


MOVES = [
    lambda x, order: x[:, order],
    lambda x, order: x.flip(1),
    lambda x, order: x.roll(3, 1),
    lambda x, order: x.index_select(1, order),
    lambda x, order: x.gather(1, order[None, :, None].expand_as(x)),
    lambda x, order: torch.cat(x.split([3, 7], 1)[::-1], 1),
    lambda x, order: x.unflatten(1, (2, 5)).transpose(1, 2).reshape(x.shape),
    lambda x, order: torch.einsum("bhwc->bwhc", x.view(1, 5, 2, -1)).flatten(1, 2),
    lambda x, order: torch.stack(x.chunk(2, 1), 2).flatten(1, 2),
    lambda x, order: x.flatten().roll(x.shape[2]).view_as(x),
    lambda x, order: x.mT.contiguous()[..., order].mT,
    lambda x, order: x.repeat(1, 2, 1)[:, 4:14],
    lambda x, order: F.pad(x, (0, 0, 2, 1))[:, 2:-1],
    lambda x, order: torch.zeros_like(x).index_copy(1, order, x),
    lambda x, order: torch.zeros_like(x).scatter(1, order[None, :, None].expand_as(x), x),
    lambda x, order: torch.where((torch.arange(10) % 2 == 0)[:, None], x, x.roll(2, 1)),
    overwritten,
    through_a_view,
]


@pytest.mark.parametrize("seed", range(len(MOVES)))
def test_tokens_are_followed_through_any_moves(seed):
    """The same moves on the tokens' numbers say where each one went."""
    chance = random.Random(seed)
    moves = [(move, torch.tensor(chance.sample(range(10), 10))) for move in (MOVES[seed], *chance.sample(MOVES, 3))]
    allowed = torch.rand(10, 10, generator=torch.Generator().manual_seed(seed)) < 0.5

    def moved(x):
        for move, order in moves:
            x = move(x, order)
        return x

    def function(first, second):
        joint = F.gelu(moved(torch.cat([first, second], 1))) * 2
        return attend(joint, joint, attn_mask=allowed)

    names = [("first", n) for n in range(QUERIES)] + [("second", n) for n in range(KEYS)]
    order = moved(torch.arange(10.0)[None, :, None].repeat(1, 1, 8))[0, :, 0].long().tolist()
    expected = {(names[order[query]], names[order[key]]) for query, key in allowed.nonzero().tolist()}
    assert pairs_by_name(seqviz.pack(recorded(function))) == expected


def flash_attn_func(q, k, v, causal=False, window_size=(-1, -1)):
    return q.clone()


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, causal=False):
    return q.clone()


def heads(x):
    return x.unflatten(-1, (2, 4))


def eager(q, k):
    scores = torch.einsum("bihd,bjhd->bhij", heads(q), heads(k))
    return scores.masked_fill(torch.ones(QUERIES, KEYS).triu(1).bool(), -torch.inf).softmax(-1)


def folded(q, k):
    """Heads lie in the batch's axis."""
    q, k = (heads(x).transpose(1, 2).flatten(0, 1) for x in (q, k))
    return torch.baddbmm(torch.full((QUERIES, KEYS), -1e4).triu(1), q, k.mT).softmax(-1) @ k


def multi_head(q, k):
    return nn.MultiheadAttention(8, 2, batch_first=True)(q, k, k, attn_mask=torch.ones(QUERIES, KEYS).triu(1).bool())


def varlen(q, k):
    offsets = torch.tensor([0, 2, 6]), torch.tensor([0, 3, 4])
    return flash_attn_varlen_func(heads(q)[0], heads(k)[0], heads(k)[0], *offsets)


@pytest.mark.parametrize(
    ("function", "allows"),
    [
        (lambda q, k: attend(q, k, is_causal=True), lambda q, k: k <= q),
        (eager, lambda q, k: k <= q),
        (folded, lambda q, k: k <= q),
        (multi_head, lambda q, k: k <= q),
        (lambda q, k: flash_attn_func(heads(q), heads(k), heads(k), True), lambda q, k: k <= q - 2),
        (lambda q, k: flash_attn_func(heads(q), heads(k), heads(k), window_size=(1, 0)), lambda q, k: 2 <= q - k <= 3),
        (varlen, lambda q, k: (q < 2) == (k < 3)),
    ],
)
def test_each_kernel_gives_its_rectangle(function, allows):
    expected = {(("first", q), ("second", k)) for q in range(QUERIES) for k in range(KEYS) if allows(q, k)}
    assert pairs_by_name(seqviz.pack(recorded(function))) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    mask = create_block_mask(lambda b, h, q, k: (q - k).abs() < 2, None, None, 10, 10, device="cpu")

    def function(first, second):
        joint = torch.cat([first, second], 1)[:, None]
        return flex_attention(joint, joint, joint, block_mask=mask)

    assert torch.equal(seqviz.pack(recorded(function)).mask().dense(), torch.ones(10, 10).tril(1).triu(-1).bool())


def test_calls_that_overlap_give_their_union():
    def function(first, second):
        return attend(first, first, is_causal=True), attend(first[:, :3], first[:, 1:5])

    expected = torch.ones(QUERIES, QUERIES).tril().bool()
    expected[:3, 1:5] = True
    assert torch.equal(seqviz.pack(recorded(function)).mask().dense(), expected)


def test_attention_over_the_batchs_axis_is_a_leak():
    def function(first, second):
        flat = first.flatten(0, 1)[None]
        return attend(flat, flat)

    assert {finding.rule for finding in seqviz.check(recorded(function, rows=2))} == {"cross-document-leak"}


def test_tokens_that_were_lost_are_never_guessed():
    def lost(first, second):
        return attend(first.sort(1).values, second)

    with pytest.raises(seqviz.SeqvizError, match="could not follow through `sort`"):
        seqviz.pack(recorded(lost))
    findings = seqviz.check(recorded(lambda first, second: (attend(first, first), lost(first, second))))
    assert findings.verdict == "incomplete" and "`sort`" in str(findings)


def test_a_joint_sequence_that_reads_its_captions_padding_fails_a_check_with_the_model():
    assert seqviz.check(DENOISED, model=Denoiser(applies_mask=True)).verdict == "passed"
    assert [finding.rule for finding in seqviz.check(DENOISED, model=Denoiser(False))] == ["stream-reads-padding"]


def test_the_figures_take_a_recording():
    recording = recorded(attend)
    for figure in (seqviz.figures.mask_figure, seqviz.figures.layout_figure, seqviz.figures.positions_figure):
        assert figure(recording).data


def test_the_fused_path_is_stepped_over_but_a_trace_looks_inside():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2).eval()
    source = torch.randn(2, 5, 8)
    with torch.no_grad():
        plain = model(source)
        with seqviz.record(model) as recording:
            assert torch.equal(model(source), plain)
    with pytest.raises(seqviz.SeqvizError, match="fused fast path"):
        seqviz.pack(recording)
    assert seqviz.trace(model, {"src": source}).mask(1).count() == 50


def test_a_failure_in_the_block_comes_through_and_leaves_nothing_behind():
    model = Applying(lambda first, second: (attend(first, second), 1 / 0))
    with pytest.raises(ZeroDivisionError), seqviz.record(model) as recording:
        model(torch.randn(1, 3, 4), torch.randn(1, 2, 4))
    assert sys.getprofile() is None and not torch.overrides._get_current_function_mode_stack()
    # What ran before the failure can be looked at, but it is not the whole pass.
    assert seqviz.pack(recording).mask().count() == 6 and seqviz.check(recording).verdict == "incomplete"


def test_misuse_gets_a_message():
    model = Applying(attend)
    with seqviz.record(model) as recording:
        with pytest.raises(seqviz.SeqvizError, match="has not ended"):
            seqviz.pack(recording)
        with pytest.raises(seqviz.SeqvizError, match="any other recording"):
            seqviz.record(model).__enter__()
    with pytest.raises(seqviz.SeqvizError, match="Call the model inside"):
        seqviz.check(recording)


def test_like_passes_keep_no_more_arrays_and_no_activation():
    model = Applying(lambda first, second: attend(first, first, attn_mask=torch.ones(300, 300).tril().bool()))
    sizes = []
    with seqviz.record(model) as recording:
        for _ in range(4):
            model(torch.randn(1, 300, 4), torch.randn(1, 2, 4))
            recorder = recording._watcher.recorder
            sizes.append((len(recorder._store._kept), len(recorder._follower._trails)))
    assert sizes == [(2, 0)] * 4 and recording.steps == [0] * 4 and len(seqviz.pack(recording).mask().blocks) == 1
