import gc
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from torch.nn.attention.flex_attention import create_mask

import seqviz
from seqviz import SeqvizError, cosmos
from tests import strategies
from tests.support import DEVICES, as_strings, needs_cuda, vectors
from tests.systems.cosmos.tensors import as_tensors

SPECIAL = {"eos_token_id": 151645, "start_of_generation": 151652, "end_of_generation": 151653}
SUPERTOKENS = {"video_temporal_causal": True, "position_embedding_type": "unified_3d_mrope"}


def arguments(config, device="cpu"):
    """A config's samples as a training loop would hold them."""
    supertokens = config["options"].get("video_temporal_causal")
    data = {name: [] for name in list(cosmos.GenerationDataClean.__dataclass_fields__)[2:-2]}
    plans, captions, steps = [], [], []
    for sample in config["samples"]:
        vision, action, sound = (sample.get(name) for name in ("vision", "action", "sound"))
        action = action if action and (action["steps"] or (supertokens and vision)) else None
        plan = cosmos.SequencePlan(True, bool(vision), has_action=bool(action), has_sound=bool(sound))
        items = [*vision.get("context", []), vision] if vision else []
        data["num_vision_items_per_sample"].append(len(items))
        data["x0_tokens_vision"] += [torch.ones(1, 2, *item["latent"], device=device) for item in items]
        if vision or not supertokens:
            data["fps_vision"].append(vision and vision.get("fps"))
        if vision:
            plan.condition_frame_indexes_vision = vision.get("condition_frames", [])
            plan.share_vision_temporal_positions = vision.get("share_temporal_positions", False)
        if action:
            data["x0_tokens_action"].append(torch.ones(action["steps"], 32, device=device) if action["steps"] else None)
            data["fps_action"].append(action.get("fps"))
            plan.condition_frame_indexes_action = action.get("condition_steps", [])
            plan.action_start_frame_offset = action.get("start_frame_offset", 1)
        if sound:
            data["x0_tokens_sound"].append(torch.ones(2, sound["frames"], device=device))
            data["fps_sound"].append(sound.get("fps"))
            plan.condition_frame_indexes_sound = sound.get("condition_frames", [])
        plans.append(plan)
        captions.append(sample["text"].get("ids") or list(range(sample["text"].get("length", 0))))
        steps.append(sample.get("timestep", 0.5))
    width = max(len(each) if isinstance(each, list) else 1 for each in steps)
    rows = [each + [0] * (width - len(each)) if isinstance(each, list) else [each] * width for each in steps]
    clean = cosmos.GenerationDataClean(len(plans), False, **data)
    return plans, captions, clean, torch.tensor(rows), SPECIAL | config.get("special_tokens", {})


def pack(sample, **options):
    return cosmos.pack_input_sequence(*arguments({"options": options, "samples": [{"text": {}, **sample}]}), **options)


def assert_as_in_the_vector(case, device):
    config, expected = case["input"], case["expected"]
    packed = cosmos.pack_input_sequence(*arguments(config, device), **config["options"], device=device)
    assert str(packed.position_ids.dtype) == f"torch.{expected['position_dtype']}"
    assert packed.position_ids.device.type == device
    for name in expected.keys() - {"position_dtype", "vision", "action", "sound"}:
        value = getattr(packed, name)
        assert (value.tolist() if isinstance(value, torch.Tensor) else value) == expected[name], name
    for name in ("vision", "action", "sound"):
        ours, theirs = getattr(packed, name), expected[name]
        assert (ours is None) == (theirs is None)
        for key, value in (theirs or {}).items():
            got = getattr(ours, key)
            assert value == (
                got.tolist() if torch.is_tensor(got) else [torch.as_tensor(e).flatten().tolist() for e in got]
            )


@pytest.mark.filterwarnings("ignore:.*out of range")
@vectors("packing")
def test_real_tensors_pack_as_the_original_does(case):
    assert_as_in_the_vector(case, "cpu")


@pytest.mark.cuda
@needs_cuda
@pytest.mark.filterwarnings("ignore:.*out of range")
@vectors("packing")
def test_real_tensors_pack_on_cuda(case):
    assert_as_in_the_vector(case, "cuda")


def test_every_tensor_is_made_on_the_chosen_device():
    """The meta device takes the same path as CUDA, and needs no GPU."""
    sample = {"text": 3, "vision": {"latent": [3, 90, 90]}, "action": {"steps": 8}, "sound": {"frames": 5}}
    config = {"preset": "cosmos3-nano", "samples": [sample]}
    on_cpu, elsewhere = seqviz.pack(config).tensors(), seqviz.pack(config, device="meta").tensors()
    assert {name: (t.shape, t.dtype, "meta") for name, t in on_cpu.items()} == {
        name: (t.shape, t.dtype, t.device.type) for name, t in elsewhere.items()
    }


def test_latents_pass_through_and_set_the_masks_dtype():
    latent, steps = torch.ones(1, 2, 3, 2, 2, dtype=torch.bfloat16), torch.ones(1, 8, 32)
    data = SimpleNamespace(
        is_image_batch=False, x0_tokens_vision=[latent], x0_tokens_action=[steps], raw_action_dim=[7]
    )
    plan = cosmos.SequencePlan(True, True, [0], has_action=True)
    packed = cosmos.pack_input_sequence([plan], [[5]], data, torch.tensor([0.5]), SPECIAL, **SUPERTOKENS)
    assert packed.vision.tokens[0] is latent
    assert (packed.vision.condition_mask[0].dtype, packed.vision.condition_mask[0].shape) == (torch.bfloat16, (3, 1, 1))
    assert packed.action.tokens[0].sum(dim=1).tolist() == [0] * 4 + [32] * 8
    assert (packed.action.domain_id[0].tolist(), packed.action.raw_action_dim) == ([0], [7])
    assert data.x0_tokens_action[0] is steps
    moved = packed.to("meta")
    assert (moved.vision.tokens[0].device.type, moved.text_ids.device.type) == ("meta", "meta")
    assert packed.text_ids.device.type == "cpu"


@pytest.mark.cuda
@needs_cuda
def test_to_cuda_moves_in_place():
    packed = pack({"vision": {"latent": [1, 2, 2]}})
    packed.to_cuda()
    assert packed.position_ids.is_cuda and packed.vision.tokens[0].is_cuda


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        ({}, {"position_embedding_type": "unified_3d_rope"}, "unified_3d_mrope"),
        ({"vision": {"latent": [1, 2, 2]}}, {"video_temporal_causal": True}, "three position rows"),
        ({"vision": {"latent": [3, 2, 2]}, "action": {"steps": 5}}, SUPERTOKENS, r"8 \(training\), 12"),
        ({"vision": {"latent": [1, 2, 2], "context": [{"latent": [1, 2, 2]}]}}, SUPERTOKENS, "one vision item"),
        ({"vision": {"latent": [2, 2, 2]}, "sound": {"frames": 2}, "timestep": [0.1, 0.2]}, {}, "noisy sound"),
        ({"vision": {"latent": [3, 2, 2]}, "timestep": [0.1, 0.2]}, {}, "2 timesteps for 3"),
        ({"vision": {"latent": [3, 2, 2]}, "action": {"steps": 8}}, SUPERTOKENS | {"action_dim": 64}, "action_dim=32"),
    ],
)
def test_what_the_original_gets_wrong_is_refused(sample, options, message):
    with pytest.raises(SeqvizError, match=message):
        pack(sample, **options)


def test_what_the_original_ignores_gets_a_warning():
    with pytest.warns(match="out of range"):
        assert len(pack({"vision": {"latent": [2, 1, 1], "condition_frames": [2]}}).vision.mse_loss_indexes) == 2
    with pytest.warns(match="over its budget"):
        assert pack({"vision": {"latent": [2, 2, 2]}}, max_num_tokens=4).sequence_length == 10


@pytest.mark.parametrize("device", DEVICES)
@vectors("masks")
def test_create_sparse_mask(case, device):
    length = len(case["expected"])
    mask_mod = cosmos.create_sparse_mask(**case["input"], device=device)
    assert as_strings(create_mask(mask_mod, 1, 1, length, length, device)[0, 0].tolist()) == case["expected"]


def test_mask_per_sample_is_additive():
    mask = cosmos.prepare_attention_mask_per_sample([1, 1, 1], ["causal", "noise", "full"])
    assert mask.dtype == torch.float32
    assert mask.tolist() == [[0, -torch.inf, -torch.inf], [0, 0, -torch.inf], [0, -torch.inf, 0]]


def test_text_split_length():
    assert cosmos.compute_text_split_length(5, SPECIAL) == 7
    assert cosmos.compute_text_split_length(5, SPECIAL | {"bos_token_id": 0}, has_generation=False) == 7


def test_markers_are_added_to_a_real_tokenizer_once():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"a": 0, "<|vision_end|>": 1}, unk_token="a"))
    tokenizer, ids = cosmos.add_special_tokens(PreTrainedTokenizerFast(tokenizer_object=words))
    assert ids == {"start_of_generation": 2, "end_of_generation": 1}
    assert cosmos.add_special_tokens(tokenizer)[1] == ids


def test_plans_from_a_data_batch():
    def plans(batch):
        return cosmos.build_sequence_plans_from_data_batch(batch, "video", "images")

    assert [plan.as_dict()["has_vision"] for plan in plans({"images": torch.ones(2, 3)})] == [True, True]
    assert plans({"sequence_plan": ["own"], "action": [1]}) == ["own"]
    for batch in ({}, {"video": []}, {"video": [1], "sound": [1]}):
        with pytest.raises(SeqvizError):
            plans(batch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
@given(strategies.configs())
def test_samples_of_one_shape_keep_their_own_ids_and_timestep(device, config):
    """Against the config's packer, which makes its tensors from the layout."""
    for timestep, first in ((0.25, 7), (0.75, 90)):
        samples = [
            sample | {"timestep": timestep + n / 64, "text": {"ids": [first + n, first]}, "repeat": 1}
            for n, sample in enumerate(config["samples"] * 2)
        ]
        own = config | {"samples": samples}
        packed, wanted = cosmos.pack_input_sequence(**as_tensors(own, device)), seqviz.pack(own, device).tensors()
        for name in ("text_ids", "text_indexes", "position_ids", "label_ids", "ce_loss_indexes"):
            assert name not in wanted or torch.equal(getattr(packed, name), wanted[name]), name
        for stream, _, name in (key.partition(".") for key in wanted if key.endswith(("timesteps", "e_indexes"))):
            assert name in ("", "noisy_frame_indexes") or torch.equal(
                getattr(getattr(packed, stream), name), wanted[f"{stream}.{name}"]
            )


@pytest.mark.parametrize("enabled", [True, False])
def test_packing_leaves_the_garbage_collector_as_it_was_and_warns_at_the_caller(enabled):
    plans = [cosmos.SequencePlan(True, True, condition_frame_indexes_vision=[9])]
    data = cosmos.GenerationDataClean(1, True, [torch.zeros(1, 1, 1, 2, 2)])
    special = {"eos_token_id": 1, "start_of_generation": 2, "end_of_generation": 3}
    if not enabled:
        gc.disable()
    try:
        with pytest.warns(UserWarning) as warned:
            cosmos.pack_input_sequence(plans, [[5]], data, torch.zeros(1), special)
        with pytest.raises(seqviz.SeqvizError, match="0 captions"):
            cosmos.pack_input_sequence(plans, [], data, torch.zeros(1), special)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
    assert warned[0].filename == __file__
