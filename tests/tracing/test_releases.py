"""A verdict is about one release of transformers. .ci/oldest also runs this file under the oldest that we support."""

import sys
import tomllib

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import seqviz
from seqviz.core.model import release
from seqviz.formats.dumps.architectures import releases
from tests.support import ROOT

LEAK = "cross-document-leak"
FLAT = {"input_ids": torch.tensor([[11, 12, 13, 14, 15, 16]]), "position_ids": torch.tensor([[0, 1, 2, 0, 1, 2]])}
DOCUMENT = [0, 0, 0, 1, 1, 1]
LEAK_IN_4_57 = ("qwen2_moe", "olmoe", "granitemoe", "phimoe", "stablelm", "nemotron", "persimmon", "gptj", "codegen")


def context(model_type, **more):
    kernel = "eager" if model_type in ("gptj", "codegen") else "sdpa"
    return {"model_type": model_type, "attn_implementation": kernel, "use_cache": False, **more}


@pytest.fixture
def install(monkeypatch):
    """Pretend that this release is installed, or with "", that none is."""

    def pretend(version):
        monkeypatch.delitem(sys.modules, "transformers", raising=False)
        monkeypatch.setattr(release, "_in_metadata", lambda: version)

    return pretend


@pytest.mark.parametrize("key", ["transformers_release", "transformers_version"])
def test_the_stated_release_decides_and_is_named(key):
    for name in LEAK_IN_4_57:
        assert seqviz.check(FLAT, context(name, **{key: "4.57.6"})).verdict == "failed", name
        assert seqviz.check(FLAT, context(name, **{key: "5.27.1"})).verdict == "passed", name
    findings = seqviz.check(FLAT | {key: "4.57.6"}, context("gemma2"))
    assert findings.verdict == "passed" and "gemma2 in transformers 4.57.6" in str(findings)


def test_the_release_is_named_for_a_given_mask_too():
    mask = torch.block_diag(*[torch.ones(3, 3).tril()] * 2).bool()[None, None]
    findings = seqviz.check(FLAT | {"attention_mask": mask}, context("llama", transformers_release="4.57.6"))
    assert findings.verdict == "passed" and "llama in transformers 4.57.6" in str(findings)


@pytest.mark.parametrize(
    "saved",
    [
        {"architectures": ["OlmoeForCausalLM"], "model_type": "olmoe"},
        {"model_type": "olmoe", "hidden_act": "silu"},
        {"model_type": "olmoe", "hidden_act": "silu", "text_config": {"transformers_version": "5.27.1"}},
        {"eos_token_id": 2},
    ],
)
def test_the_release_that_saved_a_config_is_not_the_one_that_runs_it(saved, install):
    install("4.57.6")
    batch, saved = FLAT | context("olmoe"), saved | {"transformers_version": "5.27.1"}
    assert seqviz.check(batch, saved).verdict == "failed"
    assert seqviz.check(batch, saved | {"transformers_release": "5.27.1"}).verdict == "passed"


@pytest.mark.parametrize("version", ["4.57.9", "5.27.2", "5.28.0.dev0", "../5.27.1"])
@pytest.mark.parametrize("name", ["llama", "olmoe", "gemma2"])
def test_a_release_without_a_table_neither_passes_nor_fails(name, version, install):
    install(version)
    findings = seqviz.check(FLAT, context(name))
    assert findings.verdict == "incomplete" and f"transformers {version}" in findings.summary()


def test_what_an_architecture_is_holds_without_a_release(install):
    install("")
    assert seqviz.check(FLAT, context("llama")).missing == ("transformers_release",)
    assert seqviz.check(FLAT, context("mamba")).verdict == "failed"
    assert seqviz.check({"input_ids": FLAT["input_ids"]}, context("llama")).verdict == "passed"
    assert seqviz.pack(FLAT).with_context({"model_type": "bert"}).model_config.is_causal is False


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
@pytest.mark.parametrize("elsewhere", ["5.27.1", ""])
def test_a_saved_batch_keeps_the_release_that_it_was_saved_under(suffix, elsewhere, install, tmp_path):
    install("4.57.6")
    seqviz.save(FLAT, tmp_path / f"batch{suffix}")
    install(elsewhere)
    findings = seqviz.check(tmp_path / f"batch{suffix}", context("olmoe"))
    assert findings.verdict == "failed" and "transformers 4.57.6" in str(findings)


@pytest.mark.parametrize(("version", "verdict"), [("4.57.6", True), ("5.27.1", False)])
def test_only_later_releases_split_a_row_whose_positions_start_above_zero(version, verdict):
    batch = FLAT | {"position_ids": FLAT["position_ids"] + 2}
    stated = context("llama", attn_implementation="flash_attention_2", transformers_release=version)
    assert (LEAK in {finding.rule for finding in seqviz.check(batch, stated)}) == verdict


def test_a_miniature_does_not_speak_for_another_release():
    installed = pytest.importorskip("transformers").__version__
    config = {"model_type": "llama", "num_hidden_layers": 1}
    own = seqviz.check(seqviz.trace(config, FLAT, {"use_cache": False}))
    assert own.verdict == "passed" and f"transformers {installed}" in str(own)
    other = seqviz.check(seqviz.trace(config, FLAT, {"use_cache": False, "transformers_release": "4.40.0"}))
    assert other.verdict == "incomplete" and "transformers 4.40.0" in other.summary()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LEAK_IN_4_57, "gemma2", "llama"])
def test_the_installed_releases_table_and_miniature_agree_with_gradients(name):
    from seqviz.tracing.miniature import miniature
    from tests.tracing import truth

    installed = pytest.importorskip("transformers").__version__
    if installed not in releases():
        pytest.skip(f"transformers {installed} has no table")
    stated = context(name, attn_implementation="eager")
    config = {"model_type": name, "num_hidden_layers": 2}
    small = miniature(config, "eager")
    with small.running():
        leaks = truth.leaks(truth.dependence(small.model, FLAT | {"use_cache": False}), DOCUMENT)
    if installed.startswith("4.57."):
        assert leaks == (name in LEAK_IN_4_57)
    expected = "failed" if leaks else "passed"
    assert seqviz.check(FLAT, stated).verdict == expected
    assert seqviz.check(seqviz.trace(config, FLAT, stated)).verdict == expected


def requirements_in(name):
    lines = (ROOT / name).read_text(encoding="utf-8").splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def test_ci_installs_the_lowest_release_of_every_stated_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    stated = [*requirements_in("requirements.txt"), *map(Requirement, project["optional-dependencies"]["models"])]
    pinned = {
        canonicalize_name(pin.name): next(iter(pin.specifier)).version
        for name in (".ci/oldest.txt", ".ci/oldest-alone.txt")
        for pin in requirements_in(name)
    }
    for requirement in stated:
        for lowest in (part.version for part in requirement.specifier if part.operator == ">="):
            # An older torch has no small build on PyPI, so it is tried by hand.
            if requirement.name == "transformers":
                assert pinned["transformers"].startswith(lowest.rpartition(".")[0] + ".")
            elif requirement.name != "torch":
                assert Requirement(f"x=={lowest}").specifier.contains(pinned[canonicalize_name(requirement.name)])
