"""No sample is dropped on a guess."""

import json

import pandas as pd
import pytest

import seqviz
from tests.analysis.planning.test_tables import command, jsonl

LENGTHS = [150, 250, 310, 400]
ROWS = [(f"d{number}", length) for number, length in enumerate(LENGTHS)]
NAMED = list(zip(["ant", "beetle", "cod", "dormouse"], LENGTHS, strict=True))


def table(*rows):
    return "name,length\n" + "".join(f"{name},{value}\n" for name, value in rows)


@pytest.fixture
def read(tmp_path):
    def dataset(text, **options):
        (tmp_path / "a.csv").write_text(text, "utf-8")
        return seqviz.plan(tmp_path / "a.csv", **options).dataset

    return dataset


@pytest.mark.parametrize("title", ["", "Pages\n\n", "# Exported today\n"])
def test_a_row_that_starts_with_a_hash_is_a_sample(read, title):
    dataset = read(title + table(("# Setup", 150), ("Intro", 250), ('"# Count"', 310), ("#4", 400)))
    assert (dataset.lengths.tolist(), dataset.notes) == (LENGTHS, ())


@pytest.mark.parametrize("text", [table(("a", 5)) + "# b\n", "length\n5\n# 7\n", "5\n6\n#7\n"])
def test_a_row_with_a_hash_and_no_length_is_refused(read, text):
    with pytest.raises(seqviz.SeqvizError, match="line 3"):
        read(text)


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([*ROWS, ("Total", 1110), ("Average", 277.5)], [6, 7]),
        ([*ROWS, ("Mittel", 278), ("Max", 400), ("Summe", '"1,110"')], [6, 7, 8]),
        ([*ROWS, ("Count", 4), ("Min", 150), ("Max", 400)], [6, 7, 8]),
        ([*ROWS, ("平均", 277.5)], [6]),
        ([*NAMED, ("yhteensä", 1110)], [6]),
        ([("All", 1110), *ROWS], [2]),
        ([*ROWS[:2], ("Subtotal", 400), *ROWS[2:], ("Subtotal", 710), ("Grand Total", 1110)], [4, 7, 8]),
        ([*ROWS[:2], ("Web total", 400), *ROWS[2:], ("Books total", 710), ("TOTAL:", 1110)], [4, 7, 8]),
    ],
)
def test_a_labelled_summary_is_left_out_and_named(read, rows, lines):
    dataset = read(table(*rows))
    assert dataset.lengths.tolist() == LENGTHS
    for line, note in zip(lines, dataset.notes, strict=True):
        assert f"line {line} is a" in note and "was left out" in note


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ([*ROWS, ("d4", 1110)], "line 6 is the sum of the rows above, but counts"),
        ([("web", 10), ("web", 20), ("web", 30), ("books", 20)], ""),
        ([("web", 10), ("web", 20), ("books", 30)], ""),
        ([*NAMED, ("emu", 278)], ""),
        ([*NAMED, ("Total recall", 900)], ""),
        ([*NAMED, ("total", 90)], "line 6 is labelled 'total', but counts"),
        ([("Ann", 20), ("Max", 20), ("Zoe", 15)], "line 3 is labelled 'Max', but counts"),
    ],
)
def test_a_sample_is_not_taken_for_a_summary(read, rows, note):
    dataset = read(table(*rows))
    assert dataset.lengths.tolist() == [length for _, length in rows]
    assert note in dataset.notes[0] if note else not dataset.notes


@pytest.mark.parametrize(
    ("text", "line", "value"),
    [
        (table(*ROWS, ("", ""), ("", 1110)), 7, 1110),
        (table(*NAMED, ("emu", 1110)), 6, 1110),
        (table(*ROWS, ("Total", 2000)), 6, 2000),
        (table(*ROWS, ("Max", 35)), 6, 35),
        ("150\n250\n310\n400\n1110\n", 5, 1110),
        (jsonl({"length": length} for length in [*LENGTHS, 1110]), 5, 1110),
    ],
)
def test_an_unclear_row_is_refused_until_the_user_chooses(read, text, line, value):
    with pytest.raises(seqviz.SeqvizError, match=f"line {line} .*--summary-rows drop.*--summary-rows keep"):
        read(text)
    assert read(text, summary_rows="keep").lengths.tolist() == [*LENGTHS, value]
    dataset = read(text, summary_rows="drop")
    assert dataset.lengths.tolist() == LENGTHS and f"line {line} " in dataset.notes[0]


def test_the_command_takes_the_choice_for_parquet_too(capsys, tmp_path):
    pd.DataFrame({"length": [*LENGTHS, 1110]}).to_parquet(path := tmp_path / "a.parquet")
    code, _, error = command(capsys, path)
    assert code == 2 and "row 5 is the sum" in error
    assert json.loads(command(capsys, path, "--summary-rows=drop", "--json")[1])["tokens"] == 1110
    assert "Use auto, keep or drop" in command(capsys, path, "--summary-rows=yes")[2]


def test_every_value_in_memory_is_a_sample():
    assert seqviz.plan([*LENGTHS, 1110]).dataset.tokens == 2220


def test_rows_after_a_summary_keep_their_lines(read):
    with pytest.raises(seqviz.SeqvizError, match="line 5: a clip needs"):
        read("name,frames,height,width\na,1,64,64\nb,5,64,64\nSubtotal,6,,\nc,9,8,64\n")
