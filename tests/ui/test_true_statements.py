"""The pages say only what was checked."""

import numpy as np
import pytest

import seqviz
from seqviz.analysis.attention.reach import sources
from seqviz.analysis.compare.changes import Comparison
from seqviz.checks.against import differences
from seqviz.core.layout import Modality
from seqviz.core.layout.items import grids_of
from seqviz.core.layout.timeline import drift, head_start, target_video
from seqviz.figures.kit.scale import scale_of
from tests.support import SAMPLES
from tests.ui.tab import Tab

CLIP = {"latent": [3, 2, 2], "fps": 24}
SOUND = {"frames": 9, "fps": 25}
ALIGNED = {"sound_base_temporal_compression_factor": 4}


def cosmos(*samples, **options):
    return seqviz.pack({"preset": "cosmos3-nano", "options": options, "samples": list(samples)})


def said_of(a, b):
    return " ".join(Comparison(a, b).sentences())


def test_two_captions_of_one_length_are_not_the_same_tokens():
    cat, dog = cosmos({"text": "a cat"}), cosmos({"text": "a dog"})
    assert said_of(cat, dog) == "A caption differs: A has “a cat”, and B has “a dog”."
    assert "the same tokens" in said_of(cat, cosmos({"text": "a cat"}))
    assert "ids were not compared" in said_of(cat, cosmos({"text": 2}))


def test_two_conversations_of_one_shape_are_not_the_same_tokens():
    def chat(answer):
        messages = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": answer}]
        return seqviz.pack({"layout": "tokens", "samples": [{"messages": messages}]})

    assert "the same tokens" not in said_of(chat("cat"), chat("dog"))


def test_an_estimated_length_is_no_fault_of_the_dump(tmp_path):
    seqviz.save(cosmos({"text": 3, "vision": CLIP}).tensors(), tmp_path / "dump.json")
    dump = seqviz.pack(tmp_path / "dump.json")
    with pytest.raises(seqviz.SeqvizError, match=r"estimated.*not compared.*tokenizer"):
        differences(dump, cosmos({"text": "a cat", "vision": CLIP}))
    longer_clip = cosmos({"text": "a black cat", "vision": CLIP | {"latent": [4, 2, 2]}})
    assert "length" in [difference.field for difference in differences(dump, longer_clip)]


def drift_notes(batch):
    return [finding for finding in batch.findings if finding.rule.endswith("clock-drift")]


def test_sound_that_starts_before_its_target_video_is_out_of_step():
    batch = cosmos({"text": 2, "vision": CLIP | {"context": [{"latent": [13, 2, 2]}]}, "sound": SOUND}, **ALIGNED)
    layout, timelines = batch.layout, batch.timelines(0)
    first_sound = layout.segments.start[layout.segments.modality == Modality.SOUND][0]
    times = layout.positions(layout.tokens(np.array([first_sound, grids_of(layout, 0)[-1].starts[0]])))[0]
    assert times[0] - times[1] == -13 == drift(timelines[-1], target_video(timelines))
    assert "sound starts 13 positions before its target video" in drift_notes(batch)[0].message


@pytest.mark.parametrize("path", [*SAMPLES.glob("supertokens-*"), *SAMPLES.glob("multiview-*")], ids=lambda p: p.stem)
def test_streams_that_start_together_have_no_head_start(path):
    timelines = seqviz.pack(path).timelines(0)
    others = [timeline for timeline in timelines if timeline.modality is not Modality.VISION]
    assert [head_start(timeline, target_video(timelines)) for timeline in others] == [0] * len(others)


def test_the_note_on_clocks_covers_every_sample():
    in_step, too_fast = ({"text": 2, "vision": CLIP, "action": {"steps": 8, "fps": fps}} for fps in (6, 24))
    (note,) = drift_notes(cosmos(in_step, too_fast | {"repeat": 3}, enable_fps_modulation=False))
    assert "In sample 1" in note.message and "2 other samples" in note.message
    assert note.fix == "Turn on enable_fps_modulation."


def test_the_note_on_clocks_does_not_advise_what_is_on():
    (note,) = drift_notes(cosmos({"text": 2, "vision": CLIP, "sound": {"frames": 9}}, **ALIGNED))
    assert note.fix.startswith("Give the sound an fps")


def test_on_a_rig_the_future_is_a_later_frame_of_any_camera():
    layout = seqviz.pack(SAMPLES / "multiview-tiny.yaml").layout
    cameras = grids_of(layout, 0)  # three of the control, then three of the target
    token = cameras[4].frame_span(1)[0]
    reached = np.sort(np.concatenate([camera.indexes().ravel() for camera in cameras]))
    origins = sources(layout, token, reached)
    assert set(origins.later_frames) == {index for camera in cameras for index in range(*camera.frame_span(2))}
    assert not len(origins.later_parts)


def test_plan_opens_on_the_commands_strategy_and_old_links_keep_theirs():
    tab = Tab("Plan", sample="tiny-noise-mask", plan_budget="100", plan_data="batch")
    assert tab.app.selectbox("plan-strategy").value == tab.address["plan_strategy"] == "cosmos"
    tab = Tab("Home", sample="tiny-noise-mask").upload(("mine.csv", b"length\n45056\n45056\n"))
    assert tab.app.selectbox("plan-strategy").value == seqviz.plan([1]).settings.strategy
    assert not [info for info in tab.app.info if "dropped" in info.value]
    tab.go("Plan").run(tab.app.selectbox("plan-strategy").select("cosmos"))
    assert "choose another strategy" in tab.app.info[0].value and tab.app.selectbox("plan-overflow").disabled


def test_a_refused_table_offers_its_columns():
    tab = Tab("Plan", plan_data="batch").upload(("mine.csv", b"alpha,beta\n5,7\n6,8\n"))
    assert tab.errors and tab.app.multiselect[0].options == ["alpha", "beta"]
    assert "15 tokens" in tab.run(tab.app.multiselect[0].select("beta")).text


def test_a_token_that_is_jumped_to_is_wide_enough_to_see():
    tab = Tab("Layout", sample="cosmos-text-to-video-720p")
    layout = tab.batch.layout
    token = int(grids_of(layout, 0)[0].starts[0]) + 2
    tab.run(tab.app.selectbox("jump-what").select("token"))
    tab.run(next(box for box in tab.app.number_input if box.label == "Number").set_value(token))
    left, right = scale_of(layout, True).pixels_at([token, token + 1], tab.space.view.k, 1000)
    assert right - left > 15 and tab.space.view.query == token
