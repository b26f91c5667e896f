"""The reader that `plan` and `scan` share, against Python's own writers."""

import csv
import gzip
import io
import json
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqviz import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tables import cells_of, delimited, open_table, records
from seqviz.scanning.rows import rows_of_file, tensors_of


def rows_in(text, start=0, stop=None):
    """Each row's line, with its cells that are not missing."""
    reader = open_table(
        File.of_text("a", text), lambda headers: [0] if headers[:1] == ["n"] else [], lambda data: [data]
    )
    found = []
    for chunk in reader.chunks(lambda header: True, start, stop):
        columns = {name: cells_of(chunk.columns[name]) for name in chunk.columns.column_names}
        for row, line in enumerate(chunk.numbers):
            found.append((line, {name: cells[row] for name, cells in columns.items() if cells[row] is not None}))
    return found


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text('a#,"\n', max_size=5), max_size=2), max_size=8), st.integers(1, 40), st.integers(0, 3))
def test_cells_and_lines_are_those_that_the_csv_module_wrote(rows, block_size, start):
    stream, wanted = io.StringIO("n,x,y\n"), []
    stream.seek(0, io.SEEK_END)
    for number, cells in enumerate(rows):
        line = stream.getvalue().count("\n") + 1
        wanted.append((line, dict(zip("nxy", [str(number), *cells, "", ""], strict=False))))
        csv.writer(stream, lineterminator="\n").writerow([number, *cells])
    with patch.object(delimited, "BLOCK_SIZE", block_size):
        assert rows_in(stream.getvalue(), start, start + 5) == wanted[start : start + 5]


VALUES = st.one_of(
    st.integers(0, 9), st.booleans(), st.just(0.5), st.just("1,234"), st.lists(st.integers(0, 9), max_size=3)
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES), min_size=2, max_size=6), st.integers(1, 80))
def test_records_of_any_keys_and_types_come_back(rows, block_size):
    with patch.object(records, "BLOCK_SIZE", block_size):
        found = rows_in("\n\n".join(map(json.dumps, rows)))
    assert found == [(2 * number + 1, row) for number, row in enumerate(rows)]


@pytest.mark.parametrize("rest", ["7,c\n", '7,"c"\n'])
def test_a_stray_quote_never_swallows_rows(rest):
    with pytest.raises(SeqvizError, match="line 3: a quote"):
        rows_in('n,x\n4,a\n5,"open\n6,b\n' + rest)


@pytest.mark.parametrize(("header", "line"), [("", '{"input_ids": [5, 6, 7]}\n'), ("input_ids\n", '"[5, 6, 7]"\n')])
def test_the_first_rows_are_scanned_without_reading_the_rest(header, line):
    cut_short = File("a.gz", gzip.compress((header + line * 400_000).encode())[:-20])
    assert [tensors_of(row)["input_ids"].tolist() for row in rows_of_file(cut_short, 0, 2)] == [[5, 6, 7]] * 2


def test_a_tensor_is_moved_to_the_host_before_numpy_reads_it():
    class OnDevice(torch.Tensor):
        def __array__(self, *arguments, **options):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    row = {"input_ids": [5, 6, 7], "labels": [5, 6, 7], "seq_lengths": [2, 1]}
    tensors = tensors_of({name: torch.tensor(values).as_subclass(OnDevice) for name, values in row.items()})
    assert (tensors["position_ids"].tolist(), tensors["labels"].tolist()) == ([0, 1, 0], [-100, 6, -100])
