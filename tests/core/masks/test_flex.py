import os
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask, flex_attention

import seqviz
from seqviz.formats.safe_writing import safetensors_bytes
from tests import strategies
from tests.support import DEVICES, SAMPLES

MASKS = st.one_of(
    strategies.split_lists(20).map(lambda splits: seqviz.Mask.from_splits(*splits)),
    strategies.configs().map(lambda config: seqviz.pack(config).mask()),
)
LISTS = [f"{kind}{side}_{part}" for kind in ("", "full_") for side in ("kv", "q") for part in ("num_blocks", "indices")]


@settings(max_examples=60)
@given(MASKS, st.sampled_from([2, 4, 16]))
def test_block_mask_equals_torchs(mask, size):
    dense, ours = mask.dense(), mask.to_block_mask(size)
    theirs = create_block_mask(lambda b, h, q, k: dense[q, k], None, None, *dense.shape, "cpu", BLOCK_SIZE=size)
    for name in LISTS:
        assert torch.equal(getattr(ours, name), getattr(theirs, name)), name
    assert (ours.seq_lengths, ours.BLOCK_SIZE) == (theirs.seq_lengths, theirs.BLOCK_SIZE)
    assert torch.equal(create_mask(ours.mask_mod, 1, 1, *dense.shape, "cpu")[0, 0], dense)


@settings(max_examples=25)
@given(MASKS)
def test_exported_text_is_the_same_mask_without_seqviz(mask):
    source, module = mask.mask_mod_source(), {}
    assert "seqviz" not in source
    exec(source, module)
    length = module["SEQUENCE_LENGTH"]
    assert torch.equal(create_mask(module["make_mask_mod"](), 1, 1, length, length, "cpu")[0, 0], mask.dense())


def test_exported_tensors_rebuild_the_block_mask():
    mask = seqviz.pack(SAMPLES / "cosmos-temporal-causal.yaml").mask()
    tensors = load(safetensors_bytes(mask.block_mask_tensors()))
    sizes = {
        "BLOCK_SIZE": tuple(tensors.pop("block_size").tolist()),
        "seq_lengths": tensors.pop("seq_lengths").tolist(),
    }
    rebuilt, direct = BlockMask.from_kv_blocks(**tensors, **sizes), mask.to_block_mask()
    assert all(torch.equal(getattr(rebuilt, name), getattr(direct, name)) for name in LISTS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"video_temporal_causal": True}},
        {"attention": {"natten_parameter_list": [{"window_size": [2, 4, 3], "dilation": [1, 2, 2]}]}},
    ],
    ids=["supertokens", "windows"],
)
def test_compiled_flex_attention_matches_dense_attention(settings, device):
    """Eager flex_attention ignores the block lists, so only the compiled kernel tests them."""
    if not shutil.which("c++") and not os.environ.get("CI"):
        pytest.skip("torch.compile needs a C++ compiler")
    sample = {"text": 40, "vision": {"latent": [3, 24, 26]}, "action": {"steps": 8}, "repeat": 2}
    mask = seqviz.pack({"preset": "cosmos3-nano", "model": {"num_layers": 1}, "samples": [sample], **settings}).mask()
    q, k, v = torch.randn(3, 1, 2, mask.length, 16, generator=torch.Generator().manual_seed(0)).to(device)
    ours = torch.compile(flex_attention, dynamic=False)(q, k, v, block_mask=mask.to_block_mask(device=device))
    dense = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask.dense().to(device))
    torch.testing.assert_close(ours, dense, atol=1e-4, rtol=1e-4)
