"""A recording of Cosmos3 against seqviz's own pack of its clip."""

import pytest
from playwright.sync_api import expect

CLIP = b"""
preset: cosmos3-nano
samples:
  - text: {ids: [32, 28201, 72340, 264, 31083, 8592]}
    vision: {latent: [3, 6, 8], fps: 20}
"""


@pytest.mark.slow
def test_cosmos3_against_its_pack(app):
    app.open("Compare", sample="recording-cosmos3")
    app.page.get_by_role("button", name="Add a file as B").click()
    app.upload(("clip.yaml", CLIP), into="A second config or batch")
    expect(app.main).to_contain_text("The two batches have the same tokens, order, masks and positions.")
