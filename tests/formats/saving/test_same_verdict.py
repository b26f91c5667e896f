"""A saved batch gets the verdict that the original gets: its findings, what ran, what did not, and the unread keys."""

import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

import seqviz
from seqviz import SeqvizError
from seqviz.ui.gallery import samples
from tests.checks import builders as make
from tests.checks.test_faults import FAULTS
from tests.support import SAMPLES

SUFFIXES = ["safetensors", "pt", "npz", "json"]
PADDED, PACKED = make.padded([8, 6]), make.packed([[5, 4], [3]])
PIXELS = torch.zeros(2, 3, 112, 112)
CROSSING = make.changed(PACKED, "labels", (0, 5), 1)
LONG = make.padded([40_000, 39_000])
IDS_ONLY = {"input_ids": torch.tensor([[1, 1, 7, 2]])}

DUMPS = {
    "pixels": PADDED | {"pixel_values": PIXELS},
    "pixels beside a 4D mask": make.masked([[5, 4]]) | {"pixel_values": PIXELS},
    "sound": PADDED | {"input_features": torch.zeros(2, 80, 3000)},
    "nested pixels": PADDED | {"image": {"pixel_values": PIXELS.numpy(), "sizes": [[4, 4]]}},
    "a list of images": PADDED | {"pixel_values": [PIXELS[0], PIXELS[1, :, :111]]},
    "pixels without values": PADDED | {"pixel_values": PIXELS[:, :, :2].to("meta")},
    "objects": PADDED | {"cache": object(), "messages": [{"role": "user"}], "paths": ["a", None], "raw": b"x"},
    "single values": PADDED | {"z": torch.tensor(3), "a": np.float64(0.5), "b": np.int64(1), "c": 4, "d": "text"},
    "rare dtypes": PADDED | {"a": torch.zeros(3, dtype=torch.float8_e4m3fn), "b": torch.zeros(3, dtype=torch.cfloat)},
    "no values": PADDED | {"boxes": torch.zeros(0, 4), "names": []},
    "infinities": PADDED | {"scores": torch.tensor([-torch.inf, torch.nan])},
    "a large side tensor that is too short": LONG | {"token_type_ids": torch.zeros(2, 35_000, dtype=torch.long)},
    "large ids under another name": {"context": make.IDS, "text": LONG["input_ids"].tolist()},
    "two candidates for the ids": {"z": torch.tensor([[1, 1, 7]]), "a": torch.tensor([[1, 5, 7]]), "context": make.IDS},
    "a misspelt fact": IDS_ONLY | {"context": {"bos_tokn_id": 1}},
    "uneven rows with a dtype": {
        "input_ids": [[1, 5, 2], [1, 5, 6]],
        "cu_seqlens": [[0, 3], [0, 1, 3]],
        "dtypes": {"cu_seqlens": "int64"},
    },
    "named batches": {"train": CROSSING | {"pixel_values": PIXELS}, "eval": CROSSING},
    "more than ten batches": [CROSSING] * 12,
    "batches with facts of their own": [IDS_ONLY | {"context": {"bos_token_id": bos}} for bos in (3, 1)],
}


def verdict(batch, context=None, **options):
    return seqviz.check(batch, context, **options).to_dict()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", DUMPS)
def test_dumps(name, suffix, tmp_path):
    expected, path = verdict(DUMPS[name]), tmp_path / f"batch.{suffix}"
    for thing in (DUMPS[name], path, seqviz.pack(DUMPS[name])):
        seqviz.save(thing, path)
        assert verdict(path) == expected


@pytest.mark.parametrize("number", range(len(FAULTS)), ids=lambda number: f"{number}-{FAULTS[number][0]}")
def test_every_planted_fault(number, tmp_path):
    batch, path = FAULTS[number][1], tmp_path / f"batch.{SUFFIXES[number % 4]}"
    expected = verdict(batch)
    for thing in (batch, path):
        seqviz.save(thing, path)
        assert verdict(path) == expected


@pytest.mark.parametrize(
    "key",
    [
        pytest.param(key, marks=[pytest.mark.slow] if key.startswith("large-") else [])
        for key in samples()
        # A file with a changed row is refused by design, and the shard has a test of its own.
        if key not in ("token-rows-changed-row", "token-rows-shard")
    ],
)
def test_every_sample(key, tmp_path):
    batch = seqviz.pack(samples()[key].file.path)
    seqviz.save(batch, tmp_path / "saved")
    assert verdict(tmp_path / "saved") == verdict(batch)


def test_token_rows_that_have_only_lengths_get_ids_in_their_file(tmp_path):
    """The rules about ids then apply too."""
    seqviz.save(config := SAMPLES / "token-rows-shard.yaml", tmp_path / "saved")
    before, after = seqviz.check(config), seqviz.check(tmp_path / "saved")
    assert after == before
    assert set(before.ran) < set(after.ran) and set(before.not_run) <= set(after.not_run)


def test_pixels_are_not_written_but_the_rule_that_needs_their_id_is_listed(tmp_path):
    seqviz.save(DUMPS["pixels"], path := tmp_path / "saved")
    findings = seqviz.check(path)
    assert {each.rule: each.needs for each in findings.not_run}["loss-on-placeholders"] == ("image_token_id",)
    assert findings.unread == ("pixel_values",)
    assert path.stat().st_size < 4000
    with pytest.raises(SeqvizError, match="pixel_values: this was left out"):
        seqviz.check(path, {"keys": {"pixel_values": "labels"}})


def test_the_batch_that_a_scan_keeps():
    batch = CROSSING | {"pixel_values": PIXELS}
    assert verdict(seqviz.scan([batch]).worst()) == verdict(batch)


def test_several_batches_each_keep_their_words(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(9)}, "w0"))
    tokenizer.add_special_tokens(["<image>"])
    rows = [torch.tensor([ids]) for ids in ([1, 3, 2], [1, 9, 8, 2])]
    batches = [{"input_ids": ids, "labels": ids} for ids in rows]
    seqviz.save(batches, tmp_path / "saved", tokenizer=tokenizer)
    assert verdict(tmp_path / "saved") == verdict(batches, tokenizer=tokenizer)
    assert [(each.rule, each.batch) for each in seqviz.check(tmp_path / "saved")] == [("loss-on-placeholders", "1")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_config_in_every_format_and_saved_twice(suffix, tmp_path):
    config, path = SAMPLES / "tiny-video-with-actions.yaml", tmp_path / f"batch.{suffix}"
    for thing in (config, path):
        seqviz.save(thing, path)
        assert verdict(path) == verdict(config)


def test_a_saved_config_that_torch_has_loaded(tmp_path):
    config = SAMPLES / "tokens-prefix-lm.yaml"
    seqviz.save(config, tmp_path / "a.pt")
    seqviz.save(torch.load(tmp_path / "a.pt"), tmp_path / "b")
    assert verdict(tmp_path / "b") == verdict(config)


def test_a_saved_config_is_checked_as_a_dump_once_a_dtype_has_changed(tmp_path):
    seqviz.save(SAMPLES / "tokens-padding-free.yaml", path := tmp_path / "a")
    with safe_open(path, "pt") as file:
        save_file({key: value.long() for key, value in load_file(path).items()}, tmp_path / "b", file.metadata())
    assert {"cu-seqlens-not-int32", "snapshot-stale"} <= {each.rule for each in seqviz.check(tmp_path / "b")}


@pytest.mark.parametrize("contents", [[1], {"a": 1}, {"a": {"dtype": "x", "shape": [-1]}}, {"a": {"shape": []}}])
def test_a_damaged_list_of_keys_is_refused(contents, tmp_path):
    (tmp_path / "a").write_text(json.dumps({"input_ids": [[1, 2]], "seqviz_keys": contents}), encoding="utf-8")
    with pytest.raises(SeqvizError, match="seqviz_keys"):
        seqviz.check(tmp_path / "a")
