"""A config's conversations give the tensors that transformers makes of them."""

import copy

import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.switches import switched, switches
from seqviz.systems.text.schema import MODES, TEMPLATES
from tests.figures.transcripts.support import AWKWARD, CHATML, Spans, collated, talk, tokenizer

TALKS = [talk("What is the capital of France?", "It is Paris.", "Say it.", AWKWARD[0]), talk("assistant", AWKWARD[1])]
UNMARKED = CHATML.replace("{% generation %}", "").replace("{% endgeneration %}", "")


def config(talks=TALKS, **options):
    return {"layout": "tokens", "options": options, "samples": [{"messages": each} for each in talks]}


def trained_text(batch):
    return Spans(seqviz.transcript(batch).html()).text("t")


def alarms(batch):
    return {each.rule for each in seqviz.check(batch) if each.severity != "note"}


@pytest.mark.parametrize("template", ["", UNMARKED, "chatml"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_tensors_equal_those_of_apply_chat_template(template, side):
    own = copy.deepcopy(tokenizer())
    own.padding_side = side
    batch = seqviz.pack(config(chat_template=template, mode=f"{side}_padded"), tokenizer=own)
    ours = batch.tensors()
    for key, expected in collated(TALKS, own).items():
        assert torch.equal(ours[key], expected), key
    assert not batch.estimated and alarms(batch) == set()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("train_on", ["assistant", "last_assistant", "all"])
def test_the_layout_agrees_with_the_tensors(mode, train_on):
    data = config(mode=mode, train_on=train_on, round_to=7, max_length=40, truncation="keep_end")
    data["samples"] += [{"prompt": [5, 6], "answer": [7]}, {"messages": TALKS[1], "repeat": 2}]
    batch = seqviz.pack(data, tokenizer=tokenizer())
    tensors, view = batch.tensors(), batch.view
    assert view.ids.tolist() == tensors["input_ids"].ravel().tolist()
    assert view.targets.tolist() == tensors["labels"].roll(-1, 1).ravel().tolist()
    assert view.positions.values[0].tolist() == tensors["position_ids"].ravel().tolist()


@pytest.mark.parametrize("template", TEMPLATES)
def test_without_a_tokenizer_it_is_estimated_and_reads_as_words(template, tmp_path):
    end = {"chatml": "<|im_end|>", "llama3": "<|eot_id|>", "gemma": "<end_of_turn>", "mistral": "</s>"}[template]
    talks = [[{"system": "Be brief."}, *TALKS[0]]]
    batch = seqviz.pack(config(talks, chat_template=template))
    seqviz.save(batch, tmp_path / "saved.safetensors")
    for each in (batch, seqviz.pack(tmp_path / "saved.safetensors")):
        assert each.estimated and alarms(each) == set()
        assert trained_text(each) == f"It is Paris.{end}{AWKWARD[0]}{end}"
    last = seqviz.pack(config(talks, chat_template=template, train_on="last_assistant"))
    assert trained_text(last) == AWKWARD[0] + end and alarms(last) == set()


def test_truncation_keeps_one_end_and_the_doctor_sees_what_it_cuts():
    whole = seqviz.pack(config(TALKS[:1]), tokenizer=tokenizer()).tensors()
    length = whole["labels"].shape[1] - 5
    for side, kept in (("keep_start", slice(length)), ("keep_end", slice(5, None))):
        cut = seqviz.pack(config(TALKS[:1], max_length=length, truncation=side), tokenizer=tokenizer())
        assert all(torch.equal(cut.tensors()[key], whole[key][:, kept]) for key in ("input_ids", "labels"))
        assert ("answer-truncated" in alarms(cut)) == (side == "keep_start")


def test_generation_marks_that_leave_out_the_end_are_followed_and_found():
    template = CHATML.replace(" + '<|im_end|>' }}{% endgeneration %}", " }}{% endgeneration %}<|im_end|>")
    assert alarms(seqviz.pack(config(chat_template=template))) == {"stop-token-untrained"}


def test_compare_matches_the_same_words_under_two_templates():
    a = seqviz.pack(config())
    assert {"chat_template", "train_on", "max_length"} <= switches(a).keys()
    b = switched(a, switches(a)["chat_template"].overrides("llama3"), "llama3")
    place = int(
        (a.view.ids == next(n for n, text in a.model_config.token_strings.items() if text == " Paris")).argmax()
    )
    other, found = Comparison(a, b).matching.runs.find(torch.tensor([place]).numpy())
    assert found.all() and other[0] != place and b.model_config.token_strings[b.view.ids[other[0]]] == " Paris"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (config(chat_template="llama"), "is no template"),
        (config(chat_template="{% for %}"), "options.chat_template.*not valid Jinja"),
        (config(chat_template="{{ raise_exception('no') }}"), r"samples\[0\].messages.*refuses"),
        (config(chat_template="{% for m in messages %}{{ m.content }}{% endfor %}"), "cannot be told apart"),
        (config([["hello"]]), "is no message"),
        (config([[{"human": "hello"}]]), "role"),
        (config([[{"role": "user", "contnet": "hello"}]]), "has no `content`"),
        (config([[{"user": True}]]), "Put it in quotes"),
        ({"layout": "tokens", "samples": [{"messages": TALKS[0], "prompt": 3}]}, "either `messages`"),
    ],
)
def test_bad_conversations_are_refused_with_their_place(data, words):
    with pytest.raises(SeqvizError, match=words):
        seqviz.pack(data)
