import numpy as np
import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.core.layout.naming import describe_token
from seqviz.core.layout.rotary import Rotary
from seqviz.core.layout.timeline import drift
from seqviz.systems.cosmos.packing.timeline import timelines
from tests import naive
from tests.support import DEVICES, SAMPLES, vectors

MROPE = {"position_embedding_type": "unified_3d_mrope"}


@pytest.mark.parametrize(
    ("name", "tokens"),
    {
        "text-to-image": 900,
        "text-to-video-256p": 2880,
        "text-to-video-480p": 18720,
        "text-to-video-720p": 44160,
        "image-to-video": 44160,
        "video-to-video": 44160,
        "video-with-sound": 44356,
        "image-edit": 512,
        "control-transfer": 44160,
        "forward-dynamics": 6300,
        "inverse-dynamics": 6300,
        "policy": 1971,
        "temporal-causal": 6304,
    }.items(),
)
def test_published_workloads_have_their_published_sizes(name, tokens):
    assert seqviz.pack(SAMPLES / f"cosmos-{name}.yaml").layout.splits.length[1] == tokens


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options", [{}, {"position_embedding_type": "3d_rope"}, {"unified_3d_mrope_reset_spatial_ids": False}]
)
def test_long_clips_are_written_as_their_tokens_are_read(options, device):
    """The vectors are all short, and long segments take another path into the tensors."""
    vision = {"latent": [30, 45, 80], "fps": 30, "condition_frames": [0, 9], "context": [{"latent": [7, 60, 50]}]}
    samples = [{"text": 5000, "vision": vision, "sound": {"frames": 5000}, "repeat": 2}]
    batch = seqviz.pack({"preset": "cosmos3-nano", "options": options, "samples": samples}, device=device)
    layout, packed = batch.layout, batch.to_dict()
    tokens = layout.tokens(np.arange(layout.length))
    assert np.array_equal(np.atleast_2d(packed["position_ids"]), layout.positions(tokens))
    is_vision, timesteps = layout.segments.modality[tokens.segment] == 1, layout.segments.timestep[tokens.segment]
    assert packed["vision"]["sequence_indexes"] == np.flatnonzero(is_vision).tolist()
    assert packed["vision"]["mse_loss_indexes"] == np.flatnonzero(is_vision & (timesteps == 0.5)).tolist()
    assert packed["vision"]["timesteps"] == [0.5] * (2 * 28 * 920)


def test_the_mixed_pack_fills_its_budget():
    assert seqviz.pack(SAMPLES / "large-mixed-training-pack.yaml").layout.length == 74_000


@vectors("packing")
def test_the_applied_mask_is_the_declared_one_with_frame_causal_supertokens(case):
    config, expected = case["input"], case["expected"]
    dense = naive.declared_mask(expected["sample_lens"], expected["split_lens"], expected["attn_modes"])
    batch = seqviz.pack(config)
    assert np.array_equal(batch.declared_mask().dense(), dense)
    if config["options"].get("video_temporal_causal"):
        tokens, frames = naive.meanings(config), []
        for index, (sample, part, *_) in enumerate(tokens):
            later = (token[3] for token in tokens[index:] if token[:2] == (sample, "vision"))
            frames.append(-1 if part in ("bos", "caption", "eos", "opening") else next(later, np.inf))
        dense &= np.array(frames)[:, None] >= frames
    assert np.array_equal(batch.mask().dense(), dense)


@pytest.mark.parametrize(
    ("options", "sample", "rule"),
    [
        ({"enable_fps_modulation": True}, {"sound": {"frames": 9, "fps": 25}}, "sound-clock-drift"),
        ({}, {"action": {"steps": 8}}, "action-clock-drift"),
        ({"video_temporal_causal": True}, {"action": {"steps": 12}}, "continuation-action-time"),
        ({"video_temporal_causal": True}, {"action": {"steps": 8}}, "supertoken-actions-clean"),
        ({"video_temporal_causal": True}, {"sound": {"frames": 2}}, "supertoken-sound"),
        ({"video_temporal_causal": True, "include_end_of_generation_token": True}, {}, "supertoken-closing-token"),
        ({"unified_3d_mrope_temporal_modality_margin": 15000}, {}, "bfloat16-merges-times"),
        ({}, {"vision": {"latent": [1, 1, 2], "context": [{"latent": [1, 1, 30]}]}}, "wide-item-moves-clock"),
        ({}, {"vision": None}, "empty-full-split"),
        ({}, {"vision": {"pixels": [18, 32, 40]}}, "pixels-dropped"),
        ({}, {"vision": {"latent": [3, 2, 2], "condition_frames": [3]}}, "condition-out-of-range"),
        ({}, {"text": "A cat."}, "caption-length-estimated"),
        ({"max_num_tokens": 5}, {}, "over-budget"),
        ({"skip_text_tokens": True}, {}, "attention-falls-back"),
    ],
)
def test_findings_appear_only_where_they_apply(options, sample, rule):
    plain = {"vision": {"latent": [3, 2, 2], "fps": 24}}
    assert seqviz.pack({"options": MROPE, "samples": [plain]}).findings == ()
    findings = seqviz.pack({"options": MROPE | options, "samples": [plain | sample]}).findings
    assert rule in [finding.rule for finding in findings]


@pytest.mark.parametrize(("factor", "ahead"), [(None, 90), (4, 0)])
def test_sound_drifts_by_ninety_in_five_seconds_unless_aligned(factor, ahead):
    sample = {"vision": {"latent": [31, 2, 2], "fps": 24}, "sound": {"frames": 126, "fps": 25}}
    options = {"sound_base_temporal_compression_factor": factor}
    video, sound = timelines(
        seqviz.pack({"preset": "cosmos3-nano", "options": options, "samples": [sample]}).pack, 0, 25
    )
    assert (video.seconds[-1], sound.seconds[-1], video.times[-1]) == (5, 5, 30)
    assert drift(sound, video) == ahead == sound.times[-1] - video.times[-1]


@pytest.mark.parametrize(("second", "message"), [({"action": {"steps": 8}}, "null_action"), ({}, "action slots")])
def test_supertoken_samples_must_agree(second, message):
    clip = {"vision": {"latent": [2, 2, 2]}}
    config = {
        "options": MROPE | {"video_temporal_causal": True},
        "samples": [clip | {"action": {"steps": 4}}, clip | second],
    }
    with pytest.raises(SeqvizError, match=message):
        seqviz.pack(config)


def test_repeat_is_the_sample_written_out():
    sample = {"text": 2, "vision": {"latent": [2, 2, 2], "condition_frames": [0]}, "action": {"steps": 3}}
    repeated, written = [sample | {"repeat": 3}, {"text": 1}], [sample] * 3 + [{"text": 1}]
    assert seqviz.pack({"samples": repeated}).to_dict() == seqviz.pack({"samples": written}).to_dict()


def test_tokens_are_named_in_the_users_terms():
    layout = seqviz.pack({"samples": [{"text": 1}, {"text": 1, "vision": {"latent": [4, 3, 6]}}]}).layout
    assert describe_token(layout, 5 + 3 * 18 + 2 * 6 + 5) == "sample 1 · video frame 3 · row 2, column 5"
    assert describe_token(layout, 1) == "sample 0 · EOS"


def test_rotary_sections():
    assert Rotary(128, 1e6, (16, 24, 24), False).rows().tolist() == [0] * 16 + [1] * 24 + [2] * 24
    rotary = Rotary(128, 5e6, (24, 20, 20), True)
    assert rotary.rows().tolist() == [0, 1, 2] * 20 + [0] * 4
    angles = rotary.angles(np.array([[2], [3], [5]]))[0]
    assert angles[:3].tolist() == pytest.approx([2, 3 * 5e6 ** (-2 / 128), 5 * 5e6 ** (-4 / 128)])
