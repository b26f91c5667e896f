"""A batch shows what its sources say now, and nothing of one that was replaced."""

import json

import numpy as np
import pytest
from safetensors.numpy import save

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.figures.report import comparison_report
from seqviz.systems.text.figure import modes_figure
from seqviz.ui.state.sources import OUT_OF_DATE_RULE
from tests.support import SAMPLES
from tests.systems.audio.support import tone, wav_bytes
from tests.systems.cosmos.importers.support import FILES
from tests.ui.tab import Tab, json_file, tokenizer_file

DUMP = json_file(
    "batch.json",
    {"input_ids": [[5, 6, 7, 8, 9, 4]], "labels": [[-100, 6, 7, -100, 9, 4]], "position_ids": [[0, 1, 2, 0, 1, 2]]},
)
HYBRID = json_file(
    "config.json",
    {"model_type": "lfm2", "num_hidden_layers": 2, "layer_types": ["full_attention", "conv"], "use_cache": False},
)
LLAMA = json_file("config.json", {"model_type": "llama", "num_hidden_layers": 1, "use_cache": False, "bos_token_id": 5})
TRACE = "trace.json", (SAMPLES / "trace-hybrid-leak.json").read_bytes()
LONGER_VARIANT = (
    "a.yaml",
    b"samples: [{text: 4}]\nvariants: {longer: {samples: [{text: 90}]}, other: {samples: [{text: 80}]}}\n",
)
LEAK = "cross-document-leak"


def rules(tab):
    return {finding.rule for finding in seqviz.check(tab.batch)}


def importer_file(name):
    return name, (FILES / name).read_bytes()


# Model configs, overrides and measurements


def test_a_second_config_json_replaces_the_first_whole():
    tab = Tab().upload(DUMP, HYBRID)
    assert [layer.kind for layer in tab.batch.layers] == ["attention", "convolution"] and LEAK in rules(tab)
    tab.upload(LLAMA)
    assert {layer.kind for layer in tab.batch.distinct_layers} == {"attention"} and LEAK not in rules(tab)
    assert tab.remove("Model's config").batch.overrides == {}


def test_a_config_json_also_replaces_another_model_that_was_saved_in_the_dump():
    saved = json.loads(DUMP[1]) | {"context": json.loads(HYBRID[1]) | {"pad_token_id": 2}}
    tab = Tab().upload(json_file("batch.json", saved))
    assert LEAK in rules(tab)
    assert LEAK not in rules(tab.upload(LLAMA)) and tab.batch.model_config.pad_token_id == 2


def test_each_source_is_removed_alone():
    tab = (
        Tab()
        .upload(DUMP, LLAMA)
        .override("pad_token_id", "3")
        .override("bos_token_id", "9")
        .give_role("labels", "unused")
    )

    def state():
        config = tab.batch.model_config
        return config.model_type, config.pad_token_id, config.bos_token_id, config.keys

    assert state() == ("llama", 3, 9, {"labels": "unused"})
    tab.click("Undo corrections")
    assert state() == ("llama", 3, 9, {})
    tab.remove("override-bos_token_id")
    assert state() == ("llama", 3, 5, {})
    tab.replace(json_file("other.json", {"input_ids": [[1, 2]]}))
    assert (tab.batch.name, tab.batch.layout.length, state()) == ("other.json", 2, ("llama", 3, 5, {}))


@pytest.mark.parametrize(
    "change",
    [
        lambda tab: tab.upload(LLAMA),
        lambda tab: tab.give_role("labels", "unused"),
        lambda tab: tab.override("is_causal", "false"),
    ],
    ids=["config", "key", "override"],
)
def test_a_saved_trace_is_out_of_date_once_a_source_describes_another_model(change):
    tab = Tab().upload(TRACE)
    measured_at = tab.address
    assert tab.batch.basis() == "measured" and LEAK in rules(tab)
    text = change(tab).go("Doctor").open_sources().text
    assert "It had found a leak" in text and "is out of date" in text and "mask <b>measured</b>" not in text
    assert not seqviz.check(tab.batch).passed(strict=True)
    assert OUT_OF_DATE_RULE not in rules(tab.remove("Measurement")) and tab.batch.basis() != "measured"
    assert tab.back_to("Home", measured_at).batch.basis() == "measured" and LEAK in rules(tab)


def test_a_saved_trace_outlasts_an_override_that_no_model_sees():
    tab = Tab().upload(TRACE).override("max_num_tokens", "4096")
    assert tab.batch.basis() == "measured" and tab.batch.model_config.max_num_tokens == 4096


@pytest.mark.slow
def test_a_miniatures_measurement_follows_its_sources():
    pytest.importorskip("transformers")
    tab = Tab().upload(DUMP, HYBRID).override("attn_implementation", "eager").click("Measure on a miniature")
    assert tab.batch.basis() == "measured" and LEAK in rules(tab)
    assert OUT_OF_DATE_RULE in rules(tab.upload(LLAMA)) and LEAK not in rules(tab)
    assert tab.upload(HYBRID).batch.basis() == "measured" and OUT_OF_DATE_RULE not in rules(tab)

    tab.upload(LLAMA).click("Measure again")
    assert tab.batch.basis() == "measured" and not rules(tab) & {LEAK, OUT_OF_DATE_RULE}
    # With its cache on, a transformers model no longer separates samples by their positions.
    tab.override("use_cache", "true").click("Measure again")
    config = tab.batch.model_config
    assert (tab.batch.basis(), config.use_cache, config.attn_implementation) == ("measured", True, "eager")
    assert LEAK in rules(tab)


def test_back_undoes_an_override_of_a_config_and_a_link_says_that_it_lacks_it():
    tab = Tab().upload(("a.yaml", b"samples: [{text: 3}]\n"))
    before = tab.address
    assert "but not the model" in Tab(**tab.override("cp_size", "2").address).text
    assert tab.back_to("Doctor", before).batch.overrides == {}


# Views


def test_a_zoom_on_a_longer_variant_stays_on_compare_and_travels_with_the_budget():
    tab = Tab().upload(LONGER_VARIANT).go("Compare")
    tab.space.choices.update(a="Variant: longer", b="Variant: other", below="Cost")
    tab.run().space.jump((60, 80))
    tab.run(tab.app.number_input("clip-budget").set_value(9000))

    opened = Tab("Compare", **tab.address)
    assert (opened.errors, opened.space.view.q, opened.app.number_input("clip-budget").value) == ("", (60, 80), 9000)
    assert tab.go("Layout").app.dataframe[1].value.shape[0] == tab.batch.layout.length
    assert "q" not in tab.address and tab.go("Compare").space.view.q == (60, 80)


def test_a_reload_shows_b_as_it_was_edited():
    tab = Tab().upload(("a.yaml", b"samples: [{text: 3}]\n"), ("b.yaml", b"samples: [{text: 5}]\n")).go("Compare")
    a_id, compared_at = tab.space.current, tab.address
    tab.space.select(tab.space.partner("b").id)
    tab.go("Home").edit("name: Renamed\nsamples: [{text: 9}]\n").space.select(a_id)
    for step in (lambda: tab.run().reload().go("Compare"), lambda: tab.back_to("Compare", compared_at).reload()):
        step()
        assert tab.space.partner("b").batch.name == "Renamed" and len(tab.space.entries) == 3


def test_what_is_chosen_on_mask_leaves_homes_picture_or_is_named_there():
    tab = Tab("Mask", sample="attention-strided-dilated", declared="1", tiles="1", q="0-8", layer="1").go("Home")
    view = tab.space.view
    assert (view.declared, view.tiles, view.q) == (False, False, None) and "This is layer 1" in tab.text
    assert tab.go("Mask").space.view.declared


def test_the_comparison_report_follows_by_segment():
    comparison = Comparison(*(seqviz.pack({"samples": [{"text": 2}, {"text": n}]}) for n in (50, 60)))
    assert ["are widened" in comparison_report(comparison, choice) for choice in (True, False)] == [True, False]


def test_tokens_counts_the_leaks_that_a_window_lets_through():
    samples = [{"prompt": 4, "answer": 6}, {"prompt": 5, "answer": 15}, {"prompt": 2, "answer": 8}]
    batch = seqviz.pack({"layout": "tokens", "attention": {"sliding_window": 4}, "samples": samples})
    sample = np.repeat(range(3), batch.lengths)
    leaked = sum(
        sample[query] != sample[key] for query in range(len(sample)) for key in range(max(0, query - 3), query)
    )
    notes = [note.text for note in modes_figure(batch, range(3)).layout.annotations if "leaked" in note.text]
    assert leaked == 12 and notes == [f"<b>{count}</b> leaked pairs" for count in (0, 0, 0, 12)]


# Uploads


def test_a_closed_upload_comes_back_with_what_was_typed():
    tab = Tab().upload(("a.yaml", b"samples: [{txet: 3}]\nnmae: A\n")).edit("samples: [{text: 3}]\nnmae: A\n")
    assert tab.click("Close it").click("Reopen").app.text_area[0].value == "samples: [{text: 3}]\nnmae: A\n"
    tab.edit("samples: [{text: 3}]\nname: A\n").click("Close it").click("Reopen")
    assert tab.batch.name == "A"


def test_a_sound_file_never_takes_anothers_place_unasked():
    short, long = (wav_bytes(tone(samples), rate=16_000) for samples in (16_000, 32_000))
    tab = Tab().upload(("take.wav", short)).upload(("take.wav", long))
    sounds = {name: batch.context.attachments for name, batch in tab.space.batches.items() if "take" in name}
    assert sounds == {"take.wav": {"take.wav": short}, "take.wav (2)": {"take.wav": long}}
    assert tab.replace(("take.wav", short)).batch.context.attachments == {"take.wav": short}

    tab.edit(tab.app.text_area[0].value.replace('file: "take.wav"', "file: data.wav"))
    waiting = tab.space.entry
    assert tab.upload(("a.wav", long)).batch.name == "a.wav" and waiting.draft
    assert tab.upload(("data.wav", long)).space.entry is waiting and not waiting.draft


@pytest.mark.parametrize(
    "page",
    ["Doctor", "Compare", *(pytest.param(page, marks=pytest.mark.slow) for page in ("Probe", "Plan", "Run", "Audio"))],
)
def test_every_uploader_takes_the_files_of_save_pretrained(page):
    tab = Tab().upload(DUMP).go(page)
    tab.upload(
        LLAMA,
        json_file("generation_config.json", {"eos_token_id": 2, "transformers_version": "5.0.0"}),
        ("model.safetensors", save({"weight": np.ones(4)})),
        tokenizer_file(),
        json_file("tokenizer_config.json", {"eos_token": "<eos>"}),
        ("chat_template.jinja", b"{% for m in messages %}{{ m.content }}{% endfor %}"),
    )
    config = tab.batch.model_config
    assert (tab.errors, tab.space.page, tab.batch.name) == ("", page, "batch.json")
    assert (config.model_type, config.eos_token_id) == ("llama", (3, 2))
    assert "messages" in tab.batch.context.tokenizer.chat_template


def test_a_tokenizers_files_may_come_one_by_one_and_leave_with_it():
    tab = Tab().upload(DUMP).upload(json_file("tokenizer_config.json", {"eos_token": "<eos>"}))
    assert tab.upload(tokenizer_file()).batch.model_config.eos_token_id == (3,)
    assert "not a JSON object" in tab.upload(("tokenizer_config.json", b"{")).errors
    assert tab.upload(tokenizer_file(["<eos>"])).batch.model_config.eos_token_id == ()
    assert tab.remove("Tokenizer").batch.context.tokenizer is None


def test_a_tokenizer_belongs_to_one_batch_and_another_may_borrow_it():
    tab = Tab().upload(DUMP, tokenizer_file(), json_file("tokenizer_config.json", {"eos_token": "<eos>"}))
    first = tab.batch
    tab.upload(("other.json", DUMP[1]))
    assert (tab.batch.context.tokenizer, tab.batch.model_config.eos_token_id) == (None, ())
    assert tab.open_sources().click("Use the tokenizer of").batch.model_config.eos_token_id == (3,)
    assert tab.upload(tokenizer_file(["<eos>"])).batch.context.tokenizer.encode("<eos> a")[-1] == 0
    assert tab.space.batches[first.name] is first and first.model_config.eos_token_id == (3,)


@pytest.mark.parametrize("tokenizer_first", [True, False])
def test_a_config_that_is_compared_with_a_batch_shares_its_tokenizer(tokenizer_first):
    tab = Tab().upload(("a.yaml", b"samples: [{text: a cat}]")).go("Compare")
    steps = [tokenizer_file(), ("b.yaml", b"samples: [{text: a a cat}]")]
    for file in steps if tokenizer_first else reversed(steps):
        tab.upload(file)
    assert not tab.batch.estimated and not tab.space.partner("b").batch.estimated


def test_an_upload_that_is_being_fixed_keeps_its_tokenizer():
    tab = Tab().upload(("a.yaml", b"samples: [{txet: a cat}]"), tokenizer_file())
    assert tab.batch.context.tokenizer is None
    assert not tab.edit("samples: [{text: a cat}]").batch.estimated


def test_a_table_keeps_its_tokenizer_whichever_batch_is_open():
    window = {"start_frame": 0, "end_frame": 4, "temporal_interval": 1, "caption": "a cat"}
    tab = Tab("Plan").upload(
        json_file("mine.jsonl", {"width": 64, "height": 64, "t2w_windows": [window]}), tokenizer_file()
    )
    assert "mine.jsonl" in tab.text and "lengths are estimated" not in tab.text and tab.batch.context.tokenizer is None
    assert "lengths are estimated" not in tab.go("Home").upload(DUMP).go("Plan").text
    assert "lengths are estimated" in tab.run(tab.app.selectbox("plan-tokenizer").select("None")).text


def test_a_file_goes_to_its_page_from_any_other():
    tab = Tab("Run").upload(("a.yaml", b"samples: [{text: 3}]\n"))
    assert tab.batch.name == "a.yaml"
    assert tab.go("Doctor").upload(("mine.csv", b"length\n5\n6\n")).space.page == "Plan"
    vectors = np.ones((4, 2, 128), dtype=np.float32)
    assert "your q and k" in tab.go("Home").upload(("qk.safetensors", save({"q": vectors, "k": vectors}))).text


def test_a_damaged_run_is_refused_until_the_next_upload():
    assert "damaged" in Tab().upload(("part-00000.json", b'{"seqviz_run": 1')).run().errors


def test_a_model_file_comes_and_goes_and_the_edits_of_every_row_stay():
    def pick(row):
        tab.run(tab.app.selectbox(f"origin-row-{tab.space.current}").select(row))

    tab = Tab().upload(importer_file("requests.jsonl"))
    assert "your edit" not in " ".join(expander.label for expander in tab.app.expander)
    pick(0)
    tab.edit(tab.app.text_area[0].value.replace("Turn left.", "Turn right."))
    pick(2)
    for _ in range(2):
        assert tab.upload(importer_file("model.yaml")).batch.name == "requests.jsonl + model.yaml"
        assert tab.click("Pack without").batch.name == "requests.jsonl"
    tab.upload(importer_file("model.yaml"))
    pick(0)
    assert "Turn right." in tab.app.text_area[0].value
    assert tab.remove("Model files").batch.name == "requests.jsonl"


def test_a_request_and_its_model_file_open_together_again_after_pack_without():
    both = importer_file("request.json"), importer_file("model.yaml")
    assert Tab().upload(*both).click("Pack without").upload(*both).batch.name == "request.json + model.yaml"


@pytest.mark.parametrize("q_shape", [(4, 3, 8), (5, 2, 8)], ids=["heads", "tokens"])
def test_probe_stays_usable_after_q_and_k_that_do_not_fit(q_shape):
    vectors = {"q": np.ones(q_shape, dtype=np.float32), "k": np.ones((4, 2, 8), dtype=np.float32)}
    tab = Tab().upload(("a.yaml", b"samples: [{text: 3}]\n")).go("Probe").upload(("qk.safetensors", save(vectors)))
    assert "qk.safetensors" in tab.errors and "random q and k" in tab.text
    assert tab.click("Stop using").errors == ""
