import json

import pytest
from playwright.sync_api import expect

pytest.importorskip("transformers")


@pytest.mark.slow
def test_a_config_is_measured_and_compared_with_what_was_intended(app):
    config = {
        "model_type": "lfm2",
        "num_hidden_layers": 2,
        "layer_types": ["full_attention", "conv"],
        "use_cache": False,
    }
    app.open("Doctor", sample="faults/label-crosses-boundary")
    button = app.main.get_by_role("button", name="Measure on a miniature")
    expect(button).to_be_disabled()
    app.go("Home").upload(("config.json", json.dumps(config).encode())).go("Doctor")
    expect(app.main.get_by_text("from your config.json")).to_be_visible()
    button.click()
    expect(app.main.get_by_text("sample 1 reads sample 0 through a convolution")).to_be_visible()
    app.settle().go("Compare")
    expect(
        app.main.get_by_text("What the batch intends").or_(app.main.locator("input[value^='What the']"))
    ).to_be_visible()
