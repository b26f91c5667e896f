"""The menu, Home's ways in, the headings, the Doctor's tables and the form."""

import re

import pytest

from seqviz.scanning.storage import files_in
from tests.scanning.support import CROSSING, DOUBLE_BOS, batches
from tests.scanning.test_jobs import as_rank, scan
from tests.ui.support import PAGES
from tests.ui.tab import Tab, json_file


def markup_of(tab, css_class):
    return next(html.proto.body for html in tab.app.get("html") if css_class in html.proto.body[:60])


def by_label(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def test_the_menu_has_every_page_once_with_words_on_what_it_shows():
    labels = [link.proto.label for link in Tab().app.sidebar.get("page_link")]
    titles = [re.fullmatch(r"\*\*(.+)\*\* \w.+", label)[1] for label in labels]
    assert sorted(titles) == sorted(["Home", *(page[6:-3].replace("_", " ") for page in PAGES)])


@pytest.mark.parametrize(
    ("button", "page", "words"),
    [
        ("Try a chat", "Transcript", "Chat fine-tuning"),
        ("Try a rule", "Compare", "Rule: none"),
        ("Try a leak", "Doctor", "Failed"),
        ("Try a trace", "Mask", "measured"),
        pytest.param("Try a dataset", "Plan", "video-mix.csv", marks=pytest.mark.slow),
        pytest.param("Try a run", "Run", "made up", marks=pytest.mark.slow),
    ],
)
def test_each_way_in_leads_to_its_sample(button, page, words):
    tab = Tab().click(button)
    assert tab.space.page == page and words in tab.text


def test_plan_names_its_table_and_not_the_open_batch():
    tab = Tab().upload(("mine.csv", b"length\n5\n6\n"))
    assert "<b>mine.csv</b><span>2 samples, 11 tokens" in markup_of(tab, "sv-header")
    assert "sv-batch" not in markup_of(tab.go("Plan").upload(("bad.csv", b"length\nmany\n")), "sv-header")


def test_a_run_takes_its_folders_name_and_the_rank_filters_its_findings(tmp_path):
    for rank, faults in enumerate([{1: DOUBLE_BOS}, {0: CROSSING, 2: CROSSING}]):
        with as_rank(rank, 2):
            scan(batches(3, faults, rank), tmp_path / "before-fix")
    tab = Tab()
    tab.space.inbox["Run"] = tuple(files_in(tmp_path / "before-fix"))
    assert "<b>before-fix</b><span>6 batches" in markup_of(tab.go("Run"), "sv-header")
    assert f"<code>{DOUBLE_BOS}</code>" in tab.text
    text = tab.run(tab.app.selectbox("run-rank").select(1)).text
    assert f"<code>{DOUBLE_BOS}</code>" not in text and "In 2 of 3 batches, first in batch 0 on rank 1" in text
    assert "on rank 1" in tab.click("Open the worst").batch.name


def test_the_doctor_tabulates_what_it_expected_and_what_is_missing():
    batch = {"input_ids": [[1, 5, 2, 1, 6, 2]], "position_ids": [[0, 1, 2] * 2], "labels": [[-100, 5, 2, -100, 6, 2]]}
    tab = Tab().upload(json_file("batch.json", batch)).go("Doctor")
    assert "<b>Incomplete: needs" in markup_of(tab, "sv-outcome")
    assert re.search(r"attn_implementation[^/]*cannot pass without it", markup_of(tab, "sv-missing"))
    assert "<td>next-token<small>from " in markup_of(tab, "sv-expectation")
    tab.override("position_scheme", "custom")
    assert "<td>custom<small>from the context" in markup_of(tab, "sv-expectation")


def form_of(text):
    tab = Tab().edit(text)
    tab.app.session_state["editor-tabs"] = "Form"
    return tab.run()


def change(tab, widget):
    # AppTest does not send a tab's choice again, as a browser does.
    tab.app.session_state["editor-tabs"] = "Form"
    return tab.run(widget).batch.config.data["samples"]


def test_the_form_moves_to_a_copy_and_remembers_what_was_switched_off():
    vision = {"latent": [2, 4, 6], "context": [{"latent": [1, 2, 2]}]}
    tab = form_of(f"samples: [{{text: 3, vision: {vision}}}]")
    change(tab, by_label(tab.app.button, "Add a copy").click())
    assert tab.app.number_input("form-sample").value == 1
    assert "vision" not in change(tab, by_label(tab.app.toggle, "Vision").set_value(False))[1]
    assert change(tab, by_label(tab.app.toggle, "Vision").set_value(True))[1]["vision"] == vision
    samples = change(tab, by_label(tab.app.text_input, "Vision context item 0: latent").set_value("2, 4, 6"))
    assert [sample["vision"]["context"][0]["latent"] for sample in samples] == [[1, 2, 2], [2, 4, 6]]
    assert [button.label for button in tab.app.get("download_button")].count("Download config") == 2


def test_the_form_of_any_layout_takes_a_rule():
    tab = form_of("layout: qwen_vl\nsamples: [{items: [{text: 3}]}]")
    change(tab, tab.app.text_input(f"form-{tab.space.current}-attention-rule").set_value("k.index == q.index"))
    assert tab.batch.mask().count() == tab.batch.layout.length


def test_a_preset_of_another_layout_is_not_ignored_in_silence():
    tab = Tab().edit("layout: qwen_vl\npreset: cosmos3-nano\nsamples: [{items: [{text: 3}]}]")
    assert "is a preset for `layout: cosmos`" in tab.app.warning[0].value
    assert not tab.edit("preset: qwen3-vl\nsamples: [{items: [{text: 3}]}]").app.warning


@pytest.mark.parametrize(("frames", "drawn"), [(20, 20), (35, 32)])
def test_supertokens_draws_every_frame_or_says_which(frames, drawn):
    options = "preset: cosmos3-nano\noptions: {video_temporal_causal: true}"
    tab = Tab().edit(f"{options}\nsamples: [{{vision: {{latent: [{frames}, 2, 2]}}}}]").go("Supertokens")
    assert len(re.findall(r'"frame \d+ "', tab.app.get("plotly_chart")[0].proto.spec)) == drawn
    if drawn < frames:
        assert "Frames 1 to 32 of 35" in tab.run(by_label(tab.app.number_input, "From frame").increment()).text
