"""The Transcript page, as a person uses it."""

import numpy as np
import pytest
from playwright.sync_api import expect

import seqviz
from tests.figures.transcripts.support import AWKWARD, collated, talk, tokenizer


def piece(app, text):
    return app.main.locator("[data-tokens]", has_text=text).first


def texts(app, selector):
    return "".join(app.main.locator(f".svt-text > {selector}").all_text_contents())


def test_hover_click_and_on_to_the_mask(app):
    app.open("Transcript", sample="chat-fine-tuning")
    assert texts(app, ".t").startswith("Air scatters blue light")
    piece(app, "scatters").hover()
    expect(app.main.locator(".sv-tip")).to_contain_text("predicted at token 30")
    piece(app, "doubles").click()
    expect(app.main.locator(".sv-verdict")).to_contain_text("can read itself and 8 tokens before it")
    expect(app.main.locator(".selected")).to_have_text(" doubles")
    assert texts(app, ":not(.unread)") == "<|im_start|>user\nWrite a Python function that doubles"
    token = piece(app, "doubles").get_attribute("data-tokens").split()[0]
    app.main.get_by_role("button", name="Open on Mask").click()
    expect(app.page.locator(".sv-header h1")).to_have_text("Mask")
    expect(app.settle().main.get_by_text(f"Query {token}").first).to_be_visible()
    expect(app.go("Transcript").main.locator(".selected")).to_be_in_viewport()


def test_pairs_stand_side_by_side_and_completions_under_their_prompt(app):
    app.open("Transcript", sample="chat-dpo")
    chosen, rejected = (app.main.locator(f"article.{side}").first.bounding_box() for side in ("chosen", "rejected"))
    assert chosen["y"] == rejected["y"] and chosen["x"] + chosen["width"] < rejected["x"]
    app.open("Transcript", sample="chat-grpo")
    expect(app.main.locator(".svt-group").first.locator(".svt-badge")).to_have_text(
        [f"advantage {each}" for each in ("+1.05", "+0.63", "−1.05", "−0.63")]
    )


@pytest.mark.slow
def test_an_upload_reads_as_text_and_its_findings_are_marked_in_place(app, tmp_path):
    batch = collated([talk("Say it.", text) for text in AWKWARD])
    batch["labels"][3, batch["input_ids"][3] == tokenizer().eos_token_id] = -100
    seqviz.save(batch, tmp_path / "chat.safetensors", tokenizer=tokenizer())
    app.open().upload(tmp_path / "chat.safetensors").go("Transcript")
    assert texts(app, ".t") == "<|im_end|>".join(AWKWARD)
    assert app.main.locator(".svt img").count() == 0
    # Hebrew runs from right to left, though each of its letters is a piece of its own.
    assert piece(app, "ש").bounding_box()["x"] > piece(app, "ע").bounding_box()["x"]
    app.main.get_by_role("combobox", name="Go to a finding").click()
    app.page.get_by_role("option", name="stop-token-untrained").click()
    expect(app.settle().main.locator(".svt-text > .error")).to_have_text("<|im_end|>")
    expect(app.main.locator(".svt-finding")).to_be_in_viewport()


@pytest.mark.slow
def test_search_and_paging_in_a_million_tokens(app, tmp_path):
    ids = np.random.default_rng(0).integers(3, 50, (256, 4096), dtype=np.int32)
    ids[100, 4000:4002] = ids[255, 7:9] = 60, 61
    strings = {n: f" w{n}" for n in range(50)} | {60: " Nee", 61: "dle"}
    seqviz.save({"input_ids": ids, "labels": ids}, tmp_path / "big.safetensors", {"token_strings": strings})
    app.open().upload(tmp_path / "big.safetensors").go("Transcript").enter("Search the text", "needle")
    for row in (100, 255):
        expect(app.main.locator(".current").first).to_be_in_viewport()
        expect(app.main.locator("article:has(.current) header")).to_contain_text(f"Row {row}")
        assert texts(app, ".current") == " Needle"
        app.main.locator(".st-key-step-1 button:visible").click()
        app.settle()
    app.enter("Go to row", 7)
    expect(app.main.locator("article header", has_text="Row 7")).to_be_in_viewport()
    assert app.main.locator("[data-tokens]").count() <= 3000


def test_compare_sets_two_templates_side_by_side(app):
    app.open("Compare", sample="chat-fine-tuning", compare="Two in detail")
    a, b = (piece(app, text).bounding_box() for text in ("<|im_start|>", "<|begin_of_text|>"))
    assert a["y"] == b["y"] and a["x"] < b["x"]
