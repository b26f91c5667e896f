import pytest
import torch

from seqviz import SeqvizError, cosmos
from tests.support import DEVICES, vectors

GETTERS = ["get_und_seq", "get_gen_seq", "get_causal_seq", "get_full_only_seq", "get_all_seq"]
STORED = ["causal_seq", "full_only_seq", "packed_sequence", "is_sharded"]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return (
        [plain(each) for each in value]
        if isinstance(value, tuple)
        else value.tolist()
        if torch.is_tensor(value)
        else value
    )


def stored(pack):
    return plain({key: pack[key] for key in STORED if key in pack})


def build(given, device):
    make = getattr(cosmos, f"{given['kind']}_from_joint_sequence")
    tokens, und, gen = (
        torch.tensor(given[key], dtype=torch.long, device=device) for key in ("tokens", "und_indexes", "gen_indexes")
    )
    lists = (given["attn_modes"], given["split_lens"], given["sample_lens"])
    return make(tokens, *lists, und, gen, False, given["cp_world_size"], given["pad_for_cuda_graphs"])


def run_build(given, device):
    pack, ids, ranks = build(given, device), torch.tensor(given["position_ids"], device=device), given["cp_world_size"]
    result = {"pack": pack} | {name: getattr(cosmos, name)(pack) for name in GETTERS}
    result |= {name: getattr(cosmos, name)(ids, pack) for name in ("get_und_position_ids", "get_gen_position_ids")}
    if given["kind"] == "factored" and ranks > 1:
        result["shards"] = [
            stored(cosmos.shard_pack(pack, rank, ranks))
            | {"position_ids": plain(cosmos.shard_position_ids(ids, pack, rank, ranks))}
            for rank in range(ranks)
        ]
    return plain(result)


def padded(causal, full, marks, **options):
    indexes = torch.arange(causal + full)
    lists = (["causal", "full"], [causal, full], [causal + full])
    pack = cosmos.factored_from_joint_sequence(
        indexes, *lists, indexes[:causal], indexes[causal:], **options, marks=marks
    )
    return {"causal": len(pack["causal_seq"]), "full": len(pack["full_only_seq"])}


def run_padded_lengths(given, device):
    marks = cosmos.HighWaterMarks()
    return {
        "padded": [padded(**batch, marks=marks, cp_world_size=given["cp_world_size"]) for batch in given["batches"]]
    }


def run_calls(given, device):
    pack, results = build(given, device), []
    if "rank" in given:
        pack = cosmos.shard_pack(pack, given["rank"], given["cp_world_size"])
    for call in given["calls_in_order"]:
        name, tensors = call["call"], [torch.tensor(each, device=device) for each in call["args"]]
        try:
            value = getattr(cosmos, name)(*([pack, *tensors] if name.startswith("set_") else [*tensors, pack]))
        except SeqvizError:
            results.append({"refused": True})
            continue
        pack = value if isinstance(value, dict) else pack
        results.append({"value": plain(value)} if name.startswith("get_") else stored(pack))
    return {"after_each_call": results}


@pytest.mark.parametrize("device", DEVICES)
@vectors("packs")
def test_pack_vectors(case, device):
    run = {"build": run_build, "padded_lengths": run_padded_lengths, "calls": run_calls}[case["input"]["op"]]
    try:
        result = run(case["input"], device)
    except SeqvizError:
        result = {"refused": True}
    assert result == case["expected"]


@pytest.mark.parametrize(
    ("modes", "splits", "gen", "message"),
    [
        (["causal", "noise"], [2, 2], [2, 3], "noise"),
        (["causal", "sparse"], [2, 2], [2, 3], "sparse"),
        (["causal", "full"], [2, 1], [2], "sum to 3"),
        (["causal", "full"], [2, 2], [1, 2, 3], "gen token at 1"),
    ],
)
def test_a_factored_pack_never_loses_tokens(modes, splits, gen, message):
    with pytest.raises(SeqvizError, match=message):
        cosmos.factored_from_joint_sequence(torch.ones(4), modes, splits, [4], torch.tensor([0]), torch.tensor(gen))


def test_joint_mode_splits_refuse_noise():
    indexes = torch.arange(3)
    pack = cosmos.joint_from_joint_sequence(
        indexes, ["causal", "noise", "full"], [1] * 3, [3], indexes[:1], indexes[1:]
    )
    with pytest.raises(SeqvizError, match="noise"):
        cosmos.from_mode_splits(indexes[:1], indexes[2:], pack)


def test_marks_are_explicit_and_rounded_to_each_world_size():
    marks = cosmos.HighWaterMarks()
    assert padded(5, 5, marks, cp_world_size=3, pad_for_cuda_graphs=True)["full"] == 129
    assert padded(5, 5, marks, cp_world_size=2, pad_for_cuda_graphs=True)["full"] == 130
    assert padded(5, 5, None, cp_world_size=2, pad_for_cuda_graphs=True)["full"] == 128


def test_a_pack_passes_through_compile_and_autograd():
    tokens, indexes = torch.ones(5, 3, requires_grad=True), torch.arange(5)
    pack = cosmos.factored_from_joint_sequence(
        tokens, ["causal", "full"], [2, 3], [5], indexes[:2], indexes[2:], False, 2
    )

    @torch.compile(fullgraph=True, backend="eager")
    def layer(pack):
        return cosmos.get_all_seq(
            cosmos.from_und_gen_splits(2 * cosmos.get_und_seq(pack), 3 * cosmos.get_gen_seq(pack), pack)
        )

    layer(pack).sum().backward()
    assert tokens.grad[:, 0].tolist() == [2, 2, 3, 3, 3]
    assert cosmos.get_gen_seq(cosmos.zeros_like(pack, (-1, 2, 7))).shape == (4, 2, 7)
    assert cosmos.get_device_and_dtype(pack) == (torch.device("cpu"), torch.float32)
