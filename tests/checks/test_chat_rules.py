"""What looks odd and is healthy, and what cannot be checked."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from tests.checks import builders as make
from tests.checks import planted_chat as chat
from tests.checks.builders import BOS, EOS, IDS, PAD, changed, int32, told, without
from tests.checks.planted_chat import A, B, conversation, ignoring, learning, no_words, rows
from tests.formats.chat.support import alarms

WORDS = st.lists(st.integers(10, 89), min_size=1, max_size=4)
TALKS = st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=3).map(
    lambda own: [turn for question, answer in own for turn in (("user", question), ("assistant", answer))]
)
THREE_ROWS = make.qwen([[(1, 2, 2), (1, 2, 3)]])
THREE_ROWS = told(THREE_ROWS | {"position_ids": THREE_ROWS["position_ids"][1:]}, model_type="qwen2_5_vl")
NUMBERS = torch.tensor([[1] * 9 + [2] * 11])
VARLEN = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), int32([0, 9, 20])) | {"max_length_q": 11, "max_length_k": 11}
TREE = torch.eye(6, dtype=torch.bool).index_fill(1, torch.arange(2), True).tril()[None, None]
HEALTHY = {
    "the last answer only": ignoring(chat.PADDED, *range(15)),
    "no newline after the end": ignoring(chat.PADDED, 14, 29),
    "an answer's header": learning(chat.PADDED, 8, 9, 10, 22, 23, 24),
    "loss on a question, by intent": told(learning(chat.PADDED, 18, 19), assistant_only_loss=False),
    "a tool's result": rows(A, conversation([*chat.LONG[:2], ("tool", [17]), chat.LONG[3]])),
    "a system turn in the middle": rows(A, conversation([*chat.SHORT, ("system", [17]), *chat.SHORT])),
    "an EOS after the last turn": rows(B, chat.joined(A, ([EOS], [-100]))),
    "NeMo's EOS, which only the labels hold": chat.NEMO,
    "text that only BOS separates": {key: [[BOS, 11, 12, BOS, 13, 14]] for key in ("input_ids", "labels")}
    | {"context": IDS | {"samples_from": "tensors"}},
    "images that see themselves": chat.PICTURES,
    "images in a prefix": chat.PICTURES | {"attention_mask": chat.CAUSAL.index_fill(3, torch.arange(7), True)},
    "types that mark a suffix": told(
        chat.PICTURES | {"token_type_ids": (chat.PICTURES["labels"] > 0).long()}, model_type="paligemma"
    ),
    "a mask that alone separates documents": without(make.masked([[5, 4]]), "position_ids", "labels"),
    "a tree of drafts": {
        "input_ids": [[5, 6, 7, 8, 9, 10]],
        "position_ids": [[0, 1, 2, 2, 2, 2]],
        "attention_mask": TREE,
    },
    "an empty segment under attention": told(make.megatron([[5, 4]]), model_type="llama"),
    "three position rows, with offsets": told(THREE_ROWS | VARLEN, attn_implementation="flash_attention_2"),
    "three position rows, with numbers": told(THREE_ROWS | {"attention_mask": NUMBERS}, neat_packing=True),
    "three position rows, with a 4D mask": THREE_ROWS | {"attention_mask": make.block_causal(NUMBERS)},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_though_it_looks_odd(name):
    assert alarms(seqviz.check(HEALTHY[name])) == set()


def test_three_position_rows_alone_still_leak():
    assert alarms(seqviz.check(THREE_ROWS)) == {"mrope-missing-text-row"}


@settings(max_examples=15)
@given(st.lists(TALKS, min_size=1, max_size=3), st.booleans(), st.sampled_from([PAD, chat.END]))
def test_any_healthy_conversations(talks, whole_text, pad):
    own = [conversation(talk) for talk in talks]
    own = [(ids, [-100, *ids[1:]]) for ids, _ in own] if whole_text else own
    for batch in (rows(*own, pad=pad), chat.flattened(*own), chat.pre_shifted(rows(*own, pad=pad))):
        for form in (batch, told(batch, chat_template=""), told(no_words(batch), eos_token_id=[EOS, chat.END])):
            assert alarms(seqviz.check(form)) == set()


@settings(max_examples=60)
@given(st.data())
def test_no_jumble_of_markers_labels_and_padding_breaks_a_rule(data):
    parts = [[BOS], [EOS], [PAD], [chat.END], [chat.START], [11], *([chat.START, n, 5] for n in range(6, 10))]
    ids = [each for part in data.draw(st.lists(st.sampled_from(parts), min_size=2, max_size=14)) for each in part]
    ids = torch.tensor(ids[: len(ids) // 2 * 2]).view(2, -1)

    def flags():
        return torch.tensor(data.draw(st.lists(st.booleans(), min_size=ids.numel(), max_size=ids.numel()))).view(2, -1)

    kept, loss = flags() | flags(), flags()
    context = chat.CHAT | {"pad_token_id": data.draw(st.sampled_from([None, PAD, chat.END]))}
    context |= {"bos_token_id": data.draw(st.sampled_from([BOS, chat.START]))}
    forms = [
        {"input_ids": ids, "labels": ids.masked_fill(~loss, -100), "attention_mask": kept},
        {"input_ids": ids, "labels": ids.masked_fill(~loss, -100), "position_ids": kept.long()},
        {"prompt_ids": ids.flip(0), "completion_ids": ids, "prompt_mask": kept, "completion_mask": loss},
    ]
    for finding in (each for form in forms for each in seqviz.check(form, context)):
        assert all(0 <= token < 2 * ids.shape[1] for token in finding.tokens)


@pytest.mark.parametrize(
    ("batch", "rule", "needs"),
    [
        (no_words(chat.PADDED), "stop-token-untrained", "tokenizer"),
        (no_words(chat.PADDED), "loss-on-user-turn", "tokenizer"),
        (no_words(chat.PADDED), "loss-mask-off-by-one", "tokenizer"),
        (no_words(rows(A, chat.cut(B, 27))), "answer-truncated", "tokenizer"),
        (told(chat.GUESSED, token_strings={11: "word"}), "loss-on-user-turn", "chat_template"),
        (told(chat.GRPO, eos_token_id=[]), "loss-after-stop", "eos_token_id"),
        (told(chat.PICTURES, image_token_id=None), "side-tensor-misaligned", "image_token_id"),
        (chat.PLAIN | {"pixel_values": torch.zeros(1, 3)}, "loss-on-placeholders", "image_token_id"),
        ({"input_ids": [[5, 6, 0, 0, 0]], "labels": [[5, 6, 0, 0, 0]]}, "padding-has-loss", "pad_token_id"),
        (make.megatron([[5, 4]]), "empty-segment", "layer_types"),
    ],
)
def test_a_rule_that_cannot_look_is_listed(batch, rule, needs):
    assert {each.rule: each.needs for each in seqviz.check(batch).not_run}[rule] == (needs,)


def test_token_types_for_too_few_rows_are_a_finding_and_no_refusal():
    batch = chat.QWEN | {"mm_token_type_ids": chat.QWEN["mm_token_type_ids"][:1]}
    assert [(each.rule, each.row) for each in seqviz.check(batch)] == [("side-tensor-misaligned", 1)]


def test_a_rollout_that_reaches_its_limit_is_only_a_note():
    findings = seqviz.check(changed(chat.GRPO, "completion_ids", (4, 3), 40))
    assert [(each.rule, each.severity, each.row) for each in findings] == [("answer-truncated", "note", 4)]


def test_findings_quote_the_words():
    (finding,) = seqviz.check(learning(chat.PADDED, 18, 19))
    assert "A user turn has loss, from token 18 on (“ w15 w16”)" in finding.message
