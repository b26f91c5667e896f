"""Datasets as people hold them, written by the libraries that they use."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from tests.analysis.planning.test_tables import command, jsonl

datasets = pytest.importorskip("datasets")

LENGTHS = [7, 310, 1100, 45]
FRAME = pd.DataFrame({"name": ["ant", "beetle", "cod", "dormouse"], "length": LENGTHS})
SERIES = pd.Series(LENGTHS)
LINES = jsonl({"length": n} for n in LENGTHS)
WRITERS = {
    "saved": lambda path: datasets.Dataset.from_pandas(FRAME).save_to_disk(path, num_shards=2),
    "a.feather": FRAME.to_feather,
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "a.csv.gz": FRAME.to_csv,
    "a.npy": lambda path: np.save(path, np.array(LENGTHS, dtype=">u2")),
    "a.xlsx": FRAME.to_excel,
    "series.xlsx": SERIES.to_excel,
    "titled.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1, index=False),
    "series.csv": SERIES.to_csv,
    "bare-series.csv": lambda path: SERIES.to_csv(path, index=False),
    "series.json": SERIES.to_json,
    "unnamed.json": SERIES.to_frame().to_json,
    "unnamed.parquet": SERIES.to_frame("n").set_axis([3, 9, 4, 1]).to_parquet,
    "renamed.csv": FRAME.rename(columns={"length": "Größe"}).to_csv,
    "headless.csv": lambda path: FRAME.to_csv(path, header=False, index=False),
    "renamed.jsonl": lambda path: path.write_text(jsonl({"id": n + 9, "size": each} for n, each in enumerate(LENGTHS))),
    "tokens.jsonl": lambda path: path.write_text(jsonl({"text": "a", "toks": [5] * n} for n in LENGTHS)),
} | {
    f"{orient}.json": lambda path, orient=orient: FRAME.to_json(path, orient=orient)
    for orient in ("columns", "index", "records", "split", "table")
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_lengths(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert seqviz.plan(tmp_path / name).dataset.lengths.tolist() == LENGTHS


def test_the_caches_of_map_are_no_shards(tmp_path):
    WRITERS["saved"](tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: {"length": 1})
    assert list(tmp_path.glob("cache-*.arrow")) and seqviz.plan(tmp_path).dataset.lengths.tolist() == LENGTHS


def test_splits_are_never_merged_in_silence(tmp_path):
    parts = {"test": FRAME[3:], "train": FRAME[:3]}
    both = datasets.DatasetDict({name: datasets.Dataset.from_pandas(part) for name, part in parts.items()})
    both.save_to_disk(tmp_path / "saved")
    (tmp_path / "hub").mkdir()
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, part in parts.items():
            part.to_parquet(tmp_path / "hub" / f"{name}-00000-of-00001.parquet")
            part.to_excel(book, sheet_name=name)
    for source in (both, tmp_path / "saved", tmp_path / "hub", tmp_path / "book.xlsx"):
        dataset = seqviz.plan(source).dataset
        assert dataset.lengths.tolist() == LENGTHS[:3] and "train was read, and not test" in dataset.notes[0]
        assert seqviz.plan(source, split="test").dataset.lengths.tolist() == LENGTHS[3:]
        assert seqviz.plan(source, split="train+test").dataset.tokens == sum(LENGTHS)
        with pytest.raises(seqviz.SeqvizError, match="Use one of test, train"):
            seqviz.plan(source, split="dev")


@st.composite
def tokenized(draw):
    rows = []
    for real in draw(st.lists(st.integers(1, 9), min_size=1, max_size=5)):
        left, right = draw(st.integers(0, 2)), draw(st.integers(0, 2))
        size = left + real + right
        labels = draw(st.lists(st.sampled_from([-100, 5]), min_size=size, max_size=size))
        rows.append(
            {"input_ids": [5] * size, "attention_mask": [0] * left + [1] * real + [0] * right, "labels": labels}
        )
    return rows


@settings(max_examples=25)
@given(tokenized())
def test_masks_and_labels_are_honoured(tmp_path_factory, rows):
    tokens = sum(sum(row["attention_mask"]) for row in rows)
    # A real token has loss if the next one has a label.
    pairs = [pair for row in rows for pair in zip(row["attention_mask"], row["labels"][1:], strict=False)]
    loss = sum(real and label >= 0 for real, label in pairs)
    folder = tmp_path_factory.mktemp("rows")
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    pd.DataFrame(rows).to_csv(folder / "a.csv")
    (folder / "a.jsonl").write_text(jsonl(rows))
    for source in (rows, datasets.Dataset.from_list(rows), *folder.iterdir()):
        figures = seqviz.plan(source).to_dict()
        assert (figures["tokens"], figures["loss_share"]) == (tokens, loss / tokens), source


def test_truncation_takes_the_answer_and_a_pack_keeps_its_prompts():
    rows = [{"input_ids": [5] * 10, "completion_mask": [0] * 6 + [1] * 4, "length": 99}]
    assert seqviz.plan(rows, 10).batch(0).layout.loss_count == 4
    assert seqviz.plan(rows, 6, overflow="truncate").to_dict()["loss_share"] <= 1 / 6
    assert seqviz.plan([{"input_ids": [5, 6], "labels": 1}]).to_dict()["loss_share"] == 0.5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"1,640\n2,210\n3,128\n", "1,640 could be the one length 1640, or two columns, 1 and 640"),
        ("a.csv", b"name,length\nd0,10\nd1,15\nd2,12.5\n", "line 4: length: '12.5' has a fraction"),
        ("a.jsonl", b'{"id": 7, "text": "a"}\n{"id": 9, "text": "b"}\n', "no column gives a length"),
        ("a.jsonl", b'{"input_ids": [1, 2], "attention_mask": [1]}\n', "attention_mask: there are 1 values for 2"),
        ("a.jsonl", b'{"input_ids": [1, 2], "attention_mask": [null, 1]}\n', "line 1: attention_mask"),
        ("a.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "gzip file is damaged"),
        ("a.arrow", b"ARROW1\0\0 cut short", "Arrow file is damaged"),
        ("a.npy", b"\x93NUMPY cut short", "array is damaged"),
    ],
)
def test_what_is_unclear_or_damaged_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(seqviz.SeqvizError, match=message):
        seqviz.plan(tmp_path / name)


def test_the_columns_are_named_and_can_be_chosen(capsys, tmp_path):
    (path := tmp_path / "clips.csv").write_text("clip,length,n,height,width\nx,4,5,64,64\ny,6,9,64,96\n")
    out = command(capsys, path)[1]
    assert "Columns read: `length`. Not read: `clip`, `n`" in out and "the shapes are not read" in out
    figures = json.loads(command(capsys, path, "--columns=frames=n,height,width", "--json")[1])
    assert figures["columns"] == {"frames": "n", "height": "height", "width": "width"}
    assert figures["tokens"] == seqviz.plan({"frames": [5, 9], "height": [64, 64], "width": [64, 96]}).dataset.tokens
    assert (
        seqviz.plan(path, columns="n").dataset.tokens
        == seqviz.plan(pd.read_csv(path), columns=["n"]).dataset.tokens
        == 14
    )
    assert "there is no column 'm'" in command(capsys, path, "--columns=m")[2]
    assert "do not go together" in command(capsys, path, "--columns=length,height")[2]


def test_bfd_says_how_it_differs_from_trls_and_matches_it_when_told_to(capsys, tmp_path):
    trl = pytest.importorskip("trl")
    dataset = datasets.Dataset.from_dict({"input_ids": [[5] * n for n in LENGTHS]})
    theirs = [len(ids) for ids in trl.pack_dataset(dataset, 330)["input_ids"]]
    assert seqviz.plan(dataset, 330, overflow="truncate").pack_tokens.tolist() == theirs
    dataset.to_parquet(tmp_path / "a.parquet")
    assert "TRL's bfd truncates" in command(capsys, tmp_path / "a.parquet", "--budget=330")[1]
