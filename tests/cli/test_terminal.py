"""No text from a user's file reaches a terminal with a control character in it, or on a line of its own."""

import json
import logging
import pickle
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.cli import main
from seqviz.core.escaping import visible

TEXT = "a\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e\nforged"
ROWS = {"input_ids": [[1, 5, 2, 1, 6, 2]], "labels": [[1, 5, 2, 1, 6, 2]], "position_ids": [[0, 1, 2, 0, 1, 2]]}
CONTEXT = {"model_type": TEXT, "framework": TEXT, "token_strings": {"5": TEXT}, "pad_token_id\x1b": 0}
MESSAGES = [{"role": TEXT, "content": TEXT}, {"role": "assistant", "content": TEXT}]
FILES = {
    "dump": ROWS | {"name": TEXT, "description": TEXT, TEXT: [1, 2], "context": CONTEXT},
    "kernel": ROWS | {"context": {"attn_implementation": TEXT, "layer_types": [TEXT]}},
    "several batches": {TEXT: ROWS, "other": ROWS},
    "guessed ids": {TEXT: [[1, 5, 2]], "context": {}},
    "refused dump": {TEXT: {"input_ids": [[1.5]]}},
    "config": {"name": TEXT, "description": TEXT, "samples": [{"name": TEXT, "text": TEXT}]},
    "refused config": {"samples": [{TEXT: 1}]},
    "conversation": {"layout": "tokens", "samples": [{"messages": MESSAGES}]},
    "request": {"model_mode": "text2image", "name": TEXT, "prompt": TEXT, TEXT: 1},
}


def assert_harmless(printed):
    assert printed
    assert {sign for sign in printed if unicodedata.category(sign) in ("Cc", "Cf")} <= {"\n"}
    assert not any(line.startswith("forged") for line in printed.splitlines())


@pytest.fixture(params=FILES)
def path(request, tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / "b\x1b[2J.json"
    path.write_text(json.dumps(FILES[request.param]), encoding="utf-8")
    return path


def printed_by(capfd, *arguments):
    with pytest.raises(SystemExit):
        main([str(argument) for argument in arguments])
    return "".join(capfd.readouterr())


def test_commands(path, tmp_path, capfd):
    (other := tmp_path / "other.json").write_text(json.dumps(FILES["config"] | {"name": "b"}), encoding="utf-8")
    for arguments in (
        ["check", path],
        ["check", path, "--json"],
        ["check", path, "--against", other],
        ["check", path, path],
        ["pack", path],
        ["show", path],
        ["diff", path, other],
        ["scan", path.parent, "-o", tmp_path / "run"],
        ["scan", tmp_path / "run"],
        ["plan", path, "--budget", 64],
    ):
        assert_harmless(printed_by(capfd, *arguments))


def test_the_columns_of_a_table(tmp_path, capfd):
    (path := tmp_path / "rows.jsonl").write_text(f"{json.dumps({'length': 3, TEXT: 1})}\n" * 3, encoding="utf-8")
    assert_harmless(printed_by(capfd, "plan", path, "--budget", 64))


@pytest.mark.parametrize("call", ["pack", "read_config", "check", "transcript", "scan"])
def test_results_and_errors(path, call):
    try:
        result = getattr(seqviz, call)(path.parent if call == "scan" else path)
    except SeqvizError as error:
        result = error
    assert_harmless(f"{result}\n{result!r}")


def test_the_parts_of_a_verdict():
    findings = seqviz.check({TEXT: FILES["dump"], "other": ROWS})
    parts = [findings.summary(), *findings.gaps(), *map(str, findings.not_run)]
    parts += [f"{finding.message} {finding.fix}" for finding in findings]
    assert_harmless("\n".join(parts))
    assert "\\x1b[2J" in findings[0].message


@pytest.mark.parametrize("name", ["dump", "several batches", "guessed ids", "refused dump"])
def test_log_lines(name, caplog):
    with caplog.at_level(logging.INFO):
        list(seqviz.watch([FILES[name]]))
    assert_harmless("\n".join(caplog.messages))


def test_an_error_keeps_its_lines_on_the_way_from_another_process():
    assert str(pickle.loads(pickle.dumps(SeqvizError(["a\nb", "c"])))) == "a↵b\nc"


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_line_without_controls(text):
    shown = visible(text)
    assert visible(shown) == shown and len(shown.splitlines()) <= 1
    assert not any(unicodedata.category(sign) in ("Cc", "Cs") for sign in shown)
