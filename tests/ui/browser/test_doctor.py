import json

import pytest
from playwright.sync_api import expect

import seqviz
from tests.checks import builders as make
from tests.support import SAMPLES


def test_one_click_shows_a_findings_tokens(app):
    batch = make.changed(make.by_positions([[300], [200, 100]]), "labels", (1, 200), make.BOS)
    lists = {key: value if key == "context" else value.tolist() for key, value in batch.items()}
    app.open().upload(("batch.json", json.dumps(lists).encode()))
    expect(app.main.get_by_text("Recognised as")).to_be_visible()
    app.main.get_by_role("link", name="1 error").click()
    expect(app.main.locator(".sv-error").get_by_text("label-crosses-boundary")).to_be_visible()
    app.settle().main.get_by_role("button", name="Show its tokens").click()
    expect(app.main.get_by_role("button", name="Show all")).to_be_visible()
    assert app.settle().drawn()[1] == [492, 509]


@pytest.mark.slow
def test_the_context_form_changes_the_findings(app):
    app.open("Doctor", sample="faults/use-cache-leak")
    expect(app.main.get_by_text("leak across samples")).to_be_visible()
    app.main.get_by_text("Context: what no tensor says").click()
    app.settle().main.get_by_role("button", name="Check again").scroll_into_view_if_needed()
    app.settle().choose("use_cache", "false")
    app.main.get_by_role("button", name="Check again").click()
    expect(app.main.get_by_text("No findings; ")).to_be_visible()


def test_an_incomplete_verdict_is_settled_in_the_context_form(app):
    tagged = {"input_ids": [[100, 250, 370, 480]], "labels": [[0, 2, 1, 0]]}
    app.open().upload(("batch.json", json.dumps(tagged).encode())).go("Doctor")
    expect(app.main.locator(".sv-verdict.sv-incomplete")).to_contain_text("Incomplete: needs objective")
    expect(app.main.locator(".sv-expectation")).to_contain_text("the labels, which fit no objective")
    app.settle().main.get_by_role("button", name="Check again").scroll_into_view_if_needed()
    app.settle().choose("objective (needed)", "token-classes")
    expect(app.main.locator(".sv-verdict.sv-passed")).to_contain_text("Passed")
    expect(app.main.locator(".sv-expectation")).to_contain_text("token-classes")


@pytest.mark.slow
def test_the_convention_can_be_corrected(app):
    app.open(sample="faults/labels-not-shifted").choose("Recognised as", "transformers or TRL")
    expect(app.main.get_by_text("Read as", exact=True).first).to_be_visible()
    app.go("Doctor")
    expect(app.main.get_by_text("Read as transformers or TRL.")).to_be_visible()
    expect(app.main.locator(".sv-error").get_by_text("labels-not-shifted")).to_have_count(0)


@pytest.mark.slow
def test_a_dump_is_held_against_a_config(app, tmp_path):
    config = SAMPLES / "tiny-video-with-actions.yaml"
    seqviz.save(make.changed(seqviz.pack(config).tensors(), "position_ids", (1, 20), 9), tmp_path / "mine.json")
    app.open(sample="tiny-noise-mask").upload(tmp_path / "mine.json").go("Doctor")
    app.main.get_by_text("Compare with our packer").click()
    app.settle().upload(config, into="drop in the config")
    expect(app.main.get_by_text("height position first differs at token 20")).to_be_visible()


@pytest.mark.slow
def test_a_legend_of_several_rows_is_not_cut_off(app):
    chart = app.open("Doctor", sample="cosmos-video-with-sound").main.locator(".sv-viewer")
    frame, last = chart.bounding_box(), chart.locator(".legendtext", has_text="cross-entropy loss").bounding_box()
    assert last["y"] + last["height"] <= frame["y"] + frame["height"]
