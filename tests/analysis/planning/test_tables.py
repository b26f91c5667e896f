import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import seqviz
from seqviz.cli import main

LENGTHS = [12, 1234, 500]
IDS = [list(range(length)) for length in LENGTHS]


@pytest.fixture
def read(tmp_path):
    def dataset(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return seqviz.plan(tmp_path / name).dataset

    return dataset


def jsonl(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


SAVED = {
    "plain": "length\n12\n1234\n500\n",
    "other columns": 'text,length\n"a, b\nc",12\nd,1234\ne,500',
    "semicolons": "id;length\na;12\nb;1234\nc;500\n",
    "tabs": 'note\tnum_tokens\n5" disk\t12\nb\t1234\nc\t500\n',
    "stray quotes": 'Exported\nnote\tlength\n"Hi" she said\t12\nb\t1234\nc\t500\n',
    "aligned": "id   length\na        12\nb      1234\nc       500\n",
    "markdown": "| id | length |\n|---|---:|\n| a | 12 |\n| b | 1234 |\n| c | 500 |\n",
    "title": "Sample length by clip\nExported today,,\n\nid,length\na,12\nb,1234\nc,500\n",
    "title that names a column": "Lengths\n\nid,length\na,12\nb,1234\nc,500\n",
    "letter case": "ID, Num Tokens \na, 12\nb, 1234\nc, 500\n",
    "empty rows": "\nid,length\n\na,12\n,\nb,1234\n  \nc,500\n,\n",
    "quoted thousands": 'id,length\na,12\nb,"1,234"\nc,500\n',
    "thousands in one column": "length\n12\n1,234\n500\n",
    "thousands by point": "id;length\na;12\nb;1.234\nc;500\n",
    "thousands by space": "id;length\na;12\nb;1\u202f234\nc;500\n",
    "decimals": "id;length\na;12,0\nb;1234.000\nc;500.000\n",
    "total": "id,length\na,12\nb,1234\nc,500\nTotal,1746\n",
    "header again": "id,length\na,12\nid,length\nb,1234\nc,500\n",
    "utf-16": "id\tlength\r\né\t12\r\nb\t1234\r\nc\t500\r\n".encode("utf-16"),
    "byte-order mark": "length,id\r\n12,é\r\n1234,b\r\n500,c\r\n".encode("utf-8-sig"),
    "windows-1252": "id;length\né;12\nb;1\xa0234\nc;500\n".encode("cp1252"),
    "ids": pd.DataFrame({"input_ids": IDS}).to_csv(),
    "bare lines": "12\n1,234\n\n500\n",
    "bare lines under a title": "My sample sizes\n12\n1234\n500\n",
    "bare list": "12,1234,500",
    "bare list with spaces": "12 1234 500\n",
    "bare list over lines": "12, 1,234,\n500\n",
    "json list": "[12,\n 1234, 500]",
    "json records": json.dumps([{"length": n} for n in LENGTHS], indent=1),
    "json columns": json.dumps({"length": LENGTHS}),
    "jsonl": jsonl({"length": n, "text": "a"} for n in LENGTHS),
    "jsonl as people write it": '{"Length": 12}\n\n{"length": "1,234"}\n{"num_tokens": 500.0}\n',
    "jsonl ids": jsonl({"input_ids": ids, "position_ids": ids} for ids in IDS),
    "jsonl lists": jsonl(IDS),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form]).lengths.tolist() == LENGTHS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,length\na,12\n\nb,abc\n", "table.csv: line 4: length: 'abc' is not a number"),
        ('id,length\n"a\nb",12\nc,-3\n', "line 4: length: '-3' is out of range"),
        ("id,length\na,12.5\n", "line 2: length: '12.5' has a fraction"),
        ("id,length\na,2048\nb,12.500\n", "line 3: length: 12.500 has a fraction"),
        ("id,length\na,12.000\nb,5.000\n", "line 2: length: 12.000 could be 12 or 12000"),
        ("id,length\na,12\nb,\n", "line 3: there is no value for length"),
        ("length\n12\nNaN\n", "line 3: there is no value for length"),
        ("id,length\na,1,234\n", "line 2: it has 3 cells under a header of 2"),
        ('length,text\n5,"open\n6,b\n7,c\n', "line 2: a quote"),
        ("length,Length\n1,2\n", "two columns are called `length`"),
        ("age,size\n7,12\n", r"no column gives a length or a shape \(found 'age', 'size'\)"),
        ("12\nabc\n14\n", "line 2: length: 'abc' is not a number"),
        ("1;12\n2;14\n", "line 1: there are several columns and no header"),
        ("length\n", "no samples"),
        ("", "no samples"),
        ('input_ids\n"[1 2 ... 9]"\n', "line 2: input_ids"),
        ('{"length": 5}\n{"length": true}\n', "line 2: length: True is not a number"),
        ('{"length": 5}\n\n{"text": "a"}\n', "line 3: no column gives"),
        ('{"length": 5}\n{"length": \n', "line 2, column"),
        ('{"length": 5}\n{"text_length": 5}\n', "line 2: some rows give lengths and some shapes"),
        ("frames,height,width\n1,64,64\n\n9,8,64\n", "line 4: a clip needs a height and a width of at least 16"),
        ("frames,height,width\n1,64,64\n2000000,20000,20000\n", "line 3: this sample is over the limit"),
        (b"PAR1 cut short", "damaged or cut short"),
        (b"PK\x03\x04", "workbook"),
        (b"id,length\na\0b,12\nc,5\n\n", "not a text file, or a damaged one"),
    ],
)
def test_a_bad_value_is_reported_with_its_row(read, content, message):
    with pytest.raises(seqviz.SeqvizError, match=message):
        read(content)


def test_bad_values_are_reported_together_up_to_a_number(read):
    with pytest.raises(seqviz.SeqvizError) as error:
        read("length\n" + "x\n" * 100)
    assert len(error.value.problems) == 21


def test_what_was_assumed_is_noted(read):
    assert "line 3 has 1.234, read as 1234" in read(SAVED["thousands by point"]).notes[0]
    assert "line 5 is a total" in read(SAVED["total"]).notes[0]
    assert "length 0 are dropped: 1, the first being sample 1" in read("length\n4\n0\n").notes[0]
    assert "captions count as empty" in read("frames,height,width\n1,64,64\n").notes[0]
    assert "images. The first is table.csv: line 3" in read("frames,height,width\n5,64,64\n,64,64\n").notes[0]


def test_shapes_may_leave_out_what_a_sample_lacks(read):
    csv = "Frames,Height (px),Width (px),Text Length,action_steps\n5,64,64,3,4\n,64,96,1,\n,,,9,\n"
    records = [
        {"frames": 5, "height": 64, "width": 64, "text_length": 3, "action_steps": 4},
        {"height": 64, "width": 96, "text_length": 1},
        {"text_length": 9},
    ]
    assert read(csv).lengths.tolist() == read(jsonl(records)).lengths.tolist() == [8 + 5 + 4, 6 + 3, 10]


def test_a_cosmos_dataset_has_a_sample_for_each_window(read, tmp_path):
    windows = [
        {"start_frame": 0, "end_frame": 92, "temporal_interval": 1, "caption": "a red cube"},
        {"start_frame": 10, "end_frame": 26, "temporal_interval": 2, "caption": ""},
    ]
    record = {"uuid": "a", "vision_path": "a.mp4", "width": 320, "height": 192, "t2w_windows": windows}
    dataset = read(jsonl([record] * 2))
    assert dataset.lengths.tolist() == [24 * 60 + 5, 3 * 60 + 2] * 2
    assert "estimated" in dataset.notes[0]
    pq.write_table(pa.Table.from_pylist([record] * 2), tmp_path / "a.parquet")
    assert seqviz.plan(tmp_path / "a.parquet").dataset.lengths.tolist() == dataset.lengths.tolist()
    with pytest.raises(seqviz.SeqvizError, match=r"line 2: t2w_windows\[0\]: give start_frame"):
        read(jsonl([record, record | {"t2w_windows": [{"start_frame": 5, "end_frame": 1}]}]))


@pytest.mark.parametrize(
    "text",
    [
        "samples:\n- text: 4\n  repeat: 2",
        '{"samples": [{"text": 4, "repeat": 2}]}',
        "[[samples]]\ntext = 4\nrepeat = 2",
    ],
)
def test_a_config_is_a_dataset(read, text):
    assert read(text, "config").lengths.tolist() == [5, 5]


@pytest.mark.parametrize(
    "columns",
    [{"length": LENGTHS}, {"input_ids": IDS}, {"Length": ["12", "1,234", "500"]}, {"length": [12.0, 1234.0, 500.0]}],
)
def test_parquet_is_read_without_its_other_columns(tmp_path, columns):
    path = tmp_path / "table.parquet"
    pq.write_table(pa.table({"text": ["a" * 99, "b", "c"], **columns}), path, compression="none")
    text, data = pq.ParquetFile(path).metadata.row_group(0).column(0), bytearray(path.read_bytes())
    data[4 : 4 + text.total_compressed_size] = b"\xff" * text.total_compressed_size
    path.write_bytes(data)
    assert seqviz.plan(path).dataset.lengths.tolist() == LENGTHS


def test_a_folder_is_read_in_the_order_of_its_shards(tmp_path):
    for name, lengths in {"part-10": [500], "part-2": [12, 1234], "_temporary": [7]}.items():
        pq.write_table(pa.table({"length": lengths}), tmp_path / f"{name}.parquet")
    (tmp_path / "dataset_info.json").write_text("{}")
    assert seqviz.plan(tmp_path).dataset.lengths.tolist() == LENGTHS
    pq.write_table(pa.table({"length": [1, None]}), tmp_path / "part-11.parquet")
    with pytest.raises(seqviz.SeqvizError, match=r"part-11\.parquet: row 2: there is no value"):
        seqviz.plan(tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        LENGTHS,
        IDS,
        np.array(LENGTHS, dtype=np.uint16),
        torch.tensor(LENGTHS),
        pd.Series(LENGTHS, index=[7, 8, 9]),
        pd.DataFrame({"input_ids": IDS}),
        pa.table({"num_tokens": LENGTHS}),
        {"length": LENGTHS},
        [{"length": n} for n in LENGTHS],
    ],
    ids=lambda source: type(source).__name__,
)
def test_values_in_memory(source):
    assert seqviz.plan(source).dataset.lengths.tolist() == LENGTHS


def test_a_hugging_face_dataset_is_read_as_it_was_selected():
    dataset = pytest.importorskip("datasets").Dataset.from_dict({"input_ids": IDS}).select([2, 0])
    assert seqviz.plan(dataset).dataset.lengths.tolist() == [500, 12]


@pytest.mark.parametrize("source", [None, 5, [], [1, "x"], [1, None], [10**30], np.ones((2, 2)), {"length": 4}])
def test_other_values_are_refused(source):
    with pytest.raises(seqviz.SeqvizError):
        seqviz.plan(source)


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["plan", *map(str, arguments)])
    return end.value.code, *capsys.readouterr()


def test_the_command_prints_json_and_writes_the_assignment(capsys, tmp_path):
    (table := tmp_path / "a.csv").write_text(SAVED["plain"])
    code, out, _ = command(capsys, table, "--budget=1000", "--ranks=1", "--json", "-o", tmp_path / "out.parquet")
    wanted = {"samples": 3, "tokens": 1746, "packs": 1, "fill": 0.512, "dropped": 1, "idle": 0}
    assert (code, {key: json.loads(out)[key] for key in wanted}) == (0, wanted)
    assert pq.read_table(tmp_path / "out.parquet")["pack"].to_pylist() == [0, None, 0]


def test_the_command_compares_strategies(capsys, tmp_path):
    (table := tmp_path / "a.csv").write_text(SAVED["plain"])
    code, out, _ = command(capsys, table, "--budget=1000", "--compare")
    assert code == 0
    assert all(part in out for part in ("3 samples, 1,746 tokens", "wrapped", "1 (1,234 tokens)", "does best"))


def test_the_command_refuses_with_exit_2(capsys, tmp_path):
    (table := tmp_path / "a.csv").write_text("length\nx\n")
    assert command(capsys, table, "--budget=10") == (
        2,
        "",
        "a.csv: line 2: length: 'x' is not a number. Give a whole number.\n",
    )
    assert "dataset itself" in command(capsys, table, "-o", table)[2]
