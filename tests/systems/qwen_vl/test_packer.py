import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from tests.support import DEVICES
from tests.systems.qwen_vl.real import CLASSES, model, rope_index, tiny_config

PRESETS = pytest.mark.parametrize("preset", CLASSES)
quick = settings(max_examples=40, derandomize=True, deadline=None)
sides = st.integers(8, 300)
items = st.one_of(
    st.fixed_dictionaries({"text": st.integers(1, 9), "loss": st.booleans()}),
    st.fixed_dictionaries({"image": st.tuples(sides, sides)}),
    st.fixed_dictionaries(
        {
            "video": st.tuples(st.integers(2, 45), st.integers(8, 120), st.integers(8, 120)),
            "fps": st.sampled_from([0.3, 0.5, 1, 2, 2.4, 3, 6, 12, 29.97]) | st.floats(0.1, 60),
        }
    ),
)
samples = st.lists(
    st.fixed_dictionaries({"items": st.lists(items, min_size=1, max_size=4), "repeat": st.integers(1, 2)}),
    min_size=1,
    max_size=3,
)
EXAMPLE = [{"text": 4}, {"image": [480, 640]}, {"video": [16, 360, 640], "fps": 2}, {"text": 4, "loss": True}]


def packed(preset, samples, device="cpu", **options):
    return seqviz.pack({"layout": "qwen_vl", "preset": preset, "options": options, "samples": samples}, device=device)


@PRESETS
@quick
@given(samples, st.sampled_from(["right_padded", "left_padded"]))
def test_positions_are_those_of_get_rope_index(preset, samples, mode):
    tensors = packed(preset, samples, mode=mode).tensors()
    assert tensors["position_ids"].equal(rope_index(preset, tensors))


@PRESETS
@quick
@given(samples)
def test_a_packed_row_is_the_padded_rows_end_to_end_under_a_text_row(preset, samples):
    rows, row = (packed(preset, samples, mode=mode).tensors() for mode in ("right_padded", "padding_free"))
    real = rows.pop("attention_mask").bool()
    assert row["position_ids"][1:, 0].equal(rows["position_ids"][:, real])
    assert row["position_ids"][0, 0].equal((real.cumsum(1) - 1)[real])
    for name in rows.keys() - {"position_ids"}:
        assert (
            row[name].flatten().equal((rows[name][real] if name.endswith(("ids", "labels")) else rows[name]).flatten())
        )
    if "labels" in rows:
        assert (row["labels"][row["position_ids"][0] == 0] == -100).all()


limits = st.lists(st.integers(1, 4_000_000), min_size=2, max_size=2).map(sorted)
pixels = st.tuples(st.integers(1, 3000), st.integers(1, 3000))


def same_or_both_refuse(ours, theirs, patch):
    try:
        height, width = theirs()
    except ValueError:
        with pytest.raises(seqviz.SeqvizError):
            ours()
    else:
        assert ours()[0, 1:].tolist() == [height // patch, width // patch]


@PRESETS
@settings(quick, max_examples=100)
@given(pixels, limits)
def test_image_grids_are_those_of_the_processor(preset, size, limits):
    from transformers import Qwen2VLImageProcessorPil

    patch = 16 if preset == "qwen3-vl" else 14
    processor = Qwen2VLImageProcessorPil(patch_size=patch, min_pixels=limits[0], max_pixels=limits[1])
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    def ours():
        return packed(preset, [{"items": [{"image": size}]}], min_pixels=limits[0], max_pixels=limits[1]).tensors()

    same_or_both_refuse(lambda: ours()["image_grid_thw"], lambda: smart_resize(*size, patch * 2, *limits), patch)
    if max(size) <= 200 * min(size):
        assert ours()["mm_token_type_ids"].sum() * 4 == processor.get_number_of_image_patches(*size, {})


@PRESETS
@settings(quick, max_examples=100)
@given(st.integers(1, 9), pixels, limits)
def test_video_grids_are_those_of_the_processor(preset, frames, size, limits):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize as by_frame
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as by_video

    def ours():
        options = {"video_min_pixels": limits[0], "video_max_pixels": limits[1]}
        grids = packed(preset, [{"items": [{"video": (frames, *size)}]}], **options).tensors()["video_grid_thw"]
        assert grids[0, 0] == (frames + 1) // 2
        return grids

    if preset == "qwen3-vl":
        same_or_both_refuse(ours, lambda: by_video(frames, *size, 2, 32, *limits), 16)
    else:
        same_or_both_refuse(ours, lambda: by_frame(*size, 28, *limits), 14)


@pytest.mark.parametrize(("frames", "fps"), [(2, 2), (5, 0.3), (24, 1), (7, 29.97)])
def test_timestamps_are_those_of_the_processor(frames, fps):
    from transformers.models.qwen3_vl.processing_qwen3_vl import Qwen3VLProcessor

    ids = packed("qwen3-vl", [{"items": [{"video": [frames, 64, 64], "fps": fps}]}]).tensors()["input_ids"][0]
    # Qwen's first ids are the printable ASCII characters in order.
    words = {6486: " seconds", 151652: "[", 151656: "v", 151653: "]"}
    seconds = Qwen3VLProcessor._calculate_timestamps(None, list(range(frames)), fps)
    assert "".join(words.get(each) or chr(33 + each) for each in ids.tolist()) == "".join(
        f"<{each:.1f} seconds>[vvvv]" for each in seconds
    )


@PRESETS
def test_the_real_model_takes_the_tensors_and_keeps_packed_samples_apart(preset):
    samples = [
        {"items": [{"text": 2}, {"image": [60, 90]}, {"text": 3}]},
        {"items": [{"video": [4, 64, 64], "fps": 1}, {"text": 2}]},
    ]
    rows, row = (
        packed(preset, samples, mode=mode, min_pixels=1).tensors() for mode in ("right_padded", "padding_free")
    )
    width = 3 * 2 * (16 if preset == "qwen3-vl" else 14) ** 2
    generator = torch.Generator().manual_seed(0)
    pixels = {
        name: torch.randn(int(rows[grid].prod()), width, generator=generator)
        for name, grid in (("pixel_values", "image_grid_thw"), ("pixel_values_videos", "video_grid_thw"))
    }
    del rows["position_ids"]
    with torch.no_grad():
        own, ours = (model(preset)(**each, **pixels, use_cache=False).last_hidden_state for each in (rows, row))
    torch.testing.assert_close(ours[0], own[rows["attention_mask"].bool()], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_markers_labels_and_grids(device):
    tensors = packed("qwen2.5-vl", [{"items": EXAMPLE}], device).tensors()
    assert {each.device.type for each in tensors.values()} == {device}
    ids = [0, 1, 2, 3, 151652, *[151655] * 17 * 23, 151653, 151652, *[151656] * 8 * 13 * 23, 151653, 0, 1, 2, 3]
    assert tensors["input_ids"].tolist() == [ids]
    assert tensors["labels"].tolist() == [[-100] * (len(ids) - 4) + ids[-4:]]
    assert (tensors["image_grid_thw"].tolist(), tensors["video_grid_thw"].tolist()) == ([[1, 34, 46]], [[8, 26, 46]])
    assert tensors["second_per_grid_ts"].tolist() == [1.0]


@PRESETS
def test_a_config_json_stands_in_for_a_preset(preset, tmp_path):
    config = tiny_config(preset)
    config.image_token_id, config.vision_end_token_id = 77, 78
    (tmp_path / "config.json").write_text(config.to_json_string(use_diff=False))
    batch = seqviz.pack({"layout": "qwen_vl", "samples": [{"items": EXAMPLE}]}, model=[tmp_path / "config.json"])
    ours, theirs = batch.tensors(), packed(preset, [{"items": EXAMPLE}]).tensors()
    assert ours["position_ids"].equal(theirs["position_ids"]) and batch.model_config.hidden_size == 32
    assert (ours["input_ids"] == 77).equal(theirs["input_ids"] == 151655)
    assert (ours["input_ids"] == 78).equal(theirs["input_ids"] == 151653)


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ({"image": [1, 2, 3]}, "height, width"),
        ({"image": [64, 64], "loss": True}, "no loss"),
        ({"image": [64, 64], "text": 3}, "exactly one"),
        ({"text": 3, "fps": 2}, "only a video"),
        ({"image": [2, 640]}, r"items\[0\].*200 to 1"),
        ({"video": [1, 64, 64]}, "under 2 frames"),
        ({"video": [2_000_000_000, 64, 64]}, "over the limit"),
        ({"text": 0}, "no tokens"),
    ],
)
def test_refusals(item, words):
    with pytest.raises(seqviz.SeqvizError, match=words):
        packed("qwen3-vl", [{"items": [item]}])


@PRESETS
@settings(quick, max_examples=15)
@given(samples, st.sampled_from(["right_padded", "left_padded", "padding_free"]), st.booleans())
def test_the_packers_own_tensors_pass_as_a_dump(preset, samples, mode, named):
    batch = packed(preset, samples, mode=mode)
    context = (
        {"model_type": batch.model_config.model_type, "tokens_per_second": 2, "spatial_merge_size": 2} if named else {}
    )
    found = seqviz.check(batch.tensors(), context)
    assert [each.message for each in found if each.topic == "positions" and each.severity != "note"] == []


def faulty(preset, mode, change):
    tensors = packed(preset, [{"items": EXAMPLE}, {"items": EXAMPLE[:2] + EXAMPLE[3:]}], mode=mode).tensors()
    change(tensors["position_ids"][-3:], tensors)
    return [each for each in seqviz.check(tensors) if each.severity == "error"]


@PRESETS
@pytest.mark.parametrize("mode", ["right_padded", "padding_free"])
class TestPlantedPositions:
    def test_swapped_rows(self, preset, mode):
        found = faulty(preset, mode, lambda rows, _: rows.copy_(rows[[0, 2, 1]]))
        assert {each.rule for each in found} == {"mrope-positions-wrong"}
        assert "swapped" in found[0].message and found[0].tokens[0] == 6

    @pytest.mark.parametrize("slip", [-12, -1, 1, 300])
    def test_a_wrong_offset_after_an_image(self, preset, mode, slip):
        after = 5 + (300 if preset == "qwen3-vl" else 391)
        end = packed(preset, [{"items": EXAMPLE}]).layout.length
        found = faulty(preset, mode, lambda rows, _: rows[:, 0, after:end].add_(slip))
        assert [(each.rule, each.tokens[0]) for each in found] == [("mrope-positions-wrong", after)]
        assert "offset after an image" in found[0].message

    @pytest.mark.parametrize("axis", range(3))
    def test_one_patch_out_of_place(self, preset, mode, axis):
        found = faulty(preset, mode, lambda rows, _: rows[axis, 0, 40].sub_(1))
        assert [(each.rule, each.tokens) for each in found] == [("mrope-positions-wrong", (40,))]
