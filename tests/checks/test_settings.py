"""Ignoring rules, changing their severities and adding one's own, in every place that checks."""

import ast
import json
import sys

import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.checks.settings import built_in_names
from seqviz.rules import Problem, rule
from seqviz.testing import assert_ok
from tests.scanning.support import CROSSING, DOUBLE_BOS, batches, command, packed
from tests.scanning.support import FACTS as SPECIAL_IDS
from tests.support import ROOT

CONTEXT = SPECIAL_IDS | {"model_type": "llama"}


@rule("seven-has-loss", "warning")
def seven_has_loss(tokens):
    yield Problem("The model is trained to write 7.", tokens.targets == 7, "Mask it.")


def severities(findings):
    return {finding.rule: finding.severity for finding in findings}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a pyproject.toml two folders above the current one."""
    (tmp_path / "tests" / "data").mkdir(parents=True)
    (tmp_path / "tests" / "pyproject.toml").write_text("[tool.other]\nname = 'seqviz'\n")
    monkeypatch.chdir(tmp_path / "tests" / "data")
    return lambda text, encoding="utf-8": (tmp_path / "pyproject.toml").write_text(text, encoding=encoding)


def test_an_ignored_rule_does_not_count_and_the_verdict_says_so():
    batch = packed(0, CROSSING)
    assert not seqviz.check(batch, CONTEXT).passed()
    findings = seqviz.check(batch, CONTEXT, ignore=[CROSSING, DOUBLE_BOS])
    assert findings.passed(strict=True) and findings == []
    assert findings.to_dict()["ignored"] == {DOUBLE_BOS: 0, CROSSING: 1}
    assert "2 ignored" in findings.summary() and f"ignored [{CROSSING}], which has 1 finding" in str(findings)
    assert CROSSING not in findings.ran


def test_ignoring_one_fault_hides_no_other():
    batch = packed(0, CROSSING)
    batch["input_ids"][0, 1] = 1
    assert not seqviz.check(batch, CONTEXT, ignore=CROSSING).passed()


def test_a_severity_can_be_raised_or_lowered():
    lowered = seqviz.check(packed(0, CROSSING), CONTEXT, severities={CROSSING: "warning"})
    assert lowered.passed() and not lowered.passed(strict=True)
    assert f"severity of [{CROSSING}] set to warning" in str(lowered)
    misspelt = CONTEXT | {"vocab_size": 64, "padding_sid": "left"}
    assert seqviz.check(packed(0), misspelt).passed()
    assert not seqviz.check(packed(0), misspelt, severities={"context-key-unknown": "error"}).passed()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ignore": ["double_bos"]}, "ignore: there is no rule 'double_bos'. Did you mean `double-bos`"),
        ({"ignore": 3}, "ignore: there is no rule 3"),
        ({"severities": {"dobule-bos": "note"}}, "severities: there is no rule"),
        ({"severities": {DOUBLE_BOS: "off"}}, "Use error, warning or note"),
        ({"severities": [DOUBLE_BOS]}, "Give a map"),
        ({"ignore": DOUBLE_BOS, "severities": {DOUBLE_BOS: "note"}}, "Keep one of the two"),
        ({"rules": [len]}, "'len' is no rule"),
        ({"rules": "no_such_module"}, "cannot be imported"),
        ({"rules": rule(DOUBLE_BOS)(lambda tokens: ())}, "already a rule"),
    ],
)
@pytest.mark.parametrize("call", [seqviz.check, seqviz.scan, seqviz.watch])
def test_bad_settings_are_refused(call, settings, message):
    with pytest.raises(SeqvizError, match=message):
        call(packed(0), CONTEXT, **settings)


def test_every_finding_in_the_source_can_be_ignored():
    """A new name belongs in `OTHER_FINDINGS` (checks/settings.py), or in its system's `findings`."""
    names = set()
    for path in (ROOT / "seqviz").rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        if "Finding(" in text and "compare" not in path.parts:  # a comparison's notes are in no verdict
            calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call) and node.args]
            firsts = [call.args[0] for call in calls if getattr(call.func, "id", "") == "Finding"]
            names |= {first.value for first in firsts if isinstance(first, ast.Constant)}
    assert len(names) > 40 and names - built_in_names() == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_projects_settings_apply_and_a_call_wins(project, encoding):
    project(f'[tool.seqviz]\nignore = ["{CROSSING}"]\nseverities = {{ {DOUBLE_BOS} = "note" }}\n', encoding)
    assert seqviz.check(packed(0, CROSSING), CONTEXT).ignored == {CROSSING: 1}
    assert severities(seqviz.check(packed(0, DOUBLE_BOS), CONTEXT)) == {DOUBLE_BOS: "note"}
    assert seqviz.check(packed(0, DOUBLE_BOS), CONTEXT, ignore=DOUBLE_BOS) == []
    assert not seqviz.check(packed(0, CROSSING), CONTEXT, severities={CROSSING: "error"}).passed()
    project("[project]\nname = 'seqviz-user'\n")
    assert not seqviz.check(packed(0, CROSSING), CONTEXT).passed()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.seqviz]\nignore = ['nope']", r"pyproject.toml: \[tool.seqviz\]: ignore: there is no rule 'nope'"),
        ("[tool.seqviz]\nignores = []", "unknown key `ignores`. Did you mean `ignore`"),
        ("[tool.seqviz]\nignore = [", "pyproject.toml: this is not valid TOML"),
        ("[tool]\nseqviz = 1", "must be a table"),
    ],
)
def test_a_bad_project_file_is_refused_with_its_path(project, text, message):
    project(text)
    with pytest.raises(SeqvizError, match=message):
        seqviz.check(packed(0), CONTEXT)


def test_the_commands_take_the_settings(tmp_path, capsys):
    dump = tmp_path / "dumps" / "a.safetensors"
    dump.parent.mkdir()
    seqviz.save(packed(0, CROSSING), dump, CONTEXT)
    assert command(capsys, "scan", dump.parent, "-o", tmp_path / "run")[0] == 1
    for arguments in (["check", dump], ["scan", dump.parent], ["scan", tmp_path / "run"]):
        code, output, _ = command(capsys, *arguments, "--ignore", f"{DOUBLE_BOS},{CROSSING}", "--json")
        assert (code, json.loads(output)["ignored"]) == (0, {DOUBLE_BOS: 0, CROSSING: 1})
        code, output, _ = command(capsys, *arguments, "--severity", f"{CROSSING}=note")
        assert code == 0 and f"severity of [{CROSSING}] set to note" in output
        code, _, problem = command(capsys, *arguments, "--ignore", "crosses")
        assert code == 2 and f"Did you mean `{CROSSING}`?" in problem
        assert command(capsys, *arguments)[0] == 1


def test_a_scan_and_a_watch_take_the_settings(tmp_path):
    loader = batches(5, {1: CROSSING, 3: CROSSING})
    run = seqviz.scan(loader, CONTEXT, ignore=CROSSING, output=tmp_path, progress=False)
    assert run.passed() and f"ignored [{CROSSING}], which has findings in 2 batches" in str(run)
    assert seqviz.scanning.load(tmp_path).to_dict() == run.to_dict()
    watched = seqviz.watch(loader, CONTEXT, every=1, stop_on_error=True, severities={CROSSING: "warning"})
    assert len(list(watched)) == 5 and watched.run.to_dict()["severities"] == {CROSSING: "warning"}


def test_a_users_rule_is_reported_by_row_and_can_be_configured(project):
    batch = {"input_ids": [[1, 5, 6, 2], [1, 7, 7, 2]], "labels": [[-100, 5, 6, 2], [-100, 7, 7, 2]]}
    (finding,) = seqviz.check(batch, rules=[seven_has_loss])
    assert (finding.rule, finding.severity, finding.row, finding.tokens) == ("seven-has-loss", "warning", 1, (0, 1))
    assert seqviz.check(batch, rules=sys.modules[__name__], ignore="seven-has-loss").ignored == {"seven-has-loss": 1}
    project(f'[tool.seqviz]\nrules = ["{__name__}"]\nseverities.seven-has-loss = "error"')
    assert severities(seqviz.check(batch)) == {"seven-has-loss": "error"}
    assert seqviz.scan([batch], progress=False).is_faulty()


def test_a_users_rule_that_cannot_look_does_not_pass():
    needs_pad = rule("needs-pad")(lambda tokens: [Problem("Pad.", tokens.ids == tokens.context("pad_token_id"))])
    batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
    assert seqviz.check(batch, rules=needs_pad).missing == ("pad_token_id",)
    assert seqviz.check(batch, {"pad_token_id": 0}, rules=needs_pad).passed(strict=True)


def test_a_users_rule_cannot_write_to_the_batch():
    @rule("writes")
    def writes(tokens):
        tokens.ids[0] = 9

    with pytest.raises(ValueError, match="read-only"):
        seqviz.check(packed(0), rules=writes)


@pytest.mark.parametrize(("result", "message"), [("text", "Yield"), (Problem("Far.", [999]), "does not have")])
def test_a_users_rule_that_gives_nonsense_is_named(result, message):
    with pytest.raises(SeqvizError, match=message):
        seqviz.check(packed(0), rules=rule("nonsense")(lambda tokens: [result]))


def test_assert_ok_checks_one_batch_and_scans_several(tmp_path):
    assert isinstance(assert_ok(packed(0), CONTEXT), seqviz.Findings)
    assert assert_ok(iter(batches(3)), CONTEXT, limit=2).to_dict()["batches"] == 2
    words = CONTEXT | {"token_strings": {1: "<s>"}}
    with pytest.raises(AssertionError, match=rf"(?s)Set the label.*\[{CROSSING}\] row 0, token 7: id 1, “<s>”"):
        assert_ok(packed(0, CROSSING, lengths=[7, 9]), words)
    with pytest.raises(AssertionError, match=rf"\[{CROSSING}\] batch 2, row 0, token 7: id 1"):
        assert_ok([*batches(2), packed(0, CROSSING, lengths=[7, 9])], CONTEXT)

    seqviz.save(packed(0, DOUBLE_BOS), tmp_path / "a.safetensors", CONTEXT)
    for path in (tmp_path, tmp_path / "a.safetensors"):
        assert_ok(path, severities={DOUBLE_BOS: "warning"})
        assert_ok(path, strict=True, ignore=DOUBLE_BOS)
        with pytest.raises(AssertionError, match=DOUBLE_BOS):
            assert_ok(path, strict=True, severities={DOUBLE_BOS: "warning"})


def test_assert_ok_fails_on_what_was_not_checked():
    with pytest.raises(AssertionError, match="could not be read"):
        assert_ok([packed(0), "no such file"], CONTEXT)
    with pytest.raises(SeqvizError, match="Did you mean `tokenizer`"):
        assert_ok(packed(0), tokeniser=None)
