"""left_pad_stack, repeat_kv and padding_offsets."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from seqviz import SeqvizError
from seqviz.padding import left_pad_stack, padding_offsets, repeat_kv
from tests.support import DEVICES, vectors


def run(op, device, **given):
    def tensor(data):
        return torch.tensor(data["data"], dtype=torch.int64, device=device).reshape(data["shape"])

    def plain(result):
        assert (result.dtype, result.device.type) == (torch.int64, device)
        return {"shape": list(result.shape), "data": result.flatten().tolist()}

    if op == "left_pad_stack":
        stacked, mask = left_pad_stack([tensor(each) for each in given["tensors"]])
        assert mask is None or (mask.dtype, mask.device.type) == (torch.bool, device)
        return plain(stacked) | {"mask": mask if mask is None else mask.int().tolist()}
    if op == "repeat_kv":
        return plain(repeat_kv(tensor(given["tensor"]), given["n_rep"]))
    outputs = vars(padding_offsets(torch.tensor(given.pop("seq_lens"), device=device), **given))
    assert {(each.dtype, each.device.type) for each in outputs.values()} == {(torch.int32, device)}
    return {name: each.tolist() for name, each in outputs.items()}


@vectors("padding")
@pytest.mark.parametrize("device", DEVICES)
def test_operations_match_the_originals(case, device):
    try:
        found = run(device=device, **case["input"])
    except SeqvizError as error:
        found = {"error": error.code}
    assert found == case["expected"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.bool, torch.uint8])
def test_left_pad_stack_matches_torch(dtype):
    tensors = [(torch.rand(length, 3) * 9).to(dtype) for length in (2, 5, 0, 1)]
    stacked, _ = left_pad_stack(tensors)
    assert stacked.dtype == dtype
    assert torch.equal(stacked, pad_sequence([each.flip(0) for each in tensors], batch_first=True).flip(1))


def test_left_pad_stack_copies_and_passes_gradients():
    short, long = torch.ones(1, requires_grad=True), torch.ones(3)
    stacked, _ = left_pad_stack([short, long])
    (stacked * torch.arange(3)).sum().backward()
    assert short.grad.tolist() == [2]
    left_pad_stack([long])[0].zero_()
    assert long.tolist() == [1, 1, 1]


def test_all_empty_tensors_need_no_mask():
    stacked, mask = left_pad_stack([torch.zeros(0, 4)] * 2)
    assert (stacked.shape, mask) == ((2, 0, 4), None)


@pytest.mark.parametrize(
    ("tensors", "code"),
    [
        ([torch.tensor([1]), torch.tensor([1.5, 2.5])], "bad_dtypes"),
        ([torch.tensor([1]), torch.tensor([1.5])], "bad_dtypes"),
        ([torch.tensor(1)], "bad_shapes"),
        ([[1, 2]], "bad_shapes"),
        ([torch.zeros(1), torch.zeros(1, device="meta")], "bad_devices"),
    ],
)
def test_left_pad_stack_refuses(tensors, code):
    with pytest.raises(SeqvizError) as raised:
        left_pad_stack(tensors)
    assert raised.value.code == code


@pytest.mark.parametrize("n_rep", [1, 2, 5])
def test_repeat_kv_matches_torch(n_rep):
    keys = torch.rand(2, 3, 4, 5).transpose(1, 2)
    assert torch.equal(repeat_kv(keys, n_rep), keys.repeat_interleave(n_rep, dim=2))


@pytest.mark.parametrize(
    ("rank", "n_rep", "code"),
    [(4, 0, "bad_repeats"), (4, -1, "bad_repeats"), (4, 1.5, "bad_repeats"), (3, 1, "bad_rank"), (5, 1, "bad_rank")],
)
def test_repeat_kv_refuses(rank, n_rep, code):
    with pytest.raises(SeqvizError) as raised:
        repeat_kv(torch.zeros([1] * rank), n_rep)
    assert raised.value.code == code
