"""Batches as each framework makes them, built without it. test_real_frameworks.py has the frameworks' own."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

PAD, BOS, EOS, IMAGE, VISION_START, VISION_END = 0, 1, 2, 5, 6, 7
IDS = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
# As a published config.json has it, with the cache on.
LLAMA = IDS | {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "use_cache": True,
    "attn_implementation": "sdpa",
    "vocab_size": 128,
}
QWEN_VL = IDS | {"model_type": "qwen2_vl", "image_token_id": IMAGE, "spatial_merge_size": 2}

PROMPTS = [[BOS, 11, 12, 13], [BOS, 21, 22], [BOS, 31, 32, 33, 34], [BOS, 41, 42]]
ANSWERS = [[51, 52, 53, EOS], [61, 62, 63, 64, 65, EOS], [71, EOS], [81, 82, EOS]]
TEXTS = [prompt + answer for prompt, answer in zip(PROMPTS, ANSWERS, strict=True)]
LABELS = [[-100] * len(prompt) + answer for prompt, answer in zip(PROMPTS, ANSWERS, strict=True)]


def padded(rows, value=PAD, side="right"):
    return pad_sequence([torch.as_tensor(row) for row in rows], True, value, side)


def joined(rows):
    return torch.tensor([[value for row in rows for value in row]])


def jagged(rows):
    return torch.nested.as_nested_tensor([torch.as_tensor(row) for row in rows], layout=torch.jagged)


def offsets_of(rows):
    return torch.tensor([0, *np.cumsum([len(row) for row in rows])], dtype=torch.int32)


def counted(rows):
    return joined([range(len(row)) for row in rows])


def objects(values):
    array = np.empty(len(values), dtype=object)
    array[:] = values
    return array


@dataclass
class DataProto:
    __module__ = "verl.protocol"

    batch: dict
    non_tensor_batch: dict = field(default_factory=dict)
    meta_info: dict = field(default_factory=dict)


@dataclass
class Experience:
    __module__ = "openrlhf.trainer.ppo_utils.experience"

    sequences: torch.Tensor
    attention_mask: torch.Tensor
    action_mask: torch.Tensor
    advantages: torch.Tensor
    prompts: list
    labels: list
    info: dict


@dataclass
class PackedSeqParams:
    qkv_format: str
    cu_seqlens_q: torch.Tensor
    cu_seqlens_kv: torch.Tensor
    max_seqlen_q: int
    max_seqlen_kv: int
    cp_group: object = None


def packed_seq_params(rows):
    longest = max(map(len, rows))
    return PackedSeqParams("thd", offsets_of(rows), offsets_of(rows), longest, longest, object())


def verl_tensors():
    """Two groups of two rollouts, with the prompts padded on the left and the responses on the right."""
    prompts, responses = padded([PROMPTS[0]] * 2 + [PROMPTS[1]] * 2, side="left"), padded(ANSWERS)
    ids = torch.cat([prompts, responses], 1)
    mask = (ids != PAD).long()
    return {
        "prompts": prompts,
        "responses": responses,
        "input_ids": ids,
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
        "response_mask": (responses != PAD).long(),
        "advantages": torch.tensor([[1.0], [-1.0], [0.5], [-0.5]]) * (responses != PAD),
    }


def verl_extras():
    return {"uid": objects(["a", "a", "b", "b"]), "reward_model": objects([{"ground_truth": np.int64(4)}] * 4)}


def verl():
    return DataProto(verl_tensors(), verl_extras(), {"temperature": 1.0})


def verl_worker():
    batch = verl_tensors()
    for key in ("input_ids", "position_ids"):
        batch[key] = jagged([row[kept == 1] for row, kept in zip(batch[key], batch["attention_mask"], strict=True)])
    return batch | {"loss_mask": batch["response_mask"], "uid": ["a", "a", "b", "b"]}


def with_image(text):
    """The text with an image of 2 × 2 tokens after its BOS, and its positions: text, time, height and width."""
    ids = [BOS, VISION_START, *[IMAGE] * 4, VISION_END, *text[1:]]
    after = list(range(4, len(ids) - 2))
    axes = [[0, 1, *image, *after] for image in ([2, 2, 2, 2], [2, 2, 3, 3], [2, 3, 2, 3])]
    return ids, torch.tensor([list(range(len(ids))), *axes])


def verl_vision_rows():
    rows = []
    for text, answer in zip(TEXTS, ANSWERS, strict=True):
        ids, positions = with_image(text)
        rows.append(
            {
                "input_ids": torch.tensor(ids),
                "position_ids": positions,
                "loss_mask": torch.tensor([0] * (len(ids) - len(answer)) + [1] * len(answer)),
                "multi_modal_inputs": {"image_grid_thw": torch.tensor([[1, 4, 4]]), "pixel_values": torch.zeros(16, 3)},
            }
        )
    return rows


def verl_vision_jagged():
    rows = verl_vision_rows()
    batch = {key: jagged([row[key] for row in rows]) for key in ("input_ids", "position_ids", "loss_mask")}
    return batch | {"multi_modal_inputs": [row["multi_modal_inputs"] for row in rows]}


def verl_vision_padded():
    """Four rows, so that the positions are [4, 4, tokens]."""
    rows = verl_vision_rows()
    batch = {key: padded([row[key] for row in rows]) for key in ("input_ids", "loss_mask")}
    batch["position_ids"] = padded([row["position_ids"].T for row in rows]).transpose(1, 2).contiguous()
    batch["attention_mask"] = (batch["input_ids"] != PAD).long()
    return batch | {"multi_modal_inputs": objects([row["multi_modal_inputs"] for row in rows])}


def openrlhf_fields():
    prompts = [PROMPTS[0]] * 2 + [PROMPTS[1]] * 2
    ids = padded([prompt + answer for prompt, answer in zip(prompts, ANSWERS, strict=True)])
    acts = padded([[0] * len(prompt) + [1] * len(answer) for prompt, answer in zip(prompts, ANSWERS, strict=True)])
    return {
        "sequences": ids,
        "attention_mask": (ids != PAD).long(),
        "action_mask": acts[:, 1:].bool(),
        "advantages": torch.tensor([[1.0], [-1.0], [0.5], [-0.5]]) * acts[:, 1:],
        "prompts": ["What is 6 times 7?"] * 2 + ["Name a colour."] * 2,
        "labels": ["42", "42", None, "blue"],
        "info": {"reward": torch.ones(4)},
    }


def openrlhf():
    return Experience(**openrlhf_fields())


def openrlhf_sft():
    ids, is_target = padded(TEXTS), padded(LABELS, -100) != -100
    return ids[:, None], (ids != PAD).long()[:, None], is_target.roll(-1, 1).float()[:, None]


def llama_factory_dummy_image():
    dummy = [VISION_START, *[IMAGE] * 4, VISION_END]
    ids = padded([TEXTS[0] + dummy, *TEXTS[1:3]])
    mask = padded([[1] * len(TEXTS[0]) + [0] * len(dummy), *([1] * len(text) for text in TEXTS[1:3])])
    return {
        "input_ids": ids,
        "attention_mask": mask,
        "labels": padded([LABELS[0] + [-100] * len(dummy), *LABELS[1:3]], -100),
        "position_ids": (mask.cumsum(1) - 1).masked_fill(mask == 0, 1).expand(4, -1, -1).clone(),
        "image_grid_thw": torch.tensor([[1, 4, 4]]),
        "pixel_values": torch.zeros(16, 3),
    }


def flattened():
    return {"input_ids": joined(TEXTS), "labels": joined(LABELS), "position_ids": counted(TEXTS)}


def swift_packed():
    return flattened() | {"labels": joined(LABELS).roll(-1, 1), "packed_seq_params": packed_seq_params(TEXTS)}


def swift_padded():
    ids = padded(TEXTS)
    keeps = torch.ones(ids.shape[1], ids.shape[1]).tril().bool() & (ids != PAD)[:, None, None]
    return {
        "input_ids": ids,
        "labels": padded(LABELS, -100).roll(-1, 1),
        "position_ids": padded([list(range(len(text))) for text in TEXTS]),
        "attention_mask": ~keeps,
    }


def swift_collated():
    """Before the trainer has rolled the labels."""
    more = {"attention_mask_2d": (padded(TEXTS) != PAD).long(), "seq_lens": [len(text) for text in TEXTS]}
    return swift_padded() | {"labels": padded(LABELS, -100)} | more


def torchtitan():
    """Each sample is shifted alone. The first is cut at the context length of 9, and padding ends the batch."""
    long = [BOS, *range(90, 102), EOS]
    inputs = [long[:9], long[9:-1], TEXTS[0][:-1], [PAD] * 3]
    labels = [long[1:], TEXTS[0][1:], [-100] * 3]
    ids = joined(inputs)[0]
    return {"input": ids, "labels": joined(labels)[0], "positions": counted(inputs)[0], "padding_mask": ids == PAD}


def axolotl():
    return flattened() | {"attention_mask": joined([[n + 1] * len(text) for n, text in enumerate(TEXTS)])}


def torchtune_row():
    return {"tokens": TEXTS[1], "mask": [label == -100 for label in LABELS[1]], "labels": list(np.array(LABELS[1]))}


def torchtune_pairs():
    prompts = PROMPTS[:2] * 2
    sides = list(zip(prompts, ANSWERS, strict=True))
    ids, labels = [a + b for a, b in sides], [[-100] * len(a) + b for a, b in sides]
    return padded(ids), padded(labels, -100)


def unsloth():
    lengths = torch.tensor([len(text) for text in TEXTS], dtype=torch.int32)
    return flattened() | {"labels": joined(TEXTS), "packed_seq_lengths": lengths}


def megatron():
    """With document masking, and with the loss on EOD left on."""
    documents = [text[1:] for text in TEXTS]
    tokens = joined(documents)
    labels, loss_mask = torch.cat([tokens[:, 1:], torch.tensor([[99]])], 1), torch.ones(tokens.shape)
    longest = torch.tensor([max(map(len, documents))], dtype=torch.int32)
    return [None, offsets_of(documents)[None], None, None, labels, None, loss_mask, longest, counted(documents), tokens]


def megatron_unpacked():
    stream = joined([text[1:] for text in TEXTS])[:, :-2].view(2, -1)
    tokens, labels = stream[:, :-1].clone(), stream[:, 1:].clone()
    width = tokens.shape[1]
    blocked = torch.ones(1, 1, width, width).triu(1).bool()
    return tokens, labels, torch.ones(tokens.shape), blocked, torch.arange(width).repeat(2, 1)


def nanogpt():
    stream = joined([text[1:] for text in TEXTS])[0]
    return torch.stack([stream[0:12], stream[9:21]]), torch.stack([stream[1:13], stream[10:22]])
