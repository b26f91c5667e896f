"""Whatever its source, a batch is saved, compared, drawn and priced in the same way."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import seqviz
from seqviz import SeqvizError, figures
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.cost import batch_cost
from seqviz.ui.gallery import samples
from tests.checks import builders as make
from tests.support import SAMPLES

# A file with a changed row is refused by design.
KEYS = [key for key in samples() if key != "token-rows-changed-row"]


def assert_same(batch, path):
    seqviz.save(batch, path)
    again = seqviz.pack(path)
    assert Comparison(batch, again).changes == Comparison(again, batch).changes == ()
    assert (again.num_layers, again.basis()) == (batch.num_layers, batch.basis())
    return again


@pytest.mark.parametrize("key", KEYS)
def test_every_sample_has_no_difference_from_its_own_file(key, tmp_path):
    batch = seqviz.pack(samples()[key].file.path)
    again = assert_same(batch, tmp_path / "saved")
    if not key.startswith("token-rows"):
        assert seqviz.check(again) == seqviz.check(batch)


@pytest.mark.parametrize("suffix", ["pt", "npz", "json"])
@pytest.mark.parametrize("key", ["tokens-right-padded", "attention-grid-leak", "audio-dpo", "faults/use-cache-leak"])
def test_in_every_format(key, suffix, tmp_path):
    assert_same(assert_same(seqviz.pack(samples()[key].file.path), tmp_path / f"a.{suffix}"), tmp_path / "b")


def resaved(tmp_path, change):
    seqviz.save(seqviz.pack(SAMPLES / "tokens-right-padded.yaml"), tmp_path / "a")
    with safe_open(tmp_path / "a", "pt") as file:
        tensors, metadata = load_file(tmp_path / "a"), file.metadata()
    change(tensors, metadata)
    save_file(tensors, tmp_path / "b", metadata)
    return tmp_path / "b"


def test_tensors_that_were_changed_since_are_believed(tmp_path):
    path = resaved(tmp_path, lambda tensors, _: tensors["labels"][1].fill_(-100))
    assert [each.rule for each in seqviz.check(path)] == ["all-labels-ignored", "snapshot-stale"]


@pytest.mark.parametrize(("key", "value"), [("arrays", "AAAA"), ("layer_order", [7]), ("layout", None), ("version", 3)])
def test_a_damaged_snapshot_is_refused(key, value, tmp_path):
    def damage(_, metadata):
        metadata["seqviz_snapshot"] = json.dumps(json.loads(metadata["seqviz_snapshot"]) | {key: value})

    with pytest.raises(SeqvizError, match="saved layout"):
        seqviz.pack(resaved(tmp_path, damage))


@pytest.mark.parametrize("key", ["tokens-right-padded", "tokens-padding-free", "bagel-tiny", "tiny-noise-mask"])
def test_bare_tensors_share_every_pair_with_their_config(key):
    batch = seqviz.pack(samples()[key].file.path)
    plain = {name: json.loads(text) for name, text in batch.metadata().items()}
    masks = Comparison(
        batch, seqviz.pack(plain | batch.tensors() | {"context": {"pad_token_id": batch.model_config.pad_token_id}})
    ).masks
    assert (masks.both, masks.only_a, masks.only_b) == (batch.mask().count(), 0, 0)


def test_tokens_are_matched_in_order_where_a_boundary_has_moved():
    a, b = (seqviz.pack(make.by_positions([lens])) for lens in ([4, 6], [6, 4]))
    comparison = Comparison(a, b)
    assert (comparison.matching.count, comparison.masks.both) == (10, 10 + 3 + 10)


def test_a_text_batch_borrows_no_figures():
    batch = seqviz.pack(make.padded([4, 3]))
    assert (batch_cost(batch), batch.model_config.rotary(1), batch.model_config.max_num_tokens) == (None, None, None)
    assert batch.mask(5) is batch.mask(0)
    config = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 32, "intermediate_size": 64}
    config |= {"rope_parameters": {"rope_theta": 100}, "vision_config": {"hidden_size": 7, "num_heads": 1}}
    told = batch.with_context(config)
    assert batch_cost(told).attention_flops == 3 * (10 + 6) * 4 * 32
    assert (told.model_config.rotary(1).head_dim, told.model_config.rotary(1).theta) == (8, 100)


def test_a_dict_of_masks_fills_the_layers(tmp_path):
    batch = make.masked([[5, 4]])
    full = batch["attention_mask"]
    leaky = torch.ones_like(full).tril().triu(-2)
    batch["attention_mask"] = {"full_attention": full, "sliding_attention": leaky}
    told = seqviz.pack(make.told(batch, layer_types=["full_attention", "sliding_attention"] * 2))
    assert [told.mask(n).dense().equal((full, leaky)[n % 2][0, 0]) for n in range(told.num_layers)] == [True] * 4
    (finding,) = seqviz.check(assert_same(told, tmp_path / "saved"))
    assert (finding.rule, finding.tokens, "on layer 1" in finding.message) == ("cross-document-leak", (5, 6), True)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_a_layer_type_without_a_mask_is_kept(suffix, tmp_path):
    window = torch.ones(1, 1, 6, 6, dtype=torch.bool).tril().triu(-1)
    batch = {"input_ids": [[1, 5, 6, 7, 8, 2]], "attention_mask": {"full_attention": None, "sliding_attention": window}}
    again = assert_same(seqviz.pack(batch), tmp_path / f"saved.{suffix}")
    assert [(again.mask(n).count(), again.basis(n)) for n in (0, 1)] == [(21, "assumed"), (11, "given")]


@pytest.mark.parametrize("thing", [make.padded([4, 3]), {"samples": [{"text": 3}]}, SAMPLES / "bagel-tiny.yaml"])
def test_pack_and_the_figures_take_what_check_takes(thing):
    assert seqviz.pack(seqviz.pack(thing)).layout.length > 0
    drawn = [each(thing) for each in (figures.mask_figure, figures.layout_figure, figures.positions_figure)]
    assert all(figure.data for figure in [*drawn, figures.compare_figure(thing, thing)])
    assert figures.mask_png(thing) == figures.mask_png(seqviz.pack(thing).mask())
