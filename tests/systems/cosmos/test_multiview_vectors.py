from dataclasses import fields

import pytest
import torch

import seqviz
from seqviz import cosmos
from seqviz.systems.cosmos.attention.ranks import padded_streams
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime
from tests.support import DEVICES, as_strings, vectors
from tests.systems.cosmos.tensors import as_tensors


@pytest.mark.parametrize("device", DEVICES)
@vectors("multiview")
def test_config_packs_and_attends_as_cosmos_does(case, device):
    batch = seqviz.pack(case["input"], device=device)
    assert batch.to_dict() | {"mask": as_strings(batch.mask().dense())} == case["expected"]
    assert batch.mask().count() == "".join(case["expected"]["mask"]).count("1")
    assert batch.view.positions.values.tolist() == case["expected"]["position_ids"]


@vectors("multiview")
def test_streams_are_padded_as_cosmos_does(case):
    batch = seqviz.pack(case["input"])
    runtime, packed = batch.part(AttentionRuntime), batch.sequence()
    assert (runtime.streams is None) == ("padded_lengths" not in case)
    if runtime.streams:
        settings = runtime.cp_world_size, runtime.pad_for_cuda_graphs
        assert [each.length for each in padded_streams(runtime, *settings)] == case["padded_lengths"]
        pack = cosmos.factored_from_joint_sequence(
            *(torch.ones(packed.sequence_length, 1), packed.attn_modes, packed.split_lens, packed.sample_lens),
            *(packed.text_indexes, torch.zeros(0), False, *settings),
            cosmos_release=runtime.release,
            query_block_size=runtime.query_block_size if runtime.implementation == "multiview" else None,
        )
        assert [len(cosmos.get_und_seq(pack)), len(cosmos.get_gen_seq(pack))] == case["padded_lengths"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("device", DEVICES)
@vectors("multiview")
def test_real_tensors_pack_as_cosmos_does(case, device):
    packed, expected = cosmos.pack_input_sequence(**as_tensors(case["input"], device)), case["expected"]
    assert packed.position_ids.device.type == device
    for name in expected.keys() & {each.name for each in fields(packed)}:
        value = getattr(packed, name)
        if isinstance(value, cosmos.ModalityData):
            assert {key: plain(getattr(value, key), key) for key in expected[name]} == expected[name]
        else:
            assert plain(value) == expected[name], name


def plain(value, key=""):
    if isinstance(value, list | tuple):
        return [plain(each, key) for each in value]
    if key == "condition_mask":
        value = value.flatten()
    return value.tolist() if hasattr(value, "tolist") else value


@pytest.mark.filterwarnings("ignore::UserWarning")
@vectors("multiview")
def test_a_dump_has_the_mask_and_the_names_of_its_config(case):
    packed, config = cosmos.pack_input_sequence(**as_tensors(case["input"])), seqviz.pack(case["input"])
    scope = config.model_config.attention_scope
    dump = seqviz.pack(packed).with_context({"attention_scope": scope} if scope else {})
    assert as_strings(dump.mask().dense()) == case["expected"]["mask"]
    assert [each.message for each in seqviz.check(dump) if each.severity == "error"] == []
    sensors = [{kind.label for kind in each.layout.kinds if "camera" in kind.label} for each in (dump, config)]
    assert sensors[0] == sensors[1]


@pytest.mark.slow
@vectors("multiview")
def test_a_saved_batch_opens_unchanged(case, tmp_path):
    batch = seqviz.pack(case["input"])
    seqviz.save(batch, tmp_path / "batch.safetensors")
    opened = seqviz.pack(tmp_path / "batch.safetensors")
    assert as_strings(opened.mask().dense()) == case["expected"]["mask"]
    assert {each.rule for each in seqviz.check(opened)} == {each.rule for each in seqviz.check(batch)}
