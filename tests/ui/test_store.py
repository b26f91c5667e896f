"""A tab's store of work, without a browser."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.token_rows import save_rows
from seqviz.ui.state import entries, tabs
from seqviz.ui.state.uploads import problems_with, take_files
from seqviz.ui.state.workspace import Workspace
from tests.systems.token_rows.files import even_rows, flip, place_of

DUMP = File.of_text("batch.json", '{"input_ids": [[5, 6, 7]], "labels": [[5, 6, 7]]}')


def config(tokens):
    return f"samples: [{{text: {tokens}}}]\n"


def holding(*files):
    space = Workspace()
    space.open_sample("tiny-noise-mask")
    take_files(space, files)
    return space


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["upload", "bad upload", "edit", "bad edit", "sample", "pack", "select"]), max_size=30))
def test_no_order_of_actions_loses_a_text_that_the_user_did_not_replace(actions):
    space, expected = holding(), set()
    for number, action in enumerate(actions, 1):
        text = config(number) + "oops: 1\n" * action.startswith("bad")
        if action.endswith("upload"):
            take_files(space, [File.of_text("config.yaml", text)])
        elif action.endswith("edit"):
            expected.discard(space.editor_file().text())
            space.edit(text)
        elif action == "sample":
            space.open_sample("tiny-noise-mask")
        elif action == "pack":
            space.open(seqviz.pack({"name": f"Pack {number}", "samples": [{"text": 1}]}))
        else:
            space.select(list(space.entries.by_id)[number % len(space.entries)])
        if action.endswith(("upload", "edit")):
            expected.add(text)
    space = space.copy()
    found = {draft.file.text() for draft in space.unopened.values()}
    for entry in space.entries:
        space.select(entry.id)
        found.add(space.editor_file().text())
    assert expected <= found
    assert len(space.batches) == len(space.entries)


def test_a_full_tab_refuses_an_upload_and_packs_only_evict_each_other(monkeypatch):
    monkeypatch.setattr(entries, "MOST_WITH_WORK", 3)
    space = holding(*(File.of_text(f"{number}.yaml", config(number)) for number in range(1, 5)))
    assert "4.yaml: this tab already holds 3" in space.messages.of("")[0]
    for number in range(30):
        space.open(seqviz.pack({"name": f"Pack {number}", "samples": [{"text": 1}]}))
    assert list(space.batches)[:3] == ["1.yaml", "2.yaml", "3.yaml"]
    assert len(space.batches) <= 4 + entries.MOST_WITHOUT_WORK


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"length\n5\n"),
        ("a.CSV", "length\n5\n".encode("utf-16")),
        ("lengths.txt", b"5\n6\n7\n"),
        ("export", b"id;length\r\n1;5\r\n2;6\r\n"),
        ("a.json", b"[5, 6, 7]"),
        ("a.json", b'{"length": [5, 6, 7]}'),
        ("a.jsonl", b'{"length": 5}\n{"length": 6}\n'),
    ],
)
def test_a_table_goes_to_plan(name, content):
    space = holding(file := File(name, content))
    assert (space.inbox, space.next_page, space.draft, space.messages.of("")) == ({"Plan": (file,)}, "Plan", None, ())


@pytest.mark.parametrize("text", ["samples:\n  - vison: 1\n", '{"samples": [{"text": 1},,]}', "[options]\na = 1\n"])
def test_a_faulty_config_goes_to_the_editor_whatever_its_name(text):
    space = holding(File.of_text("mine.txt", text))
    assert (space.inbox, space.draft.file.text()) == ({}, text)


def test_a_models_config_goes_to_the_dump_beside_it_and_typed_facts_stand():
    model = File.of_text("config.json", json.dumps({"model_type": "llama", "pad_token_id": 1, "bos_token_id": None}))
    space = holding(model, DUMP)
    assert (space.batch.name, space.batch.model_config.pad_token_id) == ("batch.json", 1)
    space.override({"pad_token_id": "9", "bos_token_id": "5"})
    take_files(space, [model])
    assert (space.batch.model_config.pad_token_id, space.batch.model_config.bos_token_id) == (9, 5)
    assert "pad_token_id is 1, but what you typed stands" in space.messages.notices[-1]


def test_a_changed_token_row_opens_in_the_app_and_nowhere_else(tmp_path):
    save_rows(even_rows(rows=5, width=10), path := tmp_path / "rows.safetensors")
    flip(path, place_of(path, "token_ids", 37))
    batch = holding(File.at_path(path)).batch
    assert (batch.changed, [finding.rule for finding in batch.findings]) == ([3], ["token-row-changed"])
    assert problems_with([File.at_path(path)]) == ()
    for call in (seqviz.pack, seqviz.check):
        with pytest.raises(SeqvizError, match="row 3 was changed"):
            call(path)


def test_only_the_latest_closed_tabs_are_kept_and_every_open_one(monkeypatch):
    now, connected = [0.0], {"open"}
    store = tabs.Tabs(connected.__contains__, lambda: now[0])
    store.put("open", holding(DUMP), "open")
    for number in range(tabs.MOST_CLOSED_TABS + 2):
        now[0] += 1
        store.put(str(number), holding(DUMP), "closed")
    now[0] += tabs.GRACE_SECONDS + 1
    store.put("other", Workspace(), "open")
    assert [store.take(secret) is not None for secret in ("0", "1", "2", "open")] == [False, False, True, True]
    assert store.take("2") is not None  # a second reload may come before the tab has its new secret

    monkeypatch.setattr(tabs, "MOST_CLOSED_BYTES", 1)
    store.put("other", Workspace(), "open")
    assert (store.take("9"), store.take("open").batch.name) == (None, "batch.json")


def test_a_duplicated_tab_changes_only_its_own_copy():
    space = holding(File.of_text("a.yaml", config(3)))
    twin = space.copy()
    twin.edit(config(4))
    twin.choices["b"] = "x"
    assert (space.editor_file().text(), space.choices) == (config(3), {})
