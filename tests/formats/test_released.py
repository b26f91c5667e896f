"""What has been released keeps working. The files here are never changed: they stand for what users have."""

import json
from pathlib import Path

import pytest

import seqviz
from seqviz import token_rows
from tests.formats import public

FOLDER = Path(__file__).parent
RELEASED = json.loads((FOLDER / "public-1.json").read_text())


@pytest.fixture(scope="module")
def now():
    return public.described()


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_released_call_takes_what_it_took(name, now):
    before, after = RELEASED["calls"][name], now["calls"][name]
    positional = [each for each in before if each[1] != "KEYWORD_ONLY"]
    assert after[: len(positional)] == positional
    assert [each for each in before if each not in after] == []
    assert [each for each in after if each not in before and each[2] is None] == []


def test_released_flags_and_pages_remain(now):
    assert set(RELEASED["pages"]) <= set(now["pages"])
    for command, flags in RELEASED["commands"].items():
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
