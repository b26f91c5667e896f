"""A mask from a running program, on every page; and what each rank does with one."""

import pytest
import torch
from playwright.sync_api import expect
from torch.nn.attention.flex_attention import create_block_mask

import seqviz
from tests.checks import builders as make
from tests.ui.browser.driver import App


@pytest.mark.slow
def test_a_shown_block_mask_opens_on_every_page(browser, capsys):
    built = create_block_mask(lambda b, h, q, k: (k <= q) & ((q - k) % 3 == 0), None, None, 600, 600, "cpu")
    config = {"name": "Meant", "layout": "tokens", "samples": [{"prompt": 100, "answer": 500}]}
    shown = seqviz.show(built, config)
    try:
        assert shown.url in capsys.readouterr().out
        app = App(browser, shown.url, size=(1280, 720)).open("Mask")
        expect(app.main).to_contain_text("60,300")
        for title in ("Layout", "Positions", "Compare", "Doctor", "Reach", "Probe", "Runtime", "Home"):
            expect(app.go(title).main.get_by_test_id("stAlertContentError")).to_have_count(0)
        assert app.script_errors == []
        app.context.close()
    finally:
        shown.stop()


@pytest.mark.slow
def test_a_megatron_dump_is_shared_among_its_own_ranks(app, tmp_path):
    batch = make.told(make.megatron([[320, 64, 16]], 400), cp_size=8)
    seqviz.save(
        {key: torch.as_tensor(each) if key != "context" else each for key, each in batch.items()},
        path := tmp_path / "step.safetensors",
    )
    app.open().upload(path).go("Runtime")
    expect(app.main).to_contain_text("Per-document zigzag is best for this batch on 8 ranks.")
    app.choose("Show", "Rank 3").wheel(app.point(0.5, 0.5), 3)
    assert app.drawn()[0] != [0, 400]
    expect(app.enter("Ranks", 1).main).to_contain_text("One rank holds every token")


def test_cosmos_adds_its_streams(app):
    expect(app.open("Runtime", sample="attention-context-parallel").main).to_contain_text("Padding waste")
    app.main.get_by_text("Shards of any mask").click()
    expect(app.settle().main).to_contain_text("is best for this batch")
