"""A transcript shows every token once, as its text, and marks exactly those that the loss predicts."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.analysis.compare.changes import Comparison
from seqviz.cli import main
from seqviz.core.batch import Layer
from seqviz.figures.report import batch_report, comparison_report
from seqviz.figures.transcripts import markup, search, terminal
from seqviz.figures.transcripts.query import Query
from seqviz.ui.gallery import samples
from tests.checks import builders as make
from tests.checks import planted_preferences as planted
from tests.figures.transcripts.support import AWKWARD, Spans, collated, talk, tokenizer
from tests.support import SAMPLES

PARIS = talk("What is the capital of France?", "It is Paris.")


def pieces_of(transcript):
    pages = map(transcript.read, range(transcript.page_count))
    return [piece for page in pages for excerpt in page.excerpts for piece in excerpt.pieces]


def sample(key):
    return seqviz.pack(samples()[key].file.path)


def test_the_terminal_form():
    lines = str(seqviz.transcript(collated([PARIS, talk("Hi", "a  b\nc")]), tokenizer())).splitlines()
    assert "predicts" in lines[1]
    assert lines[4:8] == [
        "      user │ <|im_start|>user↵",
        "           │ What is the capital of France?<|im_end|>↵",
        " assistant │ <|im_start|>assistant↵",
        "           │ ⟦It is Paris.<|im_end|>⟧↵",
    ]
    assert [line for line in lines[8:] if "⟦" in line] == ["           │ ⟦a␣␣b↵⟧", "           │ ⟦c<|im_end|>⟧↵"]
    assert re.fullmatch(r" +│ ⟨padding( ×\d+)⟩", lines[-3]) and "rules ran" in lines[-1]


@pytest.mark.parametrize("page_tokens", [3000, 47, 11])
def test_awkward_text_reads_as_it_was_written_wherever_pages_turn(page_tokens):
    batch = collated([talk("Say it.", text) for text in AWKWARD])
    transcript = replace(seqviz.transcript(batch, tokenizer()), page_tokens=page_tokens)
    spans = Spans("".join(markup.page_html(transcript.read(n)) for n in range(transcript.page_count)))
    assert spans.text("t") == "".join(f"{text}<|im_end|>" for text in AWKWARD)
    assert not spans.tags & {"img", "script"}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data())
def test_every_token_is_shown_once_and_marked_by_its_label(data):
    lens = data.draw(st.lists(st.integers(2, 30), min_size=1, max_size=4))
    batch = make.padded(lens, data.draw(st.sampled_from(["left", "right"])))
    drawn = data.draw(st.lists(st.booleans(), min_size=len(lens) * max(lens), max_size=len(lens) * max(lens)))
    learnt = torch.tensor(drawn).view(len(lens), -1)
    batch["labels"], learnt[:, 0] = batch["input_ids"].masked_fill(~learnt, -100), False
    transcript = replace(seqviz.transcript(batch), page_tokens=data.draw(st.integers(8, 120)))
    pieces = pieces_of(transcript)
    assert [token for piece in pieces for token in range(piece.start, piece.stop)] == [*range(learnt.numel())]
    assert [piece.trained for piece in pieces for _ in range(piece.start, piece.stop)] == learnt.ravel().tolist()
    for number in range(transcript.page_count):
        own = [piece for excerpt in transcript.read(number).excerpts for piece in excerpt.pieces]
        assert {transcript.pages.page_of(piece.start) for piece in own} <= {number}


@pytest.mark.parametrize("key", [key for key in samples() if not key.startswith(("large", "token-rows"))])
def test_every_sample_has_a_transcript(key):
    transcript = seqviz.transcript(samples()[key].file.path)
    assert Spans(transcript._repr_html_()).found and re.search(r"\d rules? ran", repr(transcript))


def test_hover_gives_the_id_label_position_and_weight():
    batch = collated([PARIS]) | {"position_ids": torch.arange(len(collated([PARIS])["labels"][0]))[None] + 100}
    paris = next(each for each in Spans(seqviz.transcript(batch, tokenizer()).html()).found if each["text"] == " Paris")
    n, own = paris["tokens"][0], tokenizer().encode(" Paris")[0]
    assert paris["title"].splitlines() == [
        f"token {n}",
        f"id {own} “ Paris”",
        f"label {own}, predicted at token {n - 1}",
        f"position {n + 100} · weight 1",
    ]


def test_a_label_that_is_not_the_next_token_is_shown_itself():
    strings = {"token_strings": {5: "a", 6: "b", 7: "c", 2: "</s>"}}
    shifted = {"tokens": [[5, 6, 7]], "labels": [[-100, 7, 2]], "context": strings}
    assert "│ ab⟦c⟨→</s>⟩⟧" in str(seqviz.transcript(shifted))


def test_runs_fold_but_hidden_words_do_not():
    context = {"token_strings": {0: "<pad>", 5: "a", 6: "b", 9: "<audio>"}, "pad_token_id": 0}
    batch = {"input_ids": [[5, *[9] * 500, 6, 5, 6, 5]], "attention_mask": [[1] * 502 + [0] * 3], "context": context}
    assert "│ a⟨<audio> ×500⟩b⟨masked: aba⟩" in str(seqviz.transcript(batch))
    assert len(pieces_of(seqviz.transcript(sample("cosmos-text-to-video-720p")))) < 10


def test_pairs_and_groups_show_their_prompt_once():
    pairs = str(seqviz.transcript(sample("chat-dpo")))
    assert pairs.count("capital of Australia") == 1
    assert re.search(r"Row 0 · chosen.*\n.*⟦Canberra(.*\n)+?  Row 3 · rejected.*\n.*⟦Sydney\.", pairs)
    groups = str(seqviz.transcript(sample("chat-grpo"), rows=[5]))
    assert groups.count("word banana") == 1 and "17 × 6" not in groups
    assert re.search(r"Row 4 · advantage −0\.864.*\n.*⟦Five\.", groups)


def test_a_prompt_that_differs_is_shown_in_its_own_row_with_the_finding():
    text = str(seqviz.transcript(planted.rollouts(planted.ODD_PROMPT)["trl"]))
    assert text.count("Prompt ·") == 1
    assert re.search(r"⟨15⟩⟪⟨17⟩⟫\n +! error \[group-prompts-differ\] Row 4", text)


def test_reward_pairs_are_held_to_their_prompts_by_their_turns():
    def rules(chosen, rejected):
        batch = collated([talk(*chosen), talk(*rejected)])
        findings = seqviz.check(make.without(batch, "labels"), {"framework": "reward"}, tokenizer=tokenizer())
        assert "pair-prompts-differ" in findings.ran
        return [each.rule for each in findings if each.severity != "note"]

    assert rules(["a", "b", "c", "d"], ["a", "x", "y", "z"]) == rules(["a", "b"], ["a", "b c"]) == []
    assert rules(["a", "b", "c", "d"], ["a", "b", "y", "z"]) == rules(["a", "b"], ["x", "b"]) == ["pair-prompts-differ"]


def test_search_finds_text_across_tokens_in_any_case():
    batch = collated([PARIS, talk("PARIS?", "Привет, 世界\nend")])
    transcript = seqviz.transcript(batch, tokenizer())
    spelling, ids = search.decode_transcript(transcript), batch["input_ids"].ravel()

    def found(text):
        return [tokenizer().decode(ids[a:b]).strip() for a, b in search.matches(transcript, spelling, text)]

    assert found("paris") == ["Paris", "PARIS"]
    assert (found("пРИВЕТ, 世"), found("界\\ne"), found(".*"), found("")) == (["Привет, 世"], ["界\ne"], [], [])


@pytest.mark.parametrize("key", ["faults/cross-document-leak", "chat-fine-tuning", "chat-dpo"])
def test_what_a_token_reads_is_its_row_of_the_dense_mask(key):
    batch = sample(key)
    page, dense = seqviz.transcript(batch).read(0), batch.mask().dense().numpy()
    rows = batch.layout.row_offsets
    for token in range(0, batch.layout.length, 7):
        seen, leaked = (query := Query(batch, batch.mask(), token)).on(page)
        expected = []
        for excerpt in page.excerpts:
            own = [start for start in excerpt.passage.copies if start == rows[rows <= token][-1]]
            shift = own[0] - excerpt.passage.start if own else 0
            expected += [dense[token, each.start + shift : each.stop + shift].any() for each in excerpt.pieces]
        assert seen.tolist() == expected
        assert leaked.any() == ("other samples" in query.sentence())


def test_a_million_tokens_are_read_a_page_at_a_time():
    ids = np.random.default_rng(0).integers(3, 300, (1, 2**20))
    transcript = seqviz.transcript({"input_ids": ids, "labels": ids})
    last = transcript.page(transcript.page_count)
    assert Spans(last._repr_html_()).found[-1]["tokens"] == [2**20 - 1, 2**20]
    assert len(repr(transcript)) < 50_000 and f"Page 1 of {transcript.page_count}" in repr(transcript)


def test_show_passes_no_control_codes_and_reads_a_saved_dump_without_a_tokenizer(tmp_path, capsys):
    batch = collated([talk("a\x1b[2Jb\x07\r\x9b\u202ec", "⟧ok")]) | {"name": "x\x1b]0;title\x07"}
    seqviz.save(batch, tmp_path / "batch.safetensors", tokenizer=tokenizer())

    def shown(*more):
        with pytest.raises(SystemExit) as ended:
            main(["show", str(tmp_path / "batch.safetensors"), *more])
        return ended.value.code, capsys.readouterr().out

    code, text = shown()
    assert code == 0 and text.replace("\n", "").isprintable()
    assert "a\\x1b[2Jb\\x07␍\\x9b\\u202ec" in text and "⟦\\u27e7ok<|im_end|>⟧" in text
    coloured = shown("--color")[1]
    assert coloured != text == re.sub("\x1b\\[[0-9;]+m", "", coloured)
    assert shown("--rows", "3")[0] == 2


def test_show_reads_in_a_terminal_that_has_only_ascii():
    command = [sys.executable, "-m", "seqviz", "show", str(samples()["chat-dpo"].file.path)]
    text = subprocess.run(command, capture_output=True, check=True, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert b"| [[Sydney.<|im_end|>\\n]]" in text


def test_bad_rows_and_pages_are_refused():
    for call in (lambda: seqviz.transcript(sample("chat-dpo"), rows=[6]), lambda: seqviz.transcript(PAIR).page(2)):
        with pytest.raises(SeqvizError, match="There is no"):
            call()


PAIR = planted.pairs()["stacked"]


def test_reports_and_notebooks_show_words_and_the_masks_basis():
    chat = sample("chat-fine-tuning")
    other = seqviz.pack(chat.config, variant="llama3")
    for html in (batch_report(chat), chat._repr_html_(), comparison_report(Comparison(chat, other))):
        body = html.rpartition("</head>")[2]
        assert "Air scatters blue light" in Spans(body).text("t") and "The mask is specified" in body
    assert "<|eot_id|>" in Spans(body).text("t")
    assert "The mask is assumed: " in batch_report(sample("chat-dpo"))


def test_a_report_draws_each_distinct_layer():
    batch = seqviz.pack(PAIR)
    full, state = Layer(batch.mask, "measured", name="full_attention"), Layer(batch.mask, "measured", "recurrent")
    html = batch_report(replace(batch, layers=(state, state, full, state)), 2)
    assert re.findall("<h2>Applied mask, (.*)</h2>", html) == ["layer 2 (full_attention)", "layers 0-1, 3 (recurrent)"]
    assert html.count("The mask is measured") == 2


@pytest.mark.parametrize("path", sorted((SAMPLES / "faults").glob("*.json"))[::6], ids=lambda path: path.stem)
def test_printing_joins_words_and_changes_nothing_that_is_shown(path):
    text = seqviz.transcript(path)
    word_by_word = [line for page in range(text.page_count) for line in terminal.page_lines(text.read(page), True)]
    assert "\n".join(word_by_word) in "\n".join(text.lines(colour=True))
