import hashlib
import json
import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import seqviz
from seqviz import SeqvizError
from seqviz import token_rows as tr
from seqviz.cli import main
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from seqviz.formats.safe_writing import safetensors_bytes
from seqviz.systems.token_rows import opening as reader
from seqviz.systems.token_rows.file import open_content
from seqviz.systems.token_rows.window import WINDOW_ROWS, WINDOW_TOKENS, window_batch
from tests.systems.token_rows.files import even_rows, flip, place_of

# Written by the first release. Every later one must open it, so it is never written again.
VERSION_1 = Path(__file__).parents[2] / "formats" / "released" / "token-rows-1.safetensors"
PAIRS = [([3, 10, 17], [24, 31]), ([38], [45]), ([52], [59, 66, 73])]


def pairs_of(rows):
    return [(rows.prompt_ids(row).tolist(), rows.answer_ids(row).tolist()) for row in range(len(rows))]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "rows.safetensors").write_bytes(VERSION_1.read_bytes())
    return tmp_path / "rows.safetensors"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "large.safetensors"
    tr.save_rows(even_rows(rows=40_000, width=250), path)
    flip(path, place_of(path, "token_ids", 31_234 * 250 + 7))
    return path


def test_a_version_1_file_still_opens():
    file = tr.open_rows(VERSION_1)
    file.verify()
    rows = file.rows()
    assert pairs_of(rows) == PAIRS
    assert (rows.global_cursor_start, rows.row_authority_index.tolist()) == (40, [0, 0, 1])
    assert rows.task_intent_targets.tolist() == [[1, 0], [0, 1], [0.25, -0.5]]
    assert seqviz.pack(VERSION_1).to_dict()["training_rows"][1]["target_ids"] == [-100, 45]


def test_the_digests_are_those_that_the_manual_defines():
    stored = load_file(VERSION_1)
    names = ("prompt_lengths", "prompt_sha256", "window_sha256", "row_authority_index", "task_intent_targets")
    for row, (prompt, answer) in enumerate(PAIRS):
        message = b"".join(stored[name][row].tobytes() for name in names) + np.int32(prompt + answer).tobytes()
        assert hashlib.sha256(b"seqviz.token_rows.row.v1\0" + message).digest() == stored["row_sha256"][row].tobytes()
    table = hashlib.sha256(stored["row_sha256"].tobytes()).digest()
    message = struct.pack("<2Qq", 3, 11, 40) + table + stored["authority_sha256"].tobytes()
    assert stored["table_sha256"].tobytes() == table
    assert stored["header_sha256"].tobytes() == hashlib.sha256(b"seqviz.token_rows.header.v1\0" + message).digest()


ids = st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=5)


@settings(max_examples=30)
@given(st.lists(st.tuples(ids, ids), min_size=1, max_size=8), st.data())
def test_any_range_of_rows_comes_back(tmp_path, pairs, data):
    tr.save_rows(tr.TokenRows.from_pairs(pairs), tmp_path / "rows")
    start = data.draw(st.integers(0, len(pairs) - 1))
    stop = data.draw(st.integers(start + 1, len(pairs)))
    assert pairs_of(tr.open_rows(tmp_path / "rows").rows(start, stop)) == pairs[start:stop]


def test_every_changed_byte_is_refused():
    content = VERSION_1.read_bytes()
    for place in range(len(content)):
        for bit in (1, 128):
            with pytest.raises(SeqvizError, match=r"^rows: "):
                open_content("rows", content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :]).verify()


def test_every_truncation_is_refused():
    content = VERSION_1.read_bytes()
    for size in range(len(content)):
        with pytest.raises(SeqvizError, match="cut short"):
            open_content("rows", content[:size])
    for size in (60, len(content) - 1):
        with pytest.raises(SeqvizError, match=r"rows\.safetensors: the file is cut short"):
            open_file(File("rows.safetensors", content[:size]), PackContext())


@pytest.mark.parametrize(
    ("tensor", "element", "named"),
    [
        ("token_ids", 6, "row 1 was"),
        ("prompt_lengths", 2, "row 2 was"),
        ("window_sha256", 5, "row 0 was"),
        ("task_intent_targets", 3, "row 1 was"),
        ("row_sha256", 70, "row 2 was"),
        ("row_offsets", 2, "rows 1 and 2 were"),
    ],
)
def test_verifying_names_the_row(path, tensor, element, named):
    flip(path, place_of(path, tensor, element))
    for read in (tr.open_rows(path).verify, tr.open_rows(path).rows, lambda: seqviz.pack(path)):
        with pytest.raises(SeqvizError, match=f"rows.safetensors: {named} changed"):
            read()


def test_rows_that_are_swapped_with_their_digests_are_refused(path):
    tr.save_rows(even_rows(rows=2, width=4), path)
    stored = load_file(path)
    stored["token_ids"] = np.roll(stored["token_ids"], 4)
    stored["row_sha256"] = stored["row_sha256"][::-1].copy()
    save_file(stored, path, {"seqviz_token_rows": "1"})
    with pytest.raises(SeqvizError, match="reordered"):
        tr.open_rows(path).verify()


def test_a_later_version_is_named(path):
    save_file(load_file(VERSION_1), path, {"seqviz_token_rows": "2"})
    with pytest.raises(SeqvizError, match=r"version '2'.*Upgrade"):
        seqviz.pack(path)


def test_other_files_are_left_to_other_readers(tmp_path):
    save_file({"token_ids": np.arange(4)}, tmp_path / "dump")
    assert not reader.recognises(File.at_path(tmp_path / "dump"))
    assert not reader.recognises(File("a.json", json.dumps({"abc": {"seqviz_token_rows": 1}}).encode()))
    with pytest.raises(SeqvizError, match="not a token-row file"):
        tr.open_rows(tmp_path / "dump")


def test_a_file_that_shrinks_while_open_is_refused_instead_of_read(path):
    file = tr.open_rows(path)
    os.truncate(path, 0)
    with pytest.raises(SeqvizError, match="cut short while it was open"):
        file.rows()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SeqvizError, match="No space left"):
        tr.save_rows(even_rows(rows=2, width=4), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == VERSION_1.read_bytes()


def test_writing_over_an_open_file_does_not_disturb_its_reader(path):
    file, mode = tr.open_rows(path), path.stat().st_mode
    tr.save_rows(even_rows(rows=2, width=4), path)
    assert (pairs_of(file.rows()), len(tr.open_rows(path)), path.stat().st_mode) == (PAIRS, 2, mode)


def test_a_large_file_opens_as_a_window_without_being_read_whole(large):
    tracemalloc.start()
    batch = seqviz.pack(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.stat().st_size / 2
    assert batch.window == range(WINDOW_ROWS)
    assert [finding.rule for finding in batch.findings] == ["token-rows-window"]
    assert tr.open_rows(large).rows(39_999).token_ids[-1] == 40_000 * 250 - 1
    assert tr.open_rows(large).changed_rows() == [31_234]


def test_check_and_diff_look_past_the_window(large, tmp_path, capsys):
    for name, rows in (("a", 30_000), ("b", 30_001)):
        tr.save_rows(even_rows(rows=rows, width=4), tmp_path / name)
    for arguments, code in ((["check", large], 2), (["diff", tmp_path / "a", tmp_path / "b"], 1)):
        with pytest.raises(SystemExit, match=str(code)):
            main([str(argument) for argument in arguments])
    out, error = capsys.readouterr()
    assert "row 31234 was changed" in error and "differ elsewhere" in out


def test_a_window_shows_a_changed_row_and_does_not_launder_it(large):
    batch = window_batch(tr.open_rows(large), 31_234, PackContext())
    assert batch.findings[0].message.startswith("Row 31234 was changed")
    assert batch.findings[0].tokens[0] == 1_234 * 250
    saved = safetensors_bytes(batch.tensors(), batch.metadata())
    assert open_content("window", saved).changed_rows() == [1_234]


def test_long_rows_make_a_shorter_window_that_still_holds_the_row(tmp_path):
    tr.save_rows(even_rows(rows=5, width=WINDOW_TOKENS // 2), tmp_path / "long")
    file = tr.open_rows(tmp_path / "long")
    assert [window_batch(file, row, PackContext()).window for row in (1, 2, 4)] == [range(2), range(2, 4), range(4, 5)]
    assert torch.equal(window_batch(file, 4, PackContext()).rows.token_ids, file.rows(4).token_ids)
