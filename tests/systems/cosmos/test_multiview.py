"""Cameras, LiDAR and controls beyond the vectors: random rigs, refusals, findings, dumps and files."""

import json
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import cosmos
from seqviz.analysis.attention.explain import explain
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.switches import switched, switches
from seqviz.core.config.config import merge
from seqviz.core.layout.naming import describe_token
from seqviz.systems.cosmos.attention.ranks import padded_streams
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime
from seqviz.systems.cosmos.figures.cameras import camera_rows, cameras_figure
from tests.support import SAMPLES
from tests.systems.cosmos.tensors import as_tensors

CLIP = {"latent": [2, 1, 2]}
RIG = CLIP | {"views": 2, "condition_frames": [0], "context": [CLIP], "share_temporal_positions": True}
LIDAR = {"latent": [3, 1, 1], "fps": 10}
CONTROLS = CLIP | {"context": [CLIP, CLIP], "control_weights": [1, 3]}
MULTIVIEW = {"implementation": "multiview"}
MODEL = {"model": {"config": {"joint_attn_implementation": "two_way", "diffusion_expert_config": {"base_fps": 24}}}}
EXPLICIT = {"vision_temporal_position_mode": "uniae_source_right_edge"}


def config(*samples, attention=None, **options):
    listed = [{"text": {"ids": [5]}} | sample for sample in samples]
    return {"options": {"cosmos_release": "2026-08"} | options, "attention": attention or {}, "samples": listed}


@st.composite
def streams(draw, views):
    frames, side = draw(st.integers(1, 4)), st.integers(1, 2)
    *context, target = ({"latent": [frames, draw(side), draw(side)]} for _ in range(draw(st.integers(1, 3))))
    clean = draw(st.lists(st.integers(0, frames - 1), unique=True))
    return (
        target | {"context": context, "condition_frames": clean} | ({"views": draw(st.integers(1, 4))} if views else {})
    )


def naive_tokens(samples):
    """Sample, state, view and frame."""
    for number, sample in enumerate(samples):
        yield from [(number, "text", None, None)] * (2 + bool(sample))
        for name in ("vision", "lidar"):
            stream = sample.get(name)
            for item in [*stream["context"], stream] if stream else []:
                frames, height, width = item["latent"]
                for view, frame in np.ndindex(stream.get("views", 1), frames):
                    state = "clean" if frame in stream["condition_frames"] else "noisy"
                    token = number, state if item is stream else "control", (name, view), frame
                    yield from [token] * height * width


def naive_sees(query, key, earlier, scope):
    if query[0] != key[0] or "text" in (query[1], key[1]):
        return query[0] == key[0] and key[1] == "text" and (earlier or query[1] != "text")
    same_view = query[2] == key[2]
    if key[1] == "control":
        return same_view
    in_scope = scope == "all_views" or same_view or (scope == "same_view_or_frame" and query[3] == key[3])
    return in_scope and query[1] in ("noisy", key[1])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(["all_views", "same_view", "same_view_or_frame"]))
def test_random_rigs_against_the_table(data, scope):
    optional = {"vision": streams(True)} | ({} if scope == "same_view_or_frame" else {"lidar": streams(False)})
    others = data.draw(st.lists(st.fixed_dictionaries({}, optional=optional), max_size=2))
    samples = [*others, {"vision": data.draw(streams(True))}, *others[:1]]
    mask = seqviz.pack(config(*samples, attention=MULTIVIEW | {"attention_scope": scope})).mask()
    tokens = list(enumerate(naive_tokens(samples)))
    expected = [[naive_sees(query, key, k <= q, scope) for k, key in tokens] for q, query in tokens]
    assert mask.dense().tolist() == expected and mask.count() == np.sum(expected)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (config({"vision": RIG}, position_embedding_type="3d_rope"), "three position rows"),
        (config({"vision": RIG}, cosmos_release="original"), "views needs three"),
        (config({"lidar": LIDAR}, cosmos_release="original"), "lidar needs three"),
        (config({"vision": CLIP | {"views": 2}}, video_temporal_causal=True), "no rule for views"),
        (config({"vision": CLIP}, attention={"implementation": "flex"}), "no flex"),
        (config({"vision": CLIP | {"temporal_positions": [0, 1]}}), "latent_index"),
        (config({"vision": CLIP}, **EXPLICIT), "0 temporal_positions for 2"),
        (config({"vision": {"pixels": [6, 16, 16]}}, **EXPLICIT), "Give 3 or 7 frames"),
        (config({"vision": {"pixels": [2_000_000_000, 16, 16]}}, **EXPLICIT), "over the limit"),
        (config({"vision": {"pixels": [1, 16, 16]}}, {"action": {"steps": 1}}, **EXPLICIT), "actions"),
        (config({"vision": {"pixels": [1, 16, 16]}}, initial_mrope_temporal_offset=1, **EXPLICIT), "offset"),
        (config({"vision": CLIP}, uniae_chunk_frames=6), "multiple of 4"),
        (config({"vision": RIG | {"temporal_position_groups": [0, 0]}}), "Keep one"),
        (config({"vision": CLIP | {"temporal_position_groups": [0, 0]}}), "2 temporal_position_groups for 1"),
        (
            config({"vision": {"latent": [1, 1, 1], "context": [CLIP], "temporal_position_groups": [0, 0]}}),
            "one latent",
        ),
        (config({"vision": CONTROLS | {"control_weights": [1]}}), "1 control_weights for 2"),
        (config({"vision": CONTROLS | {"control_weights": [0, 0]}}), "all 0"),
        (config({"vision": CONTROLS | {"control_weights": [-1, 2]}}), "at least 0"),
        (config({"vision": CONTROLS}, {}), "one sample"),
        (config({"vision": CONTROLS, "repeat": 2}), "one sample"),
        (config({"vision": CONTROLS, "lidar": LIDAR}), "only vision"),
        (config({"vision": RIG | {"control_weights": [1]}}, {"vision": CLIP}), "or to none"),
        (config({"vision": CLIP, "lidar": LIDAR, "timestep": [0.1, 0.2]}), "noisy LiDAR frames"),
        (config({"lidar": LIDAR | {"pixels": [1, 16, 16]}}), "unknown key"),
        (config({"vision": RIG, "sound": {"frames": 1}}, attention=MULTIVIEW), "sound"),
        (config({"vision": RIG, "action": {"steps": 1}}, attention=MULTIVIEW), "action"),
        (config({"vision": RIG}, attention=MULTIVIEW, include_end_of_generation_token=True), "closing token"),
        (config({"vision": RIG}, attention=MULTIVIEW, skip_text_tokens=True), "needs causal"),
        (config({}, attention=MULTIVIEW), "needs full"),
        (config({"vision": RIG}, attention=MULTIVIEW | {"natten_parameter_list": [None]}), "three_way"),
        (config({"vision": {"latent": [1, 1, 1], "context": [CLIP]}}, attention=MULTIVIEW), "vision items differ"),
        (config({"lidar": LIDAR | {"context": [CLIP]}}, attention=MULTIVIEW), "LiDAR items differ"),
        (
            config({"vision": RIG}, {"lidar": LIDAR}, attention=MULTIVIEW | {"attention_scope": "same_view_or_frame"}),
            "sweep",
        ),
    ],
)
def test_refusals(data, words):
    with pytest.raises(seqviz.SeqvizError, match=words):
        seqviz.pack(data)


def grouped(*groups):
    return config({"vision": CLIP | {"context": [CLIP] * (len(groups) - 1), "temporal_position_groups": groups}})


@pytest.mark.parametrize(
    ("data", "rules"),
    [
        (config({"vision": CONTROLS}), set()),
        (config({"vision": CONTROLS}, attention=MULTIVIEW), {"controls-replace-mask"}),
        (config({"vision": CLIP}, attention={"attention_scope": "same_view"}), {"scope-ignored"}),
        (grouped(0, None, 0, None), {"groups-overlap"}),
        (grouped(0, None, None, 0), set()),
        (grouped(0, 0, None), set()),
        (config({"lidar": LIDAR}, enable_fps_modulation=True), {"lidar-factor-null"}),
        (config({"lidar": LIDAR}, enable_fps_modulation=True, lidar_temporal_compression_factor=1), set()),
        (config({"vision": RIG | {"condition_frames": [2]}}), {"condition-out-of-range", "cameras-differ-in-time"}),
        (config({"vision": {"pixels": [3, 16, 16], "views": 2}}, **EXPLICIT), {"cameras-share-positions"}),
        (
            config({"vision": CLIP, "lidar": LIDAR}, attention=MULTIVIEW | {"attention_scope": "same_view"}),
            {"lidar-isolated"},
        ),
    ],
)
def test_findings(data, rules):
    assert {each.rule for each in seqviz.check(seqviz.pack(data))} == rules


def test_the_published_workloads():
    rig = seqviz.pack(SAMPLES / "multiview-driving-rig.yaml")
    assert rig.layout.splits.length.tolist() == [301, 161_920]
    assert [each.length for each in padded_streams(rig.part(AttentionRuntime), 1, False)] == [384, 162_048]
    assert seqviz.pack(SAMPLES / "multiview-two-controls.yaml").layout.splits.length[1] == 66_240
    video, lidar = seqviz.pack(SAMPLES / "multiview-camera-and-lidar.yaml").timelines(0)
    assert (len(video.times), len(lidar.times), video.speed) == (71, 94, lidar.speed)


def test_marks_grow_with_the_split_of_padding():
    marks = cosmos.HighWaterMarks()

    def lengths(text, generation):
        size = text + generation
        pack = cosmos.factored_from_joint_sequence(
            *(torch.ones(size, 1), ["causal", "full"], [text, generation], [size], torch.arange(text)),
            *(torch.arange(text, size), False, 1, True),
            marks=marks,
            cosmos_release="2026-08",
        )
        return len(pack["causal_seq"]), len(pack["full_only_seq"])

    assert [lengths(128, 128), lengths(128, 129), lengths(1, 1)] == [(128, 128), (256, 256), (256, 256)]


def test_a_click_gives_each_camera_and_frame_its_reason():
    batch = seqviz.pack(SAMPLES / "multiview-tiny.yaml")
    query = 5 + 18 + 6 + 2
    assert describe_token(batch.layout, query) == "sample 0 · camera 1 frame 1 · row 0, column 0"
    rows = {row.item.kind.label: row for row in camera_rows(batch.layout, batch.mask(), query)}
    assert {label: row.shares.tolist() for label, row in rows.items()} == {
        **{f"control 0 camera {view}": [view == 1] * 3 for view in range(3)},
        **{f"camera {view}": [view == 1, 1, view == 1] for view in range(3)},
    }
    for row in rows.values():
        assert row.verdicts == [explain(batch.layout, batch.mask(), query, row.item.frame_span(n)[0]) for n in range(3)]
    assert "same frame" in rows["camera 0"].verdicts[1].reason and "scope" in rows["camera 0"].verdicts[2].reason
    assert len(cameras_figure(list(rows.values()), query, 5).data) == 3
    plain = seqviz.pack(config({"vision": CLIP}))
    assert camera_rows(plain.layout, plain.mask(), 4) == []


def test_compare_flips_the_scope_and_the_release():
    batch = seqviz.pack(SAMPLES / "multiview-tiny.yaml")
    flips = switches(batch)
    assert flips["attention scope"].choices == ("all_views", "same_view")
    flipped = switched(batch, flips["attention scope"].overrides("same_view"), "")
    assert flipped.mask().dense().equal(seqviz.pack(batch.config.variant("same view")).mask().dense())
    old = seqviz.pack(SAMPLES / "supertokens-continuation.yaml")
    new = switched(old, switches(old)["release"].overrides(""), "")
    assert (new.view.positions.values != old.view.positions.values).any(axis=1).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "name", ["multiview-camera-and-lidar", "multiview-tiny", "qwen-image-and-video", "qwen-packed"]
)
def test_clips_pack_as_the_other_system_would(name):
    batch = seqviz.pack(SAMPLES / f"{name}.yaml")
    switch = switches(batch)["system"]
    for preset in switch.choices:
        other = switched(batch, switch.overrides(preset), "")
        assert other.system != batch.system and other.layout.sample_count == batch.layout.sample_count
        notes = {each.rule: each.message for each in other.findings}
        assert {"repacked-tokens", "repacked-time"} <= notes.keys() and "is causal" in notes["repacked-mask"]
        assert ("repacked-left-out" in notes) == ("lidar" in name)
        assert Comparison(batch, other, 0, 0).sentences()


def test_a_cosmos_clip_becomes_the_same_qwen_video():
    batch = seqviz.pack(
        {"preset": "cosmos3-nano", "samples": [{"text": 7, "vision": {"pixels": [17, 360, 640], "fps": 4}}]}
    )
    items = [{"text": 7}, {"video": [17, 360, 640], "fps": 4}]
    direct = seqviz.pack({"preset": "qwen2.5-vl", "options": {"mode": "padding_free"}, "samples": [{"items": items}]})
    assert switched(batch, switches(batch)["system"].overrides("qwen2.5-vl"), "").to_dict() == direct.to_dict()


class TestRealTensors:
    def test_fields_that_are_not_handled_are_refused(self):
        arguments = as_tensors(config({"vision": CLIP}))
        data = vars(arguments["gen_data_clean"])
        harmless = SimpleNamespace(**data, raw_state_vision=[torch.zeros(1)], x0_tokens_radar=None)
        assert cosmos.pack_input_sequence(**arguments | {"gen_data_clean": harmless}).uses_single_timestep
        for change, words in (
            ({"x0_tokens_radar": [torch.zeros(1)]}, "x0_tokens_radar"),
            ({"x0_tokens_lidar": [torch.zeros(1, 1, 1, 1, 1)]}, "x0_tokens_lidar has 1"),
            ({"temporal_positions_vision": [[0, 1]]}, "latent_index"),
            ({"num_views_per_vision_item": [3]}, "do not divide"),
        ):
            with pytest.raises(seqviz.SeqvizError, match=words):
                cosmos.pack_input_sequence(**arguments | {"gen_data_clean": SimpleNamespace(**data | change)})
        arguments["sequence_plans"][0].has_radar = True
        with pytest.raises(seqviz.SeqvizError, match="has_radar"):
            cosmos.pack_input_sequence(**arguments)

    def test_one_row_is_refused_only_when_asked_for(self):
        with pytest.raises(seqviz.SeqvizError, match="three position rows"):
            cosmos.pack_input_sequence(**as_tensors(config({"vision": CLIP})), position_embedding_type="3d_rope")

    def test_values_pass_through(self):
        arguments = as_tensors(
            config({"lidar": LIDAR, "action": {"steps": 2}}, {"vision": RIG}, temporal_compression_factor=1)
        )
        data = arguments["gen_data_clean"]
        data.action_valid_mask = [torch.ones(32, dtype=torch.bool)]
        packed = cosmos.pack_input_sequence(**arguments)
        assert packed.action.action_valid_mask is data.action_valid_mask and not packed.uses_single_timestep
        assert packed.lidar.tokens[0] is data.x0_tokens_lidar[0] and packed.lidar.condition_mask[0].shape == (3, 1, 1)
        assert (packed.num_vision_items_per_sample, packed.vision_item_split_lens) == ([0, 2], [])


class TestDumps:
    DATA = config({"vision": RIG, "lidar": LIDAR}, attention=MULTIVIEW | {"attention_scope": "same_view"})
    BATCH = seqviz.pack(DATA)
    TENSORS = BATCH.tensors()

    def test_multiview_is_said_to_be_assumed_off(self):
        dump = seqviz.pack(self.TENSORS)
        assert "multiview and video_temporal_causal assumed off" in dump.layer().assumption
        assert [each.rule for each in seqviz.check(dump)] == ["multiview-assumed-off"]

    @pytest.mark.parametrize(
        "change",
        [
            {"vision.mse_loss_indexes": None, "vision.timesteps": None},
            {"num_views_per_vision_item": None, "sample_n_views": [2], "enable_per_camera_vae_encoding": False},
        ],
    )
    def test_other_fields_stand_in(self, change):
        dump = seqviz.pack(self.TENSORS | change | {"context": {"attention_scope": "same_view"}})
        assert dump.mask().dense().equal(self.BATCH.mask().dense())

    @pytest.mark.parametrize(
        "change",
        [
            {"num_views_per_vision_item": [3, 3]},
            {"num_views_per_vision_item": [2]},
            {"num_vision_items_per_sample": [1]},
            {"num_lidar_items_per_sample": [2]},
            {"control_weights": [[0.5, 0.5]]},
            {"vision_item_split_lens": [[4, 12]]},
        ],
    )
    def test_lists_that_do_not_fit(self, change):
        found = [each for each in seqviz.check(self.TENSORS | change) if each.severity == "error"]
        assert [each.rule for each in found] == ["item-lists-disagree"] and next(iter(change)) in found[0].message


class TestFiles:
    @pytest.fixture
    def opened(self, tmp_path):
        def pack(request, model=None, **settings):
            (tmp_path / "request.json").write_text(json.dumps({"model_mode": "video2video", "prompt": "x"} | request))
            (tmp_path / "model.json").write_text(json.dumps(merge(MODEL, {"model": {"config": model or {}}})))
            return seqviz.pack(tmp_path / "request.json", model=tmp_path / "model.json", **settings)

        return pack

    def test_a_transfer_keeps_its_controls_in_cosmoss_order(self, opened):
        request = {"seg": {"weight": 3, "control_path": "a.mp4"}, "edge": {}, "depth": None}
        first, later = opened(request), opened(request, variant="later chunks")
        result = first.to_dict()
        assert (result["control_weights"], result["vision_item_split_lens"]) == ([[0.25, 0.75]], [[22_080] * 3])
        assert [kind.label for kind in first.layout.kinds if kind.grid] == ["edge video", "seg video", "video"]
        assert [sum(each.to_dict()["vision"]["condition_mask"][-1]) for each in (first, later)] == [0, 1]

    @pytest.mark.parametrize(
        ("request_", "frames", "fps", "clean"),
        [
            ({"wsm": {}}, 101, 10, ()),
            ({"wsm": {}, "blur": {}}, 93, 24, ()),
            ({"edge": {}, "num_video_frames_per_chunk": 30, "num_first_chunk_conditional_frames": 5}, 33, 24, (0, 1)),
        ],
    )
    def test_a_transfers_chunk(self, opened, request_, frames, fps, clean):
        vision = opened(request_).config.spec.samples[0].vision
        assert (vision.pixels[0], vision.fps, vision.condition_frames) == (frames, fps, clean)
        assert vision.share_temporal_positions and vision.context[0].pixels == vision.pixels

    def test_a_models_keys(self, opened):
        flex = {"enabled": True, "mask": {"attention_scope": "same_view"}, "backend": "flash"}
        tokenizer = {"encode_chunk_frames": {"720": 8, "480": 24}, "pad_frames": 2}
        model = {"flex_attention": flex, "tokenizer": tokenizer, "lidar_tokenizer": {"temporal_compression_factor": 1}}
        spec = opened({"resolution": 480}, model | {"diffusion_expert_config": EXPLICIT}).config.spec
        options, attention = spec.options, spec.attention
        assert (options.cosmos_release, options.uniae_chunk_frames, options.uniae_pad_frames) == ("2026-08", 24, 2)
        assert options.lidar_temporal_compression_factor == 1
        assert (attention.implementation, attention.attention_scope) == ("multiview", "same_view")
        assert attention.query_block_size == 256
        off = opened({}, model | {"flex_attention": flex | {"enabled": False}}).config.spec
        assert (off.attention.attention_scope, off.options.uniae_chunk_frames) == ("all_views", 16)
        old = opened({}, {"diffusion_expert_config": {"position_embedding_type": "3d_rope"}})
        assert old.config.spec.options.cosmos_release == "original"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("position_embedding_type", ["3d_rope", "unified_3d_mrope"])
def test_long_runs_from_tensors_equal_those_from_a_config(position_embedding_type):
    """The vectors are small, and long runs are written in another way."""
    clips = [{"latent": [3, 50, 60], "fps": 12.5, "condition_frames": [1]}, {"latent": [1, 70, 40]}]
    samples = [{"text": {"ids": list(range(5000))}, "vision": each, "timestep": 0.25} for each in clips]
    options = {"position_embedding_type": position_embedding_type, "enable_fps_modulation": True}
    data = {"options": options | {"include_end_of_generation_token": True}, "samples": samples}
    ours, theirs = cosmos.pack_input_sequence(**as_tensors(data)), seqviz.pack(data).tensors()
    for name, expected in theirs.items():
        value = attrgetter(name)(ours)
        if isinstance(value, torch.Tensor):
            assert value.equal(expected) and value.dtype == expected.dtype, name
