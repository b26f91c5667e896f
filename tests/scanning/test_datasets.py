import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqviz
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, batches, found, rows

datasets = pytest.importorskip("datasets")

FAULTS = {2: CROSSING, 7: DOUBLE_BOS, 8: CROSSING}
ROWS = [row | {"name": "a, b", "context": "[1] says"} for row in rows(10, FAULTS)]
FRAME = pd.DataFrame(ROWS)
LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)
WRITERS = {
    "saved": lambda path: datasets.Dataset.from_list(ROWS).save_to_disk(path, num_shards=3),
    "a.parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path, row_group_size=4),
    "a.feather": FRAME.to_feather,
    "a.jsonl": lambda path: path.write_text(LINES),
    "wide.jsonl": lambda path: path.write_text(LINES, "utf-16"),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "a.json.gz": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "records.json": lambda path: FRAME.to_json(path, orient="records"),
    "array.jsonl": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "a.json": FRAME.to_json,
    "a.csv": FRAME.to_csv,
    "a.xlsx": FRAME.to_excel,
}


def figures(run):
    summary = run.to_dict()
    return found(run), *(summary[key] for key in ("batches", "tokens", "loss_share", "attention_pairs", "unreadable"))


@pytest.fixture(scope="module")
def wanted():
    return figures(seqviz.scan(batches(10, FAULTS), FACTS))


@pytest.mark.parametrize("name", WRITERS)
def test_a_dataset_scans_the_same_however_it_was_saved(name, tmp_path, wanted):
    WRITERS[name](tmp_path / name)
    assert figures(seqviz.scan(tmp_path / name, FACTS)) == wanted
    assert found(seqviz.scan(tmp_path / name, FACTS, limit=5)) == {CROSSING: (1, 2)}


@pytest.mark.parametrize(
    "held",
    [
        lambda dataset: dataset.with_format("torch"),
        lambda dataset: dataset.to_iterable_dataset(),
        lambda dataset: dataset.select(range(9, -1, -1)).select(range(9, -1, -1)),
        lambda dataset: datasets.Dataset.from_dict({"n": range(10)}).with_transform(lambda some: dataset[some["n"]]),
        lambda dataset: dataset.to_pandas(),
        lambda dataset: dataset.data.table,
    ],
)
def test_a_dataset_in_memory(held, wanted):
    assert figures(seqviz.scan(held(datasets.Dataset.from_list(ROWS)), FACTS)) == wanted


def test_rows_of_uneven_length_make_one_batch(wanted):
    model_config = FACTS | {"attn_implementation": "sdpa", "use_cache": False}
    run = seqviz.scan(datasets.Dataset.from_list(ROWS), model_config, batch_size=4)
    assert figures(run) == ({CROSSING: (2, 0), DOUBLE_BOS: (1, 1)}, 3, *wanted[2:])
    assert "rows 4 to 7" in str(run)


def test_splits_are_never_merged_in_silence(tmp_path):
    both = datasets.DatasetDict(test=datasets.Dataset.from_list(ROWS[2:3]), train=datasets.Dataset.from_list(ROWS[:2]))
    both.save_to_disk(tmp_path)
    for source in (both, tmp_path):
        run = seqviz.scan(source, FACTS)
        assert run.to_dict()["batches"] == 2 and "not test" in str(run)
        assert found(seqviz.scan(source, FACTS, split="test")) == {CROSSING: (1, 0)}


def test_an_array_has_a_row_of_ids_in_each_line(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[1, 5, 6, 2], [1, 1, 6, 2], [1, 5, 2, 0]], dtype=np.uint16))
    run = seqviz.scan(tmp_path / "ids.npy", FACTS)
    assert (found(run), run.to_dict()["tokens"]) == ({DOUBLE_BOS: (1, 1)}, 11)


def test_rows_that_trl_packed_are_read_as_its_collator_gives_them():
    trl = pytest.importorskip("trl")
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    ids = [[1, *range(3, 3 + n), 2] for n in (9, 2, 5, 7, 3, 4)]
    dataset = trl.pack_dataset(datasets.Dataset.from_dict({"input_ids": ids, "labels": ids}), 16)
    collate = DataCollatorForLanguageModeling(0, padding_free=True)
    assert figures(seqviz.scan(dataset, FACTS)) == figures(seqviz.scan([collate([row]) for row in dataset], FACTS))


def test_bad_lines_and_shards_are_named_and_the_rest_is_scanned(tmp_path):
    (tmp_path / "part-0.jsonl").write_text(LINES.replace("\n", '\n{"input_ids": [1,\n', 1))
    (tmp_path / "part-1.parquet").write_bytes(b"PAR1 cut short")
    (tmp_path / "part-2.jsonl").write_text(LINES)
    summary = seqviz.scan(tmp_path, FACTS).to_dict()
    assert [each["name"] for each in summary["unreadable_batches"]] == ["part-0.jsonl, row 1", "part-1.parquet"]
    assert found(summary)[CROSSING] == (4, 3)


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", '{"text": "a"}\n{"text": "b"}\n'), ("a.csv", "length\n5\n7\n")]
)
def test_a_dataset_without_ids_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(seqviz.SeqvizError, match="Tokenize the dataset first"):
        seqviz.scan(tmp_path / name)
