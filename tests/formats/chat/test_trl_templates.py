"""Turns and rules against the generation marks of every chat template that TRL installs, as transformers reads them."""

import copy
from functools import cache

import numpy as np
import pytest

import seqviz
from seqviz.formats.chat.turns import Turns
from seqviz.formats.chat.words import TAG
from seqviz.formats.tokenizer import load_tokenizer
from tests.formats.chat.support import TEMPLATES, alarms, said, smollm2

TWINS = [name.removesuffix("_training") for name in TEMPLATES if name.endswith("_training")]
QUICK = {"smollm2", "qwen3", "llama3_1", "glm4moe", "gptoss", "mistral"}
EVERY = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in TWINS]
ANSWERS = ("Paris is the capital.", "Oui, 巴黎 it is, User: yes.")
TALK = said("What is the capital of France?", ANSWERS[0], "Are you sure of that?", ANSWERS[1])
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": {"city": "Lyon"}}}
TOOLS = [
    *said("Is it raining in Lyon?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "weather", "tool_call_id": CALL["id"], "content": "heavy rain all day"},
    {"role": "assistant", "content": "Yes, take an umbrella."},
]
THINKING = [*said("Two and two?"), {"role": "assistant", "content": "It is four.", "reasoning_content": "Add them up."}]
RULES = {"stop-token-untrained", "loss-on-user-turn", "loss-mask-off-by-one"}


@cache
def tokenizer(whole_tags):
    """SmolLM2's, which cuts other models' markers into pieces; or with every marker as one token."""
    own = copy.deepcopy(smollm2())
    own.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"})
    if whole_tags:
        tags = {tag for path in TEMPLATES.values() for tag in TAG.findall(path.read_text())}
        own.add_tokens(sorted(tags), special_tokens=True)
    return own


def marked(own, name, messages):
    """Ids and marks from transformers. None where the template refuses the messages."""
    template, texts = TEMPLATES[f"{name}_training"].read_text(), [each["content"] for each in messages]
    in_parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    for form in (messages, in_parts):
        try:
            out = own.apply_chat_template(form, chat_template=template, return_assistant_tokens_mask=True)
        except Exception:
            continue
        if all(text in own.decode(out["input_ids"]) for text in texts):
            return np.array(out["input_ids"]), np.array(out["assistant_masks"], dtype=bool)
    return None


def opened(own, template, ids, mask):
    batch = {"input_ids": ids[None], "labels": np.where(mask, ids, -100)[None]}
    context = {"chat_template": TEMPLATES[template].read_text(), "assistant_only_loss": True}
    return seqviz.pack(batch | {"context": context}, tokenizer=load_tokenizer(own))


@pytest.mark.parametrize("whole_tags", [True, False])
@pytest.mark.parametrize("name", EVERY)
def test_turns_agree_with_the_marks_and_raise_no_alarm(name, whole_tags):
    own = tokenizer(whole_tags)
    ids, mask = marked(own, name, TALK)
    for template in (name, f"{name}_training"):
        batch = opened(own, template, ids, mask)
        turns, findings = Turns.of(batch), seqviz.check(batch)
        # One template always ends with the header of a next answer.
        answers, questions = turns.having("assistant") & (turns.close > turns.words), turns.having("user")
        assert not turns.assumption and set(findings.ran) >= RULES and not alarms(findings)
        for words, close, answer in zip(turns.words[answers], turns.close[answers], ANSWERS, strict=True):
            assert mask[words:close].all() and answer in own.decode(ids[words:close])
        assert all(
            mask[close:stop].all() for close, stop in zip(turns.close[answers], turns.stop[answers], strict=True)
        )
        assert not any(mask[a:b].any() for a, b in zip(turns.body[questions], turns.stop[questions], strict=True))
    for messages in ([{"role": "system", "content": "Be brief."}, *TALK], TOOLS, THINKING):
        if found := marked(own, name, messages):
            assert not alarms(seqviz.check(opened(own, f"{name}_training", *found))), messages
    whole_text = opened(own, name, ids, np.ones_like(mask)).with_context({"assistant_only_loss": None})
    assert not alarms(seqviz.check(whole_text))


@pytest.mark.parametrize("name", EVERY)
def test_planted_faults_are_found(name):
    own = tokenizer(True)
    ids, mask = marked(own, name, TALK)
    text = [own.decode(each) for each in ids]
    first = next(n for n, each in enumerate(text) if "Paris" in each and mask[n])
    last, sure = text.index(".", first), text.index(" sure", first)
    places = np.arange(len(ids))
    first_answer = np.cumsum(~mask) == np.cumsum(~mask)[first]
    faults = {
        "stop-token-untrained": mask & ~(first_answer & (places > last)),
        "loss-on-user-turn": mask | (places == sure) | (places == sure + 1),
        "loss-mask-off-by-one": mask & (places > first),
    }
    for rule, wrong in faults.items():
        assert alarms(seqviz.check(opened(own, name, ids, wrong))) == {rule}


@pytest.mark.parametrize("name", EVERY)
def test_without_its_template_a_healthy_batch_is_never_misjudged(name):
    own = tokenizer(True)
    for messages in (TALK, TOOLS, THINKING):
        if found := marked(own, name, messages):
            ids, mask = found
            strings = {int(each): own.decode(each) for each in ids}
            batch = {"input_ids": ids[None], "labels": np.where(mask, ids, -100)[None]}
            findings = seqviz.check(batch, {"token_strings": strings, "eos_token_id": own.eos_token_id})
            assumed = any(each.rule == "turn-markers-assumed" for each in findings)
            assert not alarms(findings), messages
            assert assumed or {each.rule for each in findings.not_run} >= RULES - {"stop-token-untrained"}
