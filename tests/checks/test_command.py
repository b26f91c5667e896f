"""`seqviz check`, configs, and a dump held against its config."""

import json
import subprocess
import sys

import pytest

import seqviz
from seqviz.checks.against import differences
from seqviz.cli import main
from tests.checks.builders import changed
from tests.support import SAMPLES

CONFIG = SAMPLES / "tiny-video-with-actions.yaml"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["check", *map(str, arguments)])
    return stopped.value.code, capsys.readouterr()


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("faults/double-bos.json", [], 1),
        ("faults/fully-masked-rows.json", [], 0),
        ("faults/fully-masked-rows.json", ["--strict"], 1),
        ("tiny-video-with-actions.yaml", ["--strict"], 0),
        ("attention-grid-leak.yaml", [], 1),
        ("absent.pt", [], 2),
    ],
)
def test_exit_codes(capsys, name, options, code):
    assert run(capsys, SAMPLES / name, *options)[0] == code


def test_json_and_a_context_file(capsys, tmp_path):
    (tmp_path / "batch.json").write_text('{"input_ids": [[5, 6, 7], [1, 1, 7]]}')
    (tmp_path / "config.json").write_text('{"bos_token_id": null, "text_config": {"bos_token_id": 1}, "layers": 2}')
    code, printed = run(capsys, tmp_path / "batch.json", "--json")
    assert code == 0
    result = json.loads(printed.out)
    assert (result["findings"], result["unread"]) == ([], [])
    assert {each["rule"]: each["needs"] for each in result["not_run"] if each["needs"] != ["labels"]} == {
        "double-bos": ["bos_token_id"],
        "bos-inside-document": ["bos_token_id"],
        "padding-inside-sequence": ["pad_token_id"],
        "documents-not-separated": ["eos_token_id"],
    }
    code, printed = run(capsys, tmp_path / "batch.json", "--json", "--context", tmp_path / "config.json")
    (finding,) = json.loads(printed.out)["findings"]
    assert code == 1
    assert list(finding) == ["rule", "severity", "message", "fix", "row", "tokens"]
    assert (finding["rule"], finding["row"], finding["tokens"]) == ("double-bos", 1, [1])


def rules(config):
    return {each.rule for each in seqviz.check(seqviz.pack(config)) if each.severity != "note"}


def test_rules_on_configs():
    special = {"special_tokens": {"bos_token_id": 0}}
    assert rules(special | {"samples": [{"text": {"ids": [0, 5]}}]}) == {"double-bos"}
    assert rules(special | {"samples": [{"text": {"length": 4}}]}) == set()
    rows = [{"prompt": 3, "answer": 2}, {"prompt": 4}]
    assert rules({"layout": "tokens", "samples": rows}) == {"all-labels-ignored"}
    joined = {"layout": "tokens", "options": {"mode": "concatenated", "train_on_prompt": True}, "samples": rows}
    assert rules(joined) == {"cross-document-leak", "positions-not-reset", "label-crosses-boundary"}


def test_a_dump_against_its_config(capsys, tmp_path):
    batch = seqviz.pack(CONFIG)
    seqviz.save(batch.sequence(), tmp_path / "same.pt")
    assert run(capsys, tmp_path / "same.pt", "--against", CONFIG)[0] == 0

    tensors = batch.tensors()
    noisy = int(tensors["vision.mse_loss_indexes"][2])
    tensors = changed(changed(tensors, "position_ids", (1, slice(20, 23)), 9), "vision.timesteps", 2, 0.125)
    seqviz.save(tensors, tmp_path / "other.pt")
    code, printed = run(capsys, tmp_path / "other.pt", "--against", CONFIG, "--json")
    found = {each["field"]: (each["token"], each["count"]) for each in json.loads(printed.out)["differences"]}
    assert (code, found) == (1, {"height position": (20, 3), "timestep": (noisy, 1)})


def test_the_first_difference_is_named_in_its_row(tmp_path):
    def rows(*answers):
        return seqviz.pack({"layout": "tokens", "samples": [{"prompt": [5], "answer": each} for each in answers]})

    seqviz.save(rows([6, 7], [6, 9]), tmp_path / "dump")
    found = differences(seqviz.pack(tmp_path / "dump"), rows([6, 7], [6, 8], [4]))
    assert [(each.field, each.row, each.token, each.yours, each.ours) for each in found] == [
        ("label", 1, 1, "9", "8"),
        ("token id", 1, 2, "9", "8"),
        ("length", 1, 2, "6 tokens", "9 tokens"),
    ]


def test_checking_a_json_dump_does_not_load_torch():
    code = "import sys, seqviz; assert seqviz.check('samples/faults/double-bos.json'); print('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=SAMPLES.parent).stdout
        == "False\n"
    )
