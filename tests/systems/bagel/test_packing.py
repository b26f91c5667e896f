import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.bagel import Text, VaeImage, VaeVideo, VitImage, pack_interleaved
from seqviz.checks.against import differences
from tests.support import DEVICES, SAMPLES, vectors

BOS, EOS, START, END = 151644, 151645, 151652, 151653


def assert_outputs(found, expected):
    assert found.pop("ce_loss_weights") == pytest.approx(expected["ce_loss_weights"], abs=1e-6)
    assert found == {name: value for name, value in expected.items() if name != "ce_loss_weights"}


def real_item(item, device):
    loss = item.get("loss", False)
    if "text" in item:
        return Text(torch.tensor(item["text"]["ids"], device=device), loss)
    if "vit_image" in item:
        return VitImage(torch.rand(3, *item["vit_image"], device=device))
    if "vae_image" in item:
        return VaeImage(torch.rand(3, *item["vae_image"], device=device), loss)
    frames = item["frame_indexes"]
    return VaeVideo(torch.rand(len(frames), 3, *item["vae_video"], device=device), frames, loss)


def pack_items(*items, **options):
    return seqviz.pack({"layout": "interleaved", "options": options, "samples": [{"items": list(items)}]})


@vectors("interleaved")
def test_config_matches_the_original(case):
    assert_outputs(seqviz.pack(case["input"]).to_dict(), case["expected"])


@vectors("interleaved")
@pytest.mark.parametrize("device", DEVICES)
def test_real_tensors_match_the_original(case, device):
    config = case["input"]
    samples = [[real_item(item, device) for item in sample["items"]] for sample in config["samples"]]
    packed = pack_interleaved(samples, config["special_tokens"], **config["options"])
    found = {name: getattr(packed, name) for name in case["expected"]}
    assert {value.device.type for value in vars(packed).values() if torch.is_tensor(value)} == {device}
    assert_outputs({name: v.tolist() if torch.is_tensor(v) else v for name, v in found.items()}, case["expected"])
    assert sum(packed.vit_token_seqlens) == len(packed.vit_token_indexes)
    assert sum(map(math.prod, packed.vae_latent_shapes)) == len(packed.vae_token_indexes)


sides = st.lists(st.sampled_from([16, 32, 48]), min_size=2, max_size=2)
items = st.one_of(
    st.fixed_dictionaries({"text": st.integers(0, 4), "loss": st.booleans()}),
    st.fixed_dictionaries({"vit_image": sides}),
    st.fixed_dictionaries({"vae_image": sides, "loss": st.booleans()}),
    st.fixed_dictionaries(
        {
            "vae_video": sides,
            "frame_indexes": st.lists(st.integers(0, 20), min_size=1, max_size=3).map(sorted),
            "loss": st.booleans(),
        }
    ),
)


def naive_tokens(samples):
    """(sample, split, mode, position, label) for each token."""
    tokens = []
    for s, sample in enumerate(samples):
        p = 0
        for i, item in enumerate(sample):
            loss = item.get("loss", False)
            if "text" in item:
                for following in [*range(item["text"]), EOS, -100]:
                    tokens.append((s, i, "causal", p, following if loss else -100))
                    p += 1
                continue
            height, width = item.get("vit_image") or item.get("vae_image") or item["vae_video"]
            frames = item.get("frame_indexes", [0])
            for f, frame in enumerate(frames):
                mode = "noise" if loss and len(frames) == 1 else "full"
                tokens += [(s, i, mode, p, -100)] * (height * width // 256 + 2)
                p += frames[f + 1] - frame if f + 1 < len(frames) else not loss
    return tokens


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.lists(items, min_size=1, max_size=3), st.integers(1, 2)), min_size=1, max_size=2))
def test_layout_and_mask_match_a_naive_packer(samples):
    listed = [{"items": own, "repeat": repeat} for own, repeat in samples]
    batch = seqviz.pack({"layout": "interleaved", "options": {"vit_patch_size": 16}, "samples": listed})
    tokens = naive_tokens([own for own, repeat in samples for _ in range(repeat)])
    every = batch.layout.tokens(range(len(tokens)))
    assert batch.layout.positions(every)[0].tolist() == batch.to_dict()["position_ids"] == [t[3] for t in tokens]
    assert batch.layout.token_labels(every).tolist() == [t[4] for t in tokens]
    assert batch.to_dict()["label_ids"] == [t[4] for t in tokens if t[4] != -100]
    allowed = [
        [
            (k <= q or key[2] != "causal")
            if key[:2] == query[:2]
            else key[0] == query[0] and k < q and key[2] != "noise"
            for k, key in enumerate(tokens)
        ]
        for q, query in enumerate(tokens)
    ]
    assert batch.mask().dense().tolist() == allowed


def test_the_preset_fills_the_layout_and_its_options():
    outputs = seqviz.pack({"preset": "bagel", "samples": [{"items": [{"text": 1}, {"vae_image": [32, 16]}]}]}).to_dict()
    assert outputs["text_ids"] == [BOS, 0, EOS, START, END]
    assert outputs["latent_position_ids"] == [0, 64]


def test_pixels_reach_the_pack_unchanged():
    image, small, video = torch.rand(3, 28, 42), torch.rand(3, 16, 48), torch.rand(2, 3, 32, 16)
    before = image.clone()
    packed = pack_interleaved([[VitImage(image), VaeImage(small)], [VaeVideo(video, [0, 5], loss=True)]])
    patches = [image[:, r : r + 14, c : c + 14].permute(1, 2, 0).flatten() for r in (0, 14) for c in (0, 14, 28)]
    assert torch.equal(packed.vit_tokens, torch.stack(patches))
    assert torch.equal(image, before)
    frames = [torch.nn.functional.pad(f, (0, 48 - f.shape[2], 0, 32 - f.shape[1])) for f in (small, *video)]
    assert torch.equal(packed.padded_images, torch.stack(frames))
    assert packed.vae_latent_shapes == [(1, 3), (2, 1), (2, 1)]
    assert packed.batch.mask().count() == 8 * 8 + 5 * 13 + 8 * 8


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"vit_image": [30, 28]}, r"items\[0\].vit_image: .* 14-pixel patches. Resize to \[28, 28\]"),
        ({"vae_image": [3, 16, 16]}, "Give two"),
        ({"vit_image": [14, 14], "loss": True}, "has no loss"),
        ({"vae_video": [16, 16]}, "Give frame_indexes"),
        ({"vae_video": [16, 16], "frame_indexes": [4, 2]}, "2 comes after 4"),
        ({"vae_image": [16, 16], "frame_indexes": [0]}, "only a vae_video"),
        ({"text": 3, "vae_image": [16, 16]}, "exactly one"),
        ({"loss": True}, "exactly one"),
        ({"vae_imgae": [16, 16]}, "Did you mean `vae_image`"),
        ({"vae_image": [2**30, 2**30]}, "over the limit"),
    ],
)
def test_bad_items_are_refused(item, message):
    with pytest.raises(SeqvizError, match=message):
        pack_items(item)


def test_a_problem_names_its_line(tmp_path):
    path = tmp_path / "batch.yaml"
    path.write_text("preset: bagel\nsamples:\n  - items:\n      - text: 3\n      - vae_image: [20, 16]\n")
    with pytest.raises(SeqvizError, match=r"batch.yaml: line 5: samples\[0\].items\[1\].vae_image"):
        seqviz.pack(path)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        ([Text([1])], "not a list of items"),
        ([["words"]], "is a str"),
        ([[Text([1.5])]], "whole numbers"),
        ([[VitImage(torch.zeros(14, 14))]], "rank 3"),
        ([[VaeImage(torch.zeros(3, 0, 16))]], "Resize"),
        ([[VaeVideo(torch.zeros(2, 3, 16, 16), [0])]], "2 frames but 1"),
        ([[VaeImage(torch.zeros(3, 16, 16)), VaeImage(torch.zeros(1, 16, 16))]], "channels"),
        ([[VaeImage(torch.zeros(3, 16, 16)), VaeImage(torch.zeros(3, 16, 16).half())]], "one dtype"),
    ],
)
def test_bad_tensors_are_refused(samples, message):
    with pytest.raises(SeqvizError, match=message):
        pack_interleaved(samples)


def test_findings():
    def found(*items, **options):
        return [(finding.rule, finding.severity) for finding in pack_items(*items, **options).findings]

    wide, video = {"vae_image": [32, 528]}, {"vae_video": [16, 16], "frame_indexes": [0, 1], "loss": True}
    assert found(wide) == [("image-larger-than-id-table", "error")]
    assert found(wide, interpolate_pos=True) == [("image-larger-than-id-table", "warning")]
    assert found(wide, max_latent_size=33) == found({"text": 2}, video) == []
    assert found(video, {"text": 2}) == [("noisy-video-read-later", "note")]


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("bagel-*")), ids=lambda path: path.stem)
def test_only_the_faulty_sample_has_findings(path):
    assert bool(seqviz.pack(path).findings) == ("too-wide" in path.stem)


@pytest.mark.parametrize("name", ["vit_position_ids", "latent_position_ids"])
def test_a_dump_is_compared_with_the_2d_ids_of_its_config(name, tmp_path):
    reference = pack_items({"text": {"ids": [7, 8]}}, {"vit_image": [28, 42]}, {"vae_image": [32, 32], "loss": True})

    def differing_fields(dump):
        (tmp_path / "dump.json").write_text(json.dumps(dump))
        return [difference.field for difference in differences(seqviz.pack(tmp_path / "dump.json"), reference)]

    dump = reference.to_dict()
    assert differing_fields(dump) == []
    assert differing_fields(dump | {name: [patch_id + 1 for patch_id in dump[name]]}) == ["2D patch id"]
