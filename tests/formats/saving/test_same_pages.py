"""A saved batch reopens with the pages, clocks and panels that the original has."""

import json

import numpy as np
import pytest

import seqviz
from seqviz.core.layout import Modality
from seqviz.core.registry import from_all_systems
from seqviz.formats.dumps.fields import SNAPSHOT_KEY
from seqviz.systems.cosmos.figures.sections import report_sections
from seqviz.systems.cosmos.figures.supertokens import action_slots, slot_case
from seqviz.ui.gallery import samples
from tests.figures.transcripts.support import talk, tokenizer
from tests.formats.released.test_released import FOLDER
from tests.support import SAMPLES

SMALL = [key for key in samples() if not key.startswith(("large-", "token-rows", "faults/"))]


def pages(batch):
    return [page.title for page in from_all_systems("pages") if page.applies(batch.as_packed)]


def clocks(batch):
    return [
        (line.label, line.camera, line.seconds.tolist(), line.times.tolist(), line.origin, line.speed)
        for line in batch.timelines(0)
    ]


def reopened(batch, path):
    seqviz.save(batch, path)
    return seqviz.pack(path)


@pytest.mark.parametrize("key", SMALL)
def test_every_sample(key, tmp_path):
    batch = seqviz.pack(samples()[key].file.path)
    saved = reopened(batch, tmp_path / "saved")
    assert type(saved.as_packed) is type(batch.as_packed)
    assert pages(saved) == pages(batch)
    assert clocks(saved) == clocks(batch)


@pytest.mark.parametrize("suffix", ["safetensors", "pt", "npz", "json"])
def test_every_format_and_saving_twice(suffix, tmp_path):
    batch = seqviz.pack(SAMPLES / "supertokens-training.yaml")
    saved = reopened(reopened(batch, tmp_path / f"a.{suffix}"), tmp_path / f"b.{suffix}")
    assert pages(saved) == ["Supertokens"]
    assert [line.fps for line in saved.timelines(0)] == [12, 12]


def test_a_config_that_needs_its_tokenizer(tmp_path):
    batch = seqviz.pack({"layout": "tokens", "samples": [{"messages": talk("Hi", "Paris.")}]}, tokenizer=tokenizer())
    assert pages(reopened(batch, tmp_path / "saved")) == pages(batch) != []


def test_a_recording(tmp_path):
    import soundfile

    soundfile.write(tmp_path / "tone.wav", np.sin(np.arange(8000) / 9), 16000)
    batch = seqviz.pack(tmp_path / "tone.wav")
    assert pages(reopened(batch, tmp_path / "saved")) == pages(batch) == ["Audio"]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_recipe_that_does_not_give_the_saved_layout_is_not_used(is_damaged, tmp_path):
    files = []
    for name in ("supertokens-training", "tiny-video-with-actions"):
        seqviz.save(SAMPLES / f"{name}.yaml", path := tmp_path / "saved.json")
        files.append(json.loads(path.read_text()))
    files[0][SNAPSHOT_KEY]["recipe"]["files"] = "?" if is_damaged else files[1][SNAPSHOT_KEY]["recipe"]["files"]
    path.write_text(json.dumps(files[0]))
    saved = seqviz.pack(path)
    assert saved.as_packed is saved
    assert saved.mask().dense().equal(seqviz.pack(SAMPLES / "supertokens-training.yaml").mask().dense())


@pytest.mark.parametrize("key", [key for key in SMALL if key.startswith("supertokens-")])
def test_a_layout_tells_what_its_slots_hold(key):
    batch = seqviz.pack(samples()[key].file.path)
    for sample in range(batch.layout.sample_count):
        case = batch.pack.cases[batch.pack.entry_of(sample)]
        assert slot_case(batch.layout, sample) is case
        assert case is None or action_slots(batch.layout, sample) == batch.pack.media.action_slots


def version_1(name):
    return [seqviz.pack(FOLDER / f"snapshot-1-of-{name}.{suffix}") for suffix in ("safetensors", "yaml")]


def test_version_1_supertokens_have_their_page_and_clocks():
    stored, config = version_1("supertokens")
    assert pages(stored) == ["Supertokens"]
    assert clocks(stored) == clocks(config) != []
    (ours,), (theirs,) = report_sections(stored), report_sections(config)
    assert ours == theirs


def test_version_1_cameras_get_their_fields():
    stored, config = version_1("rig")
    assert set(stored.layout.kinds) == set(config.layout.kinds)
    cameras = {(kind.context_name, kind.camera) for kind in stored.layout.kinds if kind.modality is Modality.VISION}
    assert cameras == {(name, number) for name in ("", "control 0") for number in range(3)}


def test_a_label_that_mentions_a_camera_is_no_camera():
    vision = {"latent": [2, 2, 2], "fps": 24, "context": [{"latent": [2, 2, 2], "name": "camera 1"}]}
    batch = seqviz.pack({"preset": "cosmos3-nano", "samples": [{"text": 3, "vision": vision}]})
    assert [(line.label, line.camera) for line in batch.timelines(0)] == [("camera 1 video", None), ("video", None)]
