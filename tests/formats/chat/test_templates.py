"""Rendering chat templates, and learning their markers."""

import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.formats.chat import templates
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.spans import find_spans
from seqviz.formats.chat.templates import render
from seqviz.formats.chat.turns import Turns
from tests.checks import planted_chat as planted
from tests.checks.builders import told
from tests.formats.chat.support import TEMPLATES, said, smollm2

TALK = said("Où est-il?", "Ici.", "Sûr?", "Oui.", system="Be brief.")


@pytest.mark.parametrize("name", ["qwen3_training", "llama3_training", "gemma4_training", "mistral_training"])
def test_it_renders_as_transformers_does(name):
    own, template = smollm2(), TEMPLATES[name].read_text()
    rendered = render(template, TALK, **own.special_tokens_map)
    assert rendered.text == own.apply_chat_template(TALK, chat_template=template, tokenize=False)
    marked = "".join(rendered.text[start:stop] for start, stop in rendered.marked)
    assert "Ici." in marked and "Oui." in marked and "Sûr" not in marked


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("one\n{% for %}", "not valid Jinja .line 2"),
        ("{% for n in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "more than 33,554,432 characters"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "did not finish"),
        ("x" * 300_000, "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_template_is_refused_and_the_next_one_works(template, message, monkeypatch):
    monkeypatch.setattr(templates, "SECONDS", 1)
    with pytest.raises(SeqvizError, match=message):
        render(template, TALK)
    assert render("{{ messages | length }}", TALK).text == "5"


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}### {{ m.role | title }}:\n{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' }}\n\n{% endfor %}",
        "{% for m in messages %}{{ m.role | upper }}: {{ m.content }}"
        "{{ eos_token if m.role == 'assistant' else ' ' }}{% endfor %}",
        "{% for m in messages %}«{{ m.role }}»{{ m.content }}<fin>{% endfor %}",
    ],
)
def test_an_unseen_template(template):
    named = {"eos_token": "</s>"}
    data = render(template, TALK, **named).text.encode()
    spans = find_spans(data, markers_of(template, named))
    read = [{"role": each.role, "content": data[each.words : each.close].decode().strip()} for each in spans]
    assert read == TALK


@pytest.mark.parametrize("template", ["{% for m in messages %}{{ m.content }}\n{% endfor %}", "{% if %}", "nothing"])
def test_a_template_that_marks_no_turns_is_listed_as_not_run(template):
    assert markers_of(template, {}) is None
    strings = {number: f" w{number}" for number in planted.STRINGS}
    findings = seqviz.check(told(planted.PADDED, chat_template=template, token_strings=strings))
    needs = {each.rule: each.needs for each in findings.not_run}
    assert needs["loss-on-user-turn"] == ("a chat template whose turns can be told apart",)


def test_turns_of_padded_and_packed_rows():
    short, long = [("user", 1, 7), ("assistant", 8, 15)], [(1, 7), (8, 14), (15, 21), (22, 29)]
    for batch, offset in ((planted.PADDED, 30), (planted.FLAT, 16)):
        spans = Turns.of(seqviz.pack(batch)).spans()
        assert spans[:2] == short and [(start - offset, stop - offset) for _, start, stop in spans[2:]] == long


def test_well_known_markers_are_said_to_be_assumed():
    qwen = {"input_ids": [[151644, 872, 198, 11, 151645, 198, 151644, 77091, 198, 12, 151645]]}
    for batch in (planted.GUESSED, qwen):
        assert [(each.rule, "ChatML" in each.message) for each in seqviz.check(batch)] == [
            ("turn-markers-assumed", True)
        ]
    assert seqviz.check(planted.PADDED) == []


def test_stated_markers():
    markers = {"headers": {"user": ["<|im_start|>user\n"], "assistant": ["<|im_start|>assistant\n"]}}
    batch = seqviz.pack(told(planted.GUESSED, turn_markers=markers | {"ends": {"assistant": ["<|im_end|>"]}}))
    assert not Turns.of(batch).assumption and len(Turns.of(batch)) == 6
