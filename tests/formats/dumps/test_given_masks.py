"""Masks, BlockMasks and mask_mods wherever a mask is taken."""

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask

import seqviz
from seqviz import Mask, SeqvizError, figures
from seqviz.analysis.compare.changes import Comparison
from seqviz.core.masks import staleness
from tests.checks import builders as make
from tests.checks.planted_masks import FAULTS, diffusion, tree

N = 300
IDS = torch.arange(2 * N).view(2, N) + 10


def dilated(b, h, q, k):
    return (k <= q) & ((q - k) % (b + h + 2) == 0)


def faults(batch):
    return [(each.rule, each.row) for each in seqviz.check(batch) if each.severity != "note"]


@pytest.mark.parametrize("suffix", [".safetensors", ".pt", ".npz", ".json"])
@pytest.mark.parametrize("form", ["mask_mod", "BlockMask", "heads"])
def test_a_batch_is_saved_with_its_mask_as_data(form, suffix, tmp_path):
    heads = 2 if form == "heads" else 1
    given = dilated if form == "mask_mod" else create_block_mask(dilated, 2, heads, N, N, "cpu", BLOCK_SIZE=32)
    batch = {"input_ids": IDS, "attention_mask" if suffix == ".pt" else "block_mask": given}
    batch["context"] = {"intended_mask": "custom"}
    expected = torch.block_diag(*create_mask(dilated, 2, heads, N, N, "cpu").any(dim=1))
    seqviz.save(batch, first := tmp_path / f"batch{suffix}")
    seqviz.save(seqviz.pack(first), second := tmp_path / "again.safetensors")
    for each in (batch, first, second):
        assert torch.equal(seqviz.pack(each).mask().dense(), expected) and seqviz.pack(each).basis() == "given"
        assert faults(each) == []
        assert ("block-mask-stale" in seqviz.check(each).ran) == (form != "mask_mod")


@pytest.mark.parametrize("queries", [N, 40])
def test_a_mask_alone_is_a_batch(queries, tmp_path):
    built = create_block_mask(lambda b, h, q, k: (k <= q + N - queries) & (k % 2 == 0), None, None, queries, N, "cpu")
    mask = Mask.from_block_mask(built)
    for given in (built, mask):
        seqviz.save(given, path := tmp_path / "mask.safetensors")
        assert torch.equal(seqviz.pack(path).mask().dense(), mask.dense())
        assert faults(given) == []
        assert figures.mask_png(given) == figures.mask_png(path)
        assert figures.mask_figure(given).data


def test_queries_after_a_cache_keep_their_own_keys():
    built = create_block_mask(lambda b, h, q, k: k <= q + 20, None, None, 6, 26, "cpu")
    batch = seqviz.pack({"input_ids": IDS[:1, :6], "attention_mask": built})
    assert torch.equal(batch.mask().dense(), torch.ones(6, 6, dtype=torch.bool).tril())


def test_a_mask_mod_is_drawn_and_compared_with_a_config():
    assert figures.mask_png(dilated, length=N) == figures.mask_png(create_mask(dilated, 1, 1, N, N, "cpu")[0, 0])
    config = {"layout": "splits", "samples": [{"splits": [{"length": N, "mode": "causal"}]}]}
    assert figures.compare_figure(dilated, config).data
    for call in (seqviz.check, figures.mask_figure):
        with pytest.raises(SeqvizError, match="does not know its length"):
            call(dilated)


def test_a_mask_of_another_length_or_a_damaged_one_is_refused(tmp_path):
    with pytest.raises(SeqvizError, match="Build it for this batch"):
        seqviz.check({"input_ids": IDS, "attention_mask": Mask.from_splits([5], [5], ["causal"])})
    seqviz.save(Mask.from_mask_mod(dilated, N), path := tmp_path / "mask.json")
    path.write_text(path.read_text().replace("seqviz-mask:1:", "seqviz-mask:1:AAAA"))
    with pytest.raises(SeqvizError, match="damaged"):
        seqviz.pack(path)


def test_staleness_is_saved(tmp_path):
    seqviz.save(FAULTS[0][1], path := tmp_path / "stale.safetensors")
    assert faults(path) == [("block-mask-stale", 1)]


def test_a_long_block_mask_is_sampled_and_never_passed(monkeypatch):
    monkeypatch.setattr(staleness, "MOST_PAIRS", 100)
    assert faults(FAULTS[0][1]) == [("block-mask-stale", 1)]
    findings = seqviz.check(create_block_mask(dilated, 1, 1, N, N, "cpu"))
    assert "block-mask-stale" in {each.rule for each in findings.not_run}


def test_tiles_without_a_function_are_not_stale():
    built = create_block_mask(dilated, 1, 1, 256, 256, "cpu")
    assert faults(BlockMask.from_kv_blocks(built.kv_num_blocks, built.kv_indices)) == []


def _block_diffusion(q, k, q_noised, k_noised):
    return torch.where(k_noised, q_noised & (q == k), k + q_noised.long() <= q)


@pytest.mark.parametrize("labels", ["none", "ids", "masked"])
@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("clean_first", [False, True])
def test_block_diffusion_is_healthy(labels, positions, clean_first):
    batch = diffusion(lambda q, k, a, b: _block_diffusion(q, k, a ^ clean_first, b ^ clean_first), 200, 4)
    ids = batch["input_ids"] = batch["input_ids"].roll(200 * clean_first)
    batch |= {"none": {}, "ids": {"labels": ids}, "masked": {"labels": ids.roll(200).where(ids == 5, -100)}}[labels]
    batch = batch if positions else make.without(batch, "position_ids")
    assert faults(batch) == [] and seqviz.pack(batch).layout.sample_count == 1


def test_trees_and_prefixes_are_healthy():
    assert faults(tree([-1, 0, 1, 2, 1, 4, 0, 6, 6, 3])) == []
    prefix = {"input_ids": IDS, "attention_mask": lambda b, h, q, k: (k <= q) | (k < 20)}
    assert faults(prefix) == faults(prefix | {"labels": IDS.where(torch.arange(N) >= 20, -100)}) == []
    assert {rule for rule, _ in faults(prefix | {"labels": IDS})} == {"attention-to-future"}


def test_a_leak_is_not_taken_for_a_tree_or_block_diffusion():
    batch = {"input_ids": IDS[:1, :12], "position_ids": torch.arange(6).repeat(1, 2)}
    apart = torch.block_diag(*torch.ones(2, 6, 6, dtype=torch.bool).tril())
    for q, k in np.ndindex(6, 6):
        leaky = apart.clone()
        leaky[6 + q, k] = True
        assert faults(batch | {"attention_mask": leaky[None, None]}) == [("cross-document-leak", 0)]


def test_bagels_nested_masks_are_read(tmp_path):
    batch = make.bagel([(2, 2), (2, 3)])
    expected, lens = seqviz.pack(batch).mask().dense(), [13, 15]
    nested = [torch.where(part[:, part.any(0)], 0, -torch.inf) for part in expected.split(lens)]
    batch = make.without(batch, "split_lens", "attn_modes") | {"sample_lens": lens, "nested_attention_masks": nested}
    seqviz.save(batch, path := tmp_path / "bagel.safetensors")
    assert torch.equal(seqviz.pack(path).mask().dense(), expected) and faults(path) == []
    nested[1][11, 12] = 0
    assert faults(batch) == [("attention-to-future", 0)]


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16])
def test_a_mask_expanded_over_heads_is_read_once(dtype):
    dense = create_mask(dilated, 1, 1, N, N, "cpu")
    given = dense if dtype == torch.bool else torch.where(dense, 0, -torch.inf).to(dtype)
    batch = seqviz.pack({"input_ids": IDS, "attention_mask": given.expand(2, 100_000, N, N)})
    assert torch.equal(batch.mask().dense(), torch.block_diag(dense[0, 0], dense[0, 0]))


def test_a_bare_mask_is_compared_by_its_pairs_alone():
    meant = seqviz.pack({"layout": "tokens", "attention": {"sliding_window": 4}, "samples": [{"answer": 16}]})
    mine = seqviz.pack(seqviz.Mask.from_mask_mod(lambda b, h, q, k: (k <= q) & (q - k < 4), 16))
    same = Comparison(mine, meant)
    assert not same.changes and "The loss was not compared: that of A is not known." in same.sentences()


def test_a_mask_mod_that_branches_is_told_what_to_write():
    with pytest.raises(seqviz.SeqvizError, match="Write `&`"):
        seqviz.Mask.from_mask_mod(lambda b, h, q, k: k <= q and q - k < 4, 16)
