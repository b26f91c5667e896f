"""attention-gym's masks, against torch's `create_mask`."""

from importlib import import_module

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, create_mask

import seqviz
from seqviz import Mask
from seqviz.core.masks import evaluating
from tests.support import DEVICES

pytest.importorskip("attn_gym")

OFFSETS = torch.tensor([0, 150, 170, 256, 400])
PARENTS = [-1, 0, 0, 1, 1, 2, 3, 3, 5]


def gym(name, *arguments):
    module, _, function = name.partition(".")
    return getattr(import_module(f"attn_gym.masks.{module}"), function)(*arguments)


def causal(b, h, q, k):
    return import_module("attn_gym.masks.causal").causal_mask(b, h, q, k)


# name: the function's arguments, then queries and keys
MASKS = {
    "batchify.batchify_mask_mod": ((causal, 70), 400, 400),
    "block_diffusion.generate_block_diffusion_mask": ((200, 8), 400, 400),
    "dilated_sliding_window.generate_dilated_sliding_window": ((150, 3), 400, 400),
    "document_mask.generate_doc_mask_mod": ((causal, OFFSETS), 400, 400),
    "document_mask.generate_packed_causal_doc_mask_mod": ((OFFSETS,), 400, 400),
    "flamingo.generate_vision_cross_attention_mask_mod": ((torch.tensor([[0, 90], [60, 300]]), 100), 300, 200),
    "global_sliding_window.generate_global_sliding_window": ((20, torch.arange(400) % 97 == 0), 400, 400),
    "jetspec.generate_jetspec_training_mask_mod": ((150, 10), 140, 290),
    "jetspec.generate_jetspec_tree_causal_mask_mod": (
        (200, gym("jetspec.build_tree_ancestor_matrix", PARENTS, "cpu")),
        9,
        209,
    ),
    "natten.generate_natten": ((20, 20, 5, 5), 400, 400),
    "natten.generate_tiled_natten": ((16, 16, 5, 5, 4, 4), 256, 256),
    "natten.generate_morton_natten": ((16, 16, 5, 5), 256, 256),
    "prefix_lm.generate_prefix_lm_mask": ((140,), 400, 400),
    "shared_prefix.generate_shared_prefix_mask_mod": ((OFFSETS, torch.tensor([0, 0, 0, 3])), 400, 400),
    "sliding_window.generate_sliding_window": ((130,), 400, 400),
    "sta.generate_sta_mask_mod_2d": (((16, 24), (12, 12), (4, 4), 16), 400, 400),
    "sta.generate_sta_mask_mod_3d": (((6, 8, 8), (6, 4, 4), (2, 4, 4), 16), 400, 400),
    "svg.generate_spatial_head_mask_mod": ((16, 6, 64, 2, True, 32), 400, 400),
    "svg.generate_temporal_head_mask_mod": ((16, 6, 64, 2), 400, 400),
    "vsa.generate_vsa_mask_mod": ((torch.tensor([[[[0, 2], [1, 3], [2, 0], [3, 1]]]]), 100), 400, 400),
}


@pytest.mark.parametrize("name", MASKS)
def test_each_is_read_exactly(name):
    arguments, queries, keys = MASKS[name]
    mask_mod = gym(name, *arguments)
    dense = create_mask(mask_mod, 1, 1, queries, keys, "cpu")
    built = create_block_mask(mask_mod, 1, 1, queries, keys, "cpu")
    for mask in (Mask.from_mask_mod(mask_mod, queries, keys), Mask.from_block_mask(built), Mask.from_dense(dense)):
        assert torch.equal(mask.dense()[mask.first_query :, :keys], dense[0, 0]) and mask.count() == dense.sum()
    findings = seqviz.check(built)
    assert "block-mask-stale" in findings.ran and [each for each in findings if each.severity == "error"] == []


@pytest.mark.parametrize(
    ("name", "positions"),
    [
        ("block_diffusion.generate_block_diffusion_mask", [range(200), range(200)]),
        ("shared_prefix.generate_shared_prefix_mask_mod", [range(170), range(150, 236), range(144)]),
        ("prefix_lm.generate_prefix_lm_mask", [range(400)]),
    ],
)
def test_masks_with_repeated_positions_or_a_prefix_are_healthy(name, positions):
    batch = {
        "input_ids": torch.arange(400)[None] + 10,
        "position_ids": torch.tensor([[position for run in positions for position in run]]),
        "attention_mask": create_mask(gym(name, *MASKS[name][0]), 1, 1, 400, 400, "cpu"),
    }
    assert [each for each in seqviz.check(batch) if each.severity != "note"] == []


@pytest.mark.parametrize("device", DEVICES)
def test_a_function_runs_where_its_tensors_are(device):
    mask_mod = gym("document_mask.generate_doc_mask_mod", causal, OFFSETS.to(device))
    expected = Mask.from_splits(OFFSETS.diff(), OFFSETS.diff(), ["causal"] * 4).dense()
    assert torch.equal(Mask.from_mask_mod(mask_mod, 400).dense(), expected)


def test_a_function_that_does_not_compile_runs_as_it_is(monkeypatch):
    def failing(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(evaluating, "_COMPILED_FROM", 0)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: failing)
    assert Mask.from_mask_mod(causal, 300).count() == 300 * 301 // 2


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_code_reads_a_mask_and_attends_under_its_bitmaps(device, monkeypatch):
    from torch.nn.attention.flex_attention import flex_attention

    monkeypatch.setattr(evaluating, "_COMPILED_FROM", 0)
    dilated = gym("dilated_sliding_window.generate_dilated_sliding_window", 150, 3)
    mask_mod = gym("document_mask.generate_doc_mask_mod", dilated, OFFSETS.to(device))
    mask, dense = Mask.from_mask_mod(mask_mod, 400), create_mask(mask_mod, 1, 1, 400, 400, device)
    assert torch.equal(mask.dense(), dense[0, 0].cpu())
    q, k, v = torch.randn(3, 1, 2, 400, 16, generator=torch.Generator().manual_seed(0)).to(device)
    ours = torch.compile(flex_attention, dynamic=False)(q, k, v, block_mask=mask.to_block_mask(device=device))
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=dense)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
