import json
import subprocess
import sys

import pytest
from safetensors.torch import load_file

import seqviz
from seqviz.cli import main
from tests.support import ROOT, SAMPLES

POLICY = SAMPLES / "cosmos-policy.yaml"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call


def test_pack_prints_a_summary_json_and_tensors(run, tmp_path):
    expected = seqviz.pack(POLICY).to_dict()
    assert f"{expected['sequence_length']:,} tokens (estimated)" in run("pack", POLICY)[1]
    code, out, _ = run("pack", POLICY, "--json", "-o", tmp_path / "batch.safetensors")
    assert (code, json.loads(out)) == (0, expected)
    assert load_file(tmp_path / "batch.safetensors")["position_ids"].tolist() == expected["position_ids"]


def test_saved_tensors_open_with_the_mask_of_their_config(run, tmp_path):
    config = SAMPLES / "attention-strided-dilated.yaml"
    run("pack", config, "-o", tmp_path / "batch.safetensors")
    assert seqviz.pack(tmp_path / "batch.safetensors").mask(2).count() == seqviz.pack(config).mask(2).count()


def test_diff_exits_with_1_only_if_something_differs(run):
    assert run("diff", POLICY, POLICY)[0] == 0
    code, out, _ = run("diff", POLICY, POLICY, "--variant", "temporal causal", "--json")
    assert (code, json.loads(out)["tokens"]["only_b"]) == (1, 4)
    assert "another order" in run("diff", POLICY, POLICY, "--variant", "temporal causal")[1]


@pytest.mark.parametrize(
    "arguments",
    [
        ("pack", "missing.yaml"),
        ("pack", POLICY, "-o", "missing/out.safetensors"),
        ("pack", POLICY, "--device", "abacus"),
        ("diff", POLICY, POLICY, "--layer", "99"),
        ("report", POLICY, "--variant", "none", "-o", "out.html"),
        ("app", "missing.yaml"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(run, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, error = run(*arguments)
    assert (code, out) == (2, "")
    assert error.strip() and "Traceback" not in error
    assert not list(tmp_path.iterdir())


def test_a_summary_needs_neither_torch_nor_streamlit():
    heavy = "import atexit, sys; atexit.register(lambda: print({'torch', 'streamlit', 'plotly'} & sys.modules.keys()))"
    script = f"{heavy}; from seqviz.cli import main; main(['pack', {str(POLICY)!r}])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).endswith("set()\n")


@pytest.mark.parametrize("command", ["pack", "report"])
def test_an_input_is_never_overwritten(run, command, tmp_path):
    (tmp_path / "a.yaml").write_text(POLICY.read_text())
    (tmp_path / "link").symlink_to(tmp_path / "a.yaml")
    for output in ("a.yaml", "link"):
        code, _, error = run(command, tmp_path / "a.yaml", "-o", tmp_path / output)
        assert (code, "overwritten" in error, (tmp_path / "a.yaml").read_text()) == (2, True, POLICY.read_text())


@pytest.mark.parametrize("options", [["--json"], ["-o", "out"]])
def test_a_batch_at_the_token_limit_is_not_written(run, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text("samples: [{text: 99999000}]")
    code, out, error = run("pack", "a.yaml", *options)
    assert (code, out, "over the limit" in error) == (2, "", True)


def test_diff_and_report_cover_several_modes(run, tmp_path):
    code, out, _ = run("diff", POLICY, "--mode", "temporal causal", "--mode", "patch size", "--json")
    modes = json.loads(out)["modes"]
    assert code == 1 and [mode["name"] for mode in modes[1:]] == ["Variant: temporal causal", "Flip: patch size"]
    assert modes[1]["allowed_pairs"] == seqviz.pack(POLICY, variant="temporal causal").mask().count()
    assert "mask" in modes[1]["differs_in"]
    assert run("diff", POLICY, POLICY, POLICY)[0] == 0
    assert "System: qwen3-vl" in run("diff", POLICY, "--modes")[1]
    assert run("diff", POLICY)[0] == run("diff", POLICY, "--mode", "no such mode")[0] == 2
    assert run("report", POLICY, "--mode", "supertokens", "-o", tmp_path / "modes.html")[0] == 0
    assert "Flip: supertokens" in (tmp_path / "modes.html").read_text(encoding="utf-8")
