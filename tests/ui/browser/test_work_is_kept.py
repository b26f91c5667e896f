"""A hurried user's work outlasts reloads, other batches, quick clicks and the Back button."""

import json
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect
from safetensors.numpy import save

import seqviz
from tests.systems.audio.support import tone, wav_bytes
from tests.systems.cosmos.importers.support import FILES
from tests.ui.browser.driver import App, server

BROKEN = "samples:\n  - vison: {latent: [1, 2, 2]}\n"
TABLE = ("mine.csv", b"length\n" + b"".join(b"%d\n" % (9_000 + 10 * n) for n in range(400)))
DUMP = (
    "batch.json",
    json.dumps({"input_ids": [[5, 6, 7, 8]], "labels": [[5, 6, 7, 8]], "ids": [[1, 2, 3, 4]]}).encode(),
)


@pytest.fixture
def size():
    return 1280, 720


def config(tokens, name="config.yaml"):
    return name, f"samples: [{{text: {tokens}}}]\n".encode()


def header(app):
    return app.page.locator(".sv-batch")


def editor(app):
    return app.page.get_by_label("Config text")


def field(app, label):
    return app.page.get_by_label(label, exact=True).first


def fact(app, name):
    return app.main.get_by_test_id("stTextInput").filter(has_text=name).locator("input")


def apply(app, text):
    editor(app).fill(text)
    editor(app).press("Control+Enter")
    return app.settle()


def tab(app, name):
    app.main.get_by_role("tab", name=name).click()
    return app.settle()


def open_batches(app):
    app.page.get_by_test_id("stSelectbox").filter(has_text="Open batch").locator("input").click()
    app.page.get_by_role("option").first.wait_for()
    names = app.page.get_by_role("option").all_inner_texts()
    app.page.keyboard.press("Escape")
    return names


def back(app):
    app.page.go_back()
    return app.settle()


@pytest.mark.slow
def test_text_with_an_error_outlasts_a_reload_and_another_batch(app):
    apply(app.open(), BROKEN).reload()
    expect(editor(app)).to_have_value(BROKEN)
    app.upload(config(3))
    expect(editor(app)).to_have_value("samples: [{text: 3}]\n")
    app.choose("Open batch", "Two robot clips")
    expect(editor(app)).to_have_value(BROKEN)
    expect(app.main.get_by_role("alert")).to_contain_text("line 2")


@pytest.mark.slow
def test_a_dump_and_a_table_outlast_a_reload_but_no_link_reaches_them(app):
    app.open().upload(DUMP).reload()
    expect(header(app)).to_contain_text("batch.json4 tokens")
    app.upload(TABLE)
    expect(app.page.locator(".sv-header h1")).to_have_text("Plan")
    app.settle().enter("Budget", 20_000).reload()
    expect(header(app)).to_contain_text("mine.csv400 samples")
    expect(field(app, "Budget")).to_have_value("20000")

    # A new tab of the same browser has its cookies and local storage, and still gets nothing.
    other = app.context.new_page()
    other.goto(app.page.url)
    expect(other.get_by_test_id("stMain")).to_contain_text("did not fit in its address")
    expect(other.locator(".sv-batch")).to_contain_text("video-mix.csv")
    assert json.loads(app.page.evaluate("sessionStorage['seqviz-tab']"))["secret"] not in app.page.url


@pytest.mark.slow
def test_a_restarted_server_says_what_is_gone(browser):
    with server() as (url, _):
        app = App(browser, url).open().upload(DUMP).upload(config(3))
    port = urlsplit(url).port
    with server(port=port):
        app.page.reload()
        expect(app.page.locator(".sv-notice")).to_contain_text("uploads and edits are gone")
        expect(header(app)).to_contain_text("config.yaml4 tokens")
    app.context.close()


@pytest.mark.slow
def test_a_typed_value_outlasts_the_next_click(app):
    before = yaml.safe_load(editor(app.open()).input_value())
    field(tab(app, "Form"), "Latent").fill("3, 4, 8")
    app.page.keyboard.press("Tab")
    focused = app.page.evaluate_handle("document.activeElement")
    expect(header(app)).to_contain_text("58 tokens")
    assert app.settle().page.evaluate("each => each === document.activeElement && each.tagName", focused) == "INPUT"

    field(app, "Caption, or a number of tokens").fill("9")
    app.main.get_by_test_id("stTabs").get_by_text("Action", exact=True).click()
    field(app.settle(), "Latent").fill("2, 2, 2")
    app.main.get_by_role("button", name="Add a copy").click()
    field(app.settle(), "Name").fill("Typed")
    app.go("Mask")
    expect(header(app)).to_contain_text("Typed")

    first = {key: value for key, value in before["samples"][0].items() if key != "action"}
    first |= {"text": 9, "vision": first["vision"] | {"latent": [2, 2, 2]}}
    wanted = before | {"name": "Typed", "samples": [first, *before["samples"][1:], first]}
    assert yaml.safe_load(editor(tab(app.go("Home"), "Config")).input_value()) == wanted


def test_a_download_holds_what_was_just_typed(app):
    for text in ("samples: [{text: 7}]\n", BROKEN):
        editor(app.open() if text != BROKEN else app.settle()).fill(text)
        with app.page.expect_download() as download:
            app.main.get_by_role("button", name="Download config").click()
        assert download.value.path().read_text() == text


def test_the_same_name_overwrites_nothing(app):
    text = editor(app.open()).input_value() + "# mine\n"
    apply(app, text).choose("Open a sample", "Two robot clips")
    expect(app.page.locator(".sv-notice")).to_contain_text("is kept as it was")
    app.upload(config(3)).upload(config(5))
    assert open_batches(app) == ["Two robot clips", "Two robot clips (2)", "config.yaml", "config.yaml (2)"]
    expect(editor(app.choose("Open batch", "Two robot clips"))).to_have_value(text)

    wav = ("take.wav", wav_bytes(tone(16_000), rate=16_000))
    cut = editor(app.upload(wav)).input_value().replace("cuts: []", "cuts: [[0, 8000]]")
    apply(app, cut).upload(config(3)).upload(wav)
    expect(editor(app)).to_have_value(cut)


@pytest.mark.slow
def test_an_edit_after_a_switch_leaves_the_first_batch(app):
    app.open().upload(("a.yaml", b"name: Mine\nlayout: tokens\nsamples: [{prompt: 3, answer: 2}]\n")).go("Tokens")
    app.main.get_by_role("button", name="Switch to left-padded").click()
    app.settle().go("Home")
    apply(app, editor(app).input_value().replace("answer: 2", "answer: 4"))
    assert open_batches(app)[1:] == ["Mine", "Mine · left-padded"]


@pytest.mark.slow
def test_a_link_opens_the_comparison_that_was_sent(app, browser, url):
    app.open().upload(config(3, "a.yaml"), config(5, "b.yaml")).go("Compare")
    expect(header(app)).to_contain_text("a.yaml")
    expect(app.main).to_contain_text("Only B has 2 caption tokens")

    # A link of the first release names no file.
    linked = dict(parse_qsl(urlsplit(app.page.url).query))["config"]
    reader = App(browser, url, context=app.context).open(config=linked).upload(config(9, "c.yaml")).go("Compare")
    reader.main.get_by_text("Two in detail", exact=True).click()
    expect(reader.settle().choose("B", "linked config").main).to_contain_text("Only A has 6 caption tokens")
    third = App(browser, url, context=app.context)
    third.page.goto(reader.page.url)
    expect(third.main).to_contain_text("Only A has 6 caption tokens")
    expect(header(third)).to_contain_text("c.yaml")


def test_back_undoes_one_thing_at_a_time(app):
    app.open().upload(config(3))
    apply(app, "samples: [{text: 5}]\n").go("Mask")
    expect(back(app).page.locator(".sv-header h1")).to_have_text("Home")
    expect(header(app)).to_contain_text("6 tokens")
    expect(editor(back(app))).to_have_value("samples: [{text: 3}]\n")
    app.page.go_forward()
    expect(editor(app)).to_have_value("samples: [{text: 5}]\n")
    expect(header(back(back(app.settle())))).to_contain_text("Two robot clips")
    app.choose("Open batch", "config.yaml").main.get_by_role("button", name="Redo the edits").click()
    expect(editor(app)).to_have_value("samples: [{text: 5}]\n")


@pytest.mark.slow
def test_the_doctor_keeps_its_config_and_typed_facts(app, tmp_path):
    request, model = FILES / "request.json", FILES / "model.yaml"
    seqviz.save(seqviz.pack(request, model=model).tensors(), dump := tmp_path / "mine.json")
    app.open().upload(dump).go("Doctor").main.get_by_text("Compare with our packer").click()
    app.settle().upload(request, model, into="a request with its model file")
    expect(app.main).to_contain_text("Every field that the dump has equals the config's")

    if not fact(app, "pad_token_id").is_visible():
        app.main.get_by_text("Context: what no tensor says").click()
    fact(app, "pad_token_id").fill("77")
    app.main.get_by_role("button", name="Check again").click()
    given = json.dumps({"model_type": "llama", "pad_token_id": None, "bos_token_id": 4}).encode()
    app.settle().upload(("config.json", given), into="config.json")
    expect(fact(app, "bos_token_id")).to_have_value("4")
    expect(fact(app, "pad_token_id")).to_have_value("77")
    expect(app.main).to_contain_text("Every field that the dump has equals the config's")

    app.go("Home").upload(config(3)).upload(dump).go("Doctor")
    expect(fact(app, "pad_token_id")).to_have_value("77")


@pytest.mark.slow
def test_giving_one_key_its_role_leaves_the_others(app):
    def roles():
        return [row.locator("td").nth(1).inner_text().split()[0] for row in app.main.locator(".sv-keys tr").all()[1:]]

    app.open().upload(DUMP)
    assert roles() == ["input_ids", "labels", "unused"]
    app.choose("Key", "labels").choose("Its role", "unused")
    app.main.get_by_test_id("stSelectbox").filter(has_text="Key").locator("input").click()
    app.page.get_by_role("option", name="ids", exact=True).click()
    app.settle().choose("Its role", "position_ids")
    assert roles() == ["input_ids", "position_ids", "unused"]


@pytest.mark.slow
def test_an_edited_height_outlasts_other_rows(app):
    app.open().upload(FILES / "requests.jsonl").choose("Pick one request", "0 · drive").enter("Vision height", 320)
    expect(field(app.choose("Pick one request", "1 · reverse"), "Vision height")).to_have_value("320")
    app.choose("Pick one request", "2 · stack").choose("Pick one request", "0 · drive")
    assert "pixels: [9, 320, 320]" in editor(app).input_value()


@pytest.mark.slow
def test_a_config_json_and_a_wav_go_where_they_belong(app):
    app.open().upload(DUMP).upload(("config.json", b'{"model_type": "llama", "eos_token_id": 8, "vocab_size": 9}'))
    expect(app.page.locator(".sv-notice")).to_contain_text("config.json is now the model's config of “batch.json”")
    expect(fact(app.go("Doctor"), "eos_token_id")).to_have_value("8")

    wav = wav_bytes(tone(16_000), rate=16_000)
    text = editor(app.go("Home").upload(("first.wav", wav))).input_value().replace("first.wav", "second.wav")
    app.upload(("spoken.yaml", text.replace('name: "second.wav"', "name: Spoken").encode()))
    expect(app.main.get_by_role("alert")).to_contain_text("no WAV named")
    expect(header(app.upload(("second.wav", wav)))).to_contain_text("Spoken")
    expect(app.main.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
def test_uploaded_q_and_k_outlast_another_page_and_a_reload(app):
    app.open("Probe", sample="attention-grid-leak").main.get_by_text("Your own q and k").click()
    vectors = np.ones((34, 2, 8), dtype=np.float32)
    app.upload(("qk.safetensors", save({"q": vectors, "k": vectors})), into="head_dim")
    expect(app.main).to_contain_text("your q and k")
    app.page.keyboard.press("Escape")
    expect(app.go("Mask").go("Probe").reload().main).to_contain_text("your q and k")


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", pytest.param("dark", marks=pytest.mark.slow)])
def test_on_a_small_screen_an_error_is_in_view_beside_its_cause(app, theme):
    def refused(box):
        box.fill("x")
        box.press("Tab")
        alert = app.main.get_by_role("alert")
        expect(alert).to_be_in_viewport(ratio=0.99)
        expect(box).to_be_in_viewport()
        assert 0 < alert.bounding_box()["y"] - box.bounding_box()["y"] < 100

    app.page.emulate_media(color_scheme=theme)
    refused(field(tab(app.open(), "Form"), "Latent"))
    app.upload(DUMP)
    for cut in (".sv-keys", "[data-testid=stPageLink] a"):
        assert app.main.locator(cut).evaluate("each => each.scrollWidth <= each.clientWidth")
    refused(fact(app.go("Doctor"), "pad_token_id"))
