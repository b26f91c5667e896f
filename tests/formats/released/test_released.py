"""What has been released keeps working. The files here are never changed: they stand for what users have."""

import json
from pathlib import Path

import pytest
import torch

import seqviz
from seqviz import token_rows
from tests.formats.released import public

FOLDER = Path(__file__).parent
RELEASES = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("public-*.json"))}
# The defaults that were changed on purpose. CHANGELOG.md has an upgrade step for each.
NEW_DEFAULTS = {("watch", "every"): "1", ("ScanCallback", "every"): "1"}


@pytest.fixture(scope="module")
def now():
    return public.described()


@pytest.mark.parametrize(("release", "name"), [(key, name) for key in RELEASES for name in RELEASES[key]["calls"]])
def test_a_released_call_takes_what_it_took(release, name, now):
    before = [[key, kind, NEW_DEFAULTS.get((name, key), old)] for key, kind, old in RELEASES[release]["calls"][name]]
    after = now["calls"][name]
    # A parameter that was required may gain a default, which no old call relies on.
    required = {each[0] for each in before if each[2] is None}
    after = [[*each[:2], None] if each[0] in required else each for each in after]
    positional = [each for each in before if each[1] != "KEYWORD_ONLY"]
    assert after[: len(positional)] == positional
    assert [each for each in before if each not in after] == []
    assert [each for each in after if each not in before and each[2] is None] == []


@pytest.mark.parametrize("release", RELEASES)
def test_released_flags_and_pages_remain(release, now):
    assert set(RELEASES[release]["pages"]) <= set(now["pages"])
    for command, flags in RELEASES[release]["commands"].items():
        assert set(flags) <= set(now["commands"][command])


def test_the_members_of_a_batch():
    batch = seqviz.pack(FOLDER / "config-1.yaml")
    assert (batch.name, batch.num_layers, batch.estimated, batch.mask().length) == ("Stored", 2, False, 40)
    assert isinstance(batch.description, str) and all(isinstance(each, seqviz.Finding) for each in batch.findings)
    assert seqviz.read_config(FOLDER / "config-1.yaml").variants == list(batch.config.variants)


@pytest.mark.parametrize("suffix", ["safetensors", "pt", "npz", "json"])
def test_a_version_1_dump(suffix):
    batch = seqviz.pack(FOLDER / f"dump-1.{suffix}")
    assert batch.mask().count() == sum(n * (n + 1) // 2 for n in (5, 4, 3, 4, 6))
    assert batch.tensors()["position_ids"][1].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3]
    found = {(each.rule, each.row) for each in seqviz.check(batch)}
    assert found == {("label-crosses-boundary", 1), ("cu-seqlens-not-int32", 0)}


def test_a_version_1_dump_of_a_config():
    stored, config = seqviz.pack(FOLDER / "dump-1-of-config.safetensors"), seqviz.pack(FOLDER / "config-1.yaml")
    assert stored.mask(1).dense().equal(config.mask(1).dense())
    assert all(stored.tensors()[name].equal(each) for name, each in config.tensors().items())


def test_a_version_1_token_row_file_opens_as_a_batch():
    path = FOLDER / "token-rows-1.safetensors"
    file = token_rows.open_rows(path)
    file.verify()
    assert seqviz.pack(path).tensors()["token_ids"].equal(file.rows().token_ids)


@pytest.mark.parametrize("name", ["supertokens", "windows", "rig"])
def test_a_version_1_snapshot_equals_the_config_that_it_was_saved_from(name):
    stored = seqviz.pack(FOLDER / f"snapshot-1-of-{name}.safetensors")
    config = seqviz.pack(FOLDER / f"snapshot-1-of-{name}.yaml")
    assert stored.num_layers == config.num_layers
    for layer in range(min(config.num_layers, 6)):
        assert stored.basis(layer) == "specified"
        assert stored.mask(layer).dense().equal(config.mask(layer).dense())
    for key, tensor in config.tensors().items():
        assert stored.tensors()[key].equal(tensor), key
    assert {finding.rule for finding in seqviz.check(stored)} == {finding.rule for finding in seqviz.check(config)}


def test_a_version_1_snapshot_of_a_trace():
    """Documents of 5, 3 and 4 tokens in a hybrid: its Mamba layer carries its state on, and its attention does not."""
    trace = seqviz.pack(FOLDER / "snapshot-1-of-trace.safetensors")
    causal_documents = torch.block_diag(*[torch.ones(length, length).tril() for length in (5, 3, 4)]).bool()
    assert [trace.basis(layer) for layer in range(trace.num_layers)] == ["measured", "measured"]
    assert trace.mask(0).dense().equal(torch.ones(12, 12).tril().bool())
    assert trace.mask(1).dense().equal(causal_documents)
    assert "cross-document-leak" in {finding.rule for finding in seqviz.check(trace)}


@pytest.mark.parametrize("name", ["mask-text-1.json", "mask-text-1-alone.safetensors"])
def test_a_version_1_saved_mask(name):
    query, key = torch.arange(300)[:, None], torch.arange(300)
    assert seqviz.pack(FOLDER / name).mask().dense().equal((key <= query) & ((query - key) % 3 == 0))


def test_a_version_2_dump_knows_its_order_and_what_was_left_out():
    batch = seqviz.pack(FOLDER / "dump-2.safetensors")
    assert batch.batch_names == ("train", "eval")
    assert batch.dump.fields["train.pixel_values"].shape == (2, 3, 112, 112)
    assert seqviz.check(batch).unread == ("train.pixel_values",)


def test_a_version_2_snapshot_gets_the_verdict_of_its_config():
    stored, config = FOLDER / "snapshot-2-of-config.safetensors", FOLDER / "config-1.yaml"
    assert seqviz.pack(stored).mask(1).dense().equal(seqviz.pack(config).mask(1).dense())
    assert seqviz.check(stored).to_dict() == seqviz.check(config).to_dict()


def test_a_version_2_saved_mask_keeps_its_heads():
    """Head 0 is causal, and head 1 has a window of 4."""
    path = FOLDER / "mask-text-2.json"
    assert seqviz.pack(path).mask().dense().equal(torch.ones(8, 8, dtype=torch.bool).tril())
    assert [(each.rule, each.tokens) for each in seqviz.check(path)] == [("mask-differs", (4, 5, 6, 7))]


def test_a_version_2_snapshot_keeps_a_measured_step():
    """The step dropped the positions of two packed samples, and trained on all of its 8 next tokens."""
    batch = seqviz.pack(FOLDER / "snapshot-2-of-step.safetensors")
    assert batch.layout.measured_loss.weights.tolist() == pytest.approx([1 / 8] * 8 + [0])
    (alone,) = batch.layout.comparisons
    assert (alone.differences[-1] > 0).tolist() == [False] * 4 + [True] * 5
    found = {each.rule: each.tokens for each in seqviz.check(batch)}
    assert found == {"cross-document-leak": (4, 5, 6, 7, 8), "loss-on-ignored-token": (3,)}


def test_a_version_2_snapshot_keeps_a_recording():
    """Flux, on a caption of 8 tokens and an image of 4 × 6."""
    batch = seqviz.pack(FOLDER / "snapshot-2-of-recording.safetensors")
    assert batch.mask().count() == 32 * 32 and seqviz.check(batch).passed()
    last = batch.tokens().iloc[-1]
    assert (last["modality"], last["row"], last["column"], last["position_w"]) == ("vision", 3, 5, 5)
