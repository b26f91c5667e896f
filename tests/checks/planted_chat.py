"""Healthy conversations in several templates, built with no help from seqviz, and the faults planted in them."""

import torch

from tests.checks import builders as make
from tests.checks.builders import BOS, EOS, IDS, PAD, changed, int32, told, without
from tests.checks.planted_preferences import pairs, rollouts, stacked

START, END, NEWLINE, IMAGE = 3, 4, 5, 95
ROLE_IDS = {"system": 6, "user": 7, "assistant": 8, "tool": 9}
STRINGS = {PAD: "<pad>", BOS: "<s>", EOS: "</s>", START: "<|im_start|>", END: "<|im_end|>", NEWLINE: "\n"}
STRINGS |= {number: role for role, number in ROLE_IDS.items()} | {n: f" w{n}" for n in range(10, 90)}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHAT = IDS | {"token_strings": STRINGS, "chat_template": TEMPLATE, "attn_implementation": "sdpa", "use_cache": False}
SHORT = [("user", [11, 12]), ("assistant", [21, 22, 23])]
# Tokens 1 to 7 are its first question, 8 to 14 the answer, 15 to 21 the second question and 22 to 29 its answer.
LONG = [("user", [13, 14]), ("assistant", [24, 25]), ("user", [15, 16]), ("assistant", [26, 27, 28])]


def conversation(turns, trained=("assistant",)):
    ids, labels = [BOS], [-100]
    for role, words in turns:
        body = [*words, END, NEWLINE]
        ids += [START, ROLE_IDS[role], NEWLINE, *body]
        labels += [-100] * 3 + (body if role in trained else [-100] * len(body))
    return ids, labels


def rows(*own, pad=PAD):
    ids, labels = zip(*own, strict=True)
    return {
        "input_ids": stacked(ids, pad),
        "labels": stacked(labels, -100),
        "attention_mask": stacked([[1] * len(each) for each in ids], 0),
        "context": CHAT | {"pad_token_id": pad},
    }


def joined(*own):
    return [token for ids, _ in own for token in ids], [label for _, labels in own for label in labels]


def flattened(*own):
    ids, labels = joined(*own)
    positions = [n for each, _ in own for n in range(len(each))]
    return {
        "input_ids": torch.tensor([ids]),
        "labels": torch.tensor([labels]),
        "position_ids": torch.tensor([positions]),
    } | {"context": CHAT}


def pre_shifted(batch):
    labels = batch["labels"].roll(-1, 1).index_fill(1, torch.tensor([-1]), -100)
    return told(batch | {"labels": labels}, label_convention="pre-shifted")


def learning(batch, *tokens, row=1):
    return changed(batch, "labels", (row, list(tokens)), batch["input_ids"][row, list(tokens)])


def ignoring(batch, *tokens, row=1):
    return changed(batch, "labels", (row, list(tokens)), -100)


def inserted(own, place, token):
    ids, labels = own
    return [*ids[:place], token, *ids[place:]], [*labels[:place], -100, *labels[place:]]


def cut(own, stop, start=0):
    return own[0][start:stop], own[1][start:stop]


def no_words(batch):
    return told(batch, token_strings={}, chat_template="")


def cut_at(batch, *tokens):
    pieces = (batch["position_ids"] == 0).index_fill(1, torch.tensor(tokens), True).cumsum(1)
    return batch | {"attention_mask": make.block_causal(pieces)}


A, B = conversation(SHORT), conversation(LONG)
PADDED, SHARED, FLAT = rows(A, B), rows(A, B, pad=END), flattened(A, B)
GUESSED = told(PADDED, chat_template="")
END_OUTSIDE_MARKS = TEMPLATE.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}",
)
WITH_TOOL = conversation([*LONG[:2], ("tool", [17, 18]), LONG[3]], ("assistant", "tool"))
SYSTEM = cut(conversation([("system", [19, 20]), *SHORT]), None, 1)
PLAIN = make.padded([8, 6]) | {"context": IDS}
PLAIN = ignoring(ignoring(PLAIN, 0, 1, 2, row=0), 0, 1, 2)
NEMO = {
    "tokens": torch.tensor([[BOS, 11, 12, 21, 22, 23], [BOS, 13, 14, 24, 25, EOS]]),
    "labels": torch.tensor([[11, 12, 21, 22, 23, EOS], [13, 14, 24, 25, EOS, PAD]]),
    "loss_mask": torch.tensor([[0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 1, 0]]),
    "context_lengths": [3, 3],
    "context": IDS,
}
GRPO, VERL = rollouts()["trl"], rollouts()["verl"]
PICTURES = {
    "input_ids": torch.tensor(
        [[BOS, 11, 12, 13, 14, 15, 16, 21, EOS], [BOS, IMAGE, IMAGE, 11, IMAGE, IMAGE, 12, 21, EOS]]
    ),
    "labels": torch.tensor([[-100] * 7 + [21, EOS]] * 2),
    "context": IDS | {"image_token_id": IMAGE, "model_type": "gemma3", "attn_implementation": "sdpa"},
}
PICTURES["token_type_ids"] = TYPES = (PICTURES["input_ids"] == IMAGE).long()
CAUSAL = torch.ones(2, 1, 9, 9, dtype=torch.bool).tril()
ALL_IMAGES = (TYPES[:, None, :, None] & TYPES[:, None, None, :]).bool()
QWEN = make.qwen([[(1, 2, 2)], [(1, 2, 3)]])
PACKED, BY_POSITIONS = make.packed([[5, 4, 5], [6, 8]]), make.by_positions([[14], [6, 8]])
HYBRID = told(make.packed([[6], [6]]), layer_types=["linear_attention", "full_attention"])


def right_padded_prompts(batch, fill=PAD):
    batch = changed(batch, "prompt_ids", 4, [BOS, 15, 16, fill, fill])
    return changed(batch, "prompt_mask", 4, [1, 1, 1, 0, 0])


FAULTS = [
    ("stop-token-untrained", ignoring(PADDED, 13), 1, [13]),
    ("stop-token-untrained", ignoring(GUESSED, 28, 29), 1, [28]),
    ("stop-token-untrained", pre_shifted(ignoring(PADDED, 13, 14)), 1, [12]),
    ("stop-token-untrained", ignoring(FLAT, 44, row=0), 0, [44]),
    ("stop-token-untrained", changed(NEMO, "loss_mask", (0, 5), 0), 0, [5]),
    ("stop-token-untrained", ignoring(PLAIN, 5), 1, [5]),
    ("stop-token-untrained", changed(GRPO, "completion_mask", (2, 2), 0), 2, [7]),
    ("stop-token-untrained", rows(A, joined(cut(B, 13), cut(B, None, 15))), 1, [12]),
    # Pad and end of turn share an id, but the template is the cause.
    ("stop-token-untrained", ignoring(SHARED, 13, 14, 28, 29), 1, [13, 28]),
    ("stop-token-untrained", told(ignoring(SHARED, 13, 28), chat_template=END_OUTSIDE_MARKS), 1, [13, 28]),
    ("stop-token-untrained", ignoring(SHARED, 28), 1, [28]),
    ("eos-masked-as-pad", ignoring(SHARED, 13, 28), 1, [13, 28]),
    ("answer-truncated", rows(A, cut(B, 27)), 1, [26]),
    ("answer-truncated", flattened(cut(A, 13), B), 0, [12]),
    ("answer-truncated", changed(changed(PLAIN, "input_ids", (0, 7), 30), "labels", (0, 7), 30), 0, [7]),
    ("loss-on-user-turn", learning(PADDED, *range(15, 25)), 1, [18, 19, 20]),
    ("loss-on-user-turn", rows(A, WITH_TOOL), 1, [18, 19]),
    ("loss-on-user-turn", told(rows((A[0], A[0])), assistant_only_loss=True), 0, [4, 5]),
    ("loss-on-user-turn", pre_shifted(learning(GUESSED, 5)), 1, [4]),
    ("loss-on-user-turn", changed(NEMO, "loss_mask", (1, [0, 1]), 1), 1, [0, 1]),
    ("loss-mask-off-by-one", ignoring(PADDED, 25), 1, [25]),
    ("loss-mask-off-by-one", learning(PADDED, 24), 1, [24]),
    ("loss-mask-off-by-one", learning(PADDED, 15), 1, [15]),
    ("loss-mask-off-by-one", ignoring(learning(GUESSED, 10, 24), 13, 14, 28, 29), 1, [10, 24]),
    ("loss-mask-off-by-one", changed(NEMO, "loss_mask", (1, 2), 0), 1, [2]),
    ("loss-mask-off-by-one", changed(NEMO, "loss_mask", (1, 1), 1), 1, [1]),
    ("loss-mask-off-by-one", changed(VERL, "response_mask", (4, 0), 0), 4, [5]),
    ("loss-after-stop", changed(GRPO, "completion_ids", (4, 1), EOS), 4, [7, 8]),
    ("loss-after-stop", told(VERL, eos_token_id=[EOS, 29]), 4, [7, 8]),
    ("loss-after-stop", rows(A, joined(A, ([31, 32], [31, 32]))), 1, [16, 17]),
    ("loss-on-placeholders", learning(PICTURES, 1, 2), 1, [1, 2]),
    ("loss-on-placeholders", pre_shifted(learning(PICTURES, 4, 5)), 1, [3, 4]),
    ("loss-on-placeholders", told(learning(PICTURES, 4, 5), image_token_id=None, audio_token_id=IMAGE), 1, [4, 5]),
    ("padding-has-loss", learning(changed(PADDED, "attention_mask", 0, 1), *range(16, 30), row=0), 0, [16, 29]),
    ("padding-inside-sequence", right_padded_prompts(GRPO), 4, [3, 4]),
    ("padding-inside-sequence", told(right_padded_prompts(GRPO, EOS), pad_token_id=EOS), 4, [3, 4]),
    ("padding-inside-sequence", rows(B, inserted(inserted(A, 11, PAD), 11, PAD)), 1, [11, 12]),
    ("real-token-masked", changed(SHARED, "attention_mask", (1, [6, 13, 20, 28]), 0), 1, [6, 13, 20, 28]),
    ("real-token-masked", changed(PLAIN, "attention_mask", (1, 2), 0), 1, [2]),
    ("bos-inside-document", rows(A, inserted(B, 8, BOS)), 1, [8]),
    ("bos-inside-document", rows(A, inserted(B, 19, BOS)), 1, [19]),
    ("bos-inside-document", pairs(rejected=[[31, EOS], [BOS, 32, EOS]])["apart"], 3, [3]),
    ("bos-inside-document", changed(GRPO, "completion_ids", (4, 0), BOS), 4, [5]),
    ("documents-not-separated", rows(B, joined(A, A)), 1, [17]),
    ("documents-not-separated", rows(SYSTEM, joined(SYSTEM, SYSTEM)), 1, [22]),
    ("document-split-by-mask", cut_at(FLAT, 30), 0, [30, 45]),
    ("document-split-by-mask", no_words(cut_at(FLAT, 7)), 0, [7, 15]),
    ("document-split-by-mask", flattened(cut(A, 8), cut(A, None, 8)), 0, [8, 15]),
    ("side-tensor-misaligned", PICTURES | {"token_type_ids": TYPES[1:]}, 1, [0, 8]),
    ("side-tensor-misaligned", PICTURES | {"token_type_ids": TYPES.roll(1, 1)}, 1, [1, 4]),
    (
        "side-tensor-misaligned",
        QWEN
        | {
            "mm_token_type_ids": QWEN["mm_token_type_ids"].roll(1, 1) * torch.tensor([[0], [1]])
            + QWEN["mm_token_type_ids"] * torch.tensor([[1], [0]])
        },
        1,
        [2],
    ),
    ("side-tensor-misaligned", PADDED | {"completion_mask": torch.ones(2, 20)}, 1, [20, 29]),
    ("image-attends-later-image", PICTURES | {"attention_mask": CAUSAL | ALL_IMAGES}, 1, [1, 2]),
    ("positions-do-not-advance", changed(PACKED, "position_ids", (1, slice(6, None)), 0), 1, [6, 13]),
    ("positions-do-not-advance", changed(BY_POSITIONS, "position_ids", (0, slice(9, None)), 8), 0, [8, 13]),
    ("positions-do-not-advance", changed(BY_POSITIONS, "position_ids", 0, 0), 0, [0, 13]),
    ("positions-do-not-advance", {"input_ids": [[5, 6, 7, 8, 9]], "position_ids": [[0, 1, 2, 2, 2]]}, 0, [2, 4]),
    ("side-tensor-misaligned", PADDED | {"labels": PADDED["labels"][:1]}, 1, [0, 29]),
    ("document-split-by-mask", flattened(cut(B, 7), cut(B, 14, 7), cut(B, None, 14)), 0, [7, 13]),
    (
        "padding-has-loss",
        {key: [[PAD, PAD, PAD, BOS, 11, EOS]] for key in ("input_ids", "labels")}
        | {"attention_mask": [[0] * 3 + [1] * 3], "context": IDS},
        0,
        [1, 2],
    ),
    ("empty-segment", without(HYBRID, "cu_seq_lens_k") | {"cu_seq_lens_q": int32([0, 6, 12, 12])}, 1, [5]),
]
