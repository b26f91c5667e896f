"""NVIDIA's published files. They are not ours to ship, so these tests skip where they are absent."""

import pytest

import seqviz
from tests.support import ROOT
from tests.systems.cosmos.importers.support import generated

REAL = ROOT.parent / "shared" / "real-files"
pytestmark = pytest.mark.skipif(not REAL.is_dir(), reason="the published files are absent")


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("t2vs.json", 44_356),
        ("action_policy_robot.json", 1_971),
        ("action_forward_dynamics_batch.jsonl", 13 * 6_300 + 10 * 1_966),
        ("Cosmos3-Nano.yaml", 44_160),
        ("Cosmos3-Edge.yaml", 18_720),
        ("Qwen3-VL-8B-Instruct.json", 44_160),
        ("vision_sft_nano.toml", 44_160),
        ("action_policy_droid_nano.toml", 44_160),
    ],
)
def test_each_opens(name, tokens):
    assert generated(seqviz.pack(REAL / name)) == tokens


def test_the_nano_preset_agrees_with_the_published_model():
    preset = seqviz.pack(REAL / "t2vs.json").config.spec
    files = seqviz.pack(REAL / "t2vs.json", model=[REAL / "Cosmos3-Nano.yaml", REAL / "Qwen3-VL-8B-Instruct.json"])
    for section in ("options", "special_tokens", "model"):
        assert dict(getattr(files.config.spec, section)) == dict(getattr(preset, section))


def test_the_fine_tuning_budget_applies():
    batch = seqviz.pack(REAL / "t2vs.json", model=REAL / "vision_sft_nano.toml")
    assert batch.config.spec.options.max_num_tokens == 45_056
