import base64
import io
import json
import zlib

import numpy as np
import plotly.graph_objects as go
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import seqviz
from seqviz import SeqvizError, figures
from seqviz.core.batch import PackContext
from seqviz.core.run_lengths import pixel_edges
from seqviz.figures.views.positions import Positions
from seqviz.formats import links
from seqviz.formats.opening import open_file
from tests import strategies
from tests.support import ROOT, SAMPLES
from tests.ui.test_pages import PAGES, start


def reopened(encoded):
    return open_file(links.decode_config(encoded), PackContext())


def test_a_link_holds_the_configs_own_text():
    path = SAMPLES / "cosmos-policy.yaml"
    assert reopened(links.encode_batch(seqviz.pack(path))).config.source.text == path.read_text()


def test_version_1_links_and_configs_still_open():
    """The files in tests/formats/released are never changed: they stand for what users have stored."""
    folder = ROOT / "tests" / "formats" / "released"
    parameters = json.loads((folder / "link-1.json").read_text())
    batch = reopened(parameters["config"])
    assert links.read_view(parameters) == links.View((4, 20), (0, 16), 1, True, True, 9, 5)
    assert (batch.name, batch.layout.length, batch.mask(1).count()) == ("Stored", 40, 2 * (10 + 16 * (4 + 8)))
    assert seqviz.pack(folder / "config-1.yaml").to_dict() == batch.to_dict()


def test_captions_travel_as_ids_when_a_tokenizer_measured_them(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "cat": 7}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    batch = seqviz.pack({"name": "a cat", "samples": [{"text": "a cat"}]}, tokenizer=tmp_path / "tokenizer.json")
    linked = reopened(links.encode_batch(batch))
    assert (linked.name, linked.to_dict()["text_ids"], linked.estimated) == ("a cat", [0, 7, 151645], False)


def test_a_batch_too_large_for_a_link_says_so():
    ids = np.random.default_rng(0).integers(100_000, size=5_000).tolist()
    with pytest.raises(SeqvizError, match="too large for a link"):
        links.encode_batch(seqviz.pack({"samples": [{"text": {"ids": ids}}]}))


def test_a_link_cannot_unpack_to_more_than_the_limit():
    with pytest.raises(SeqvizError, match="over the limit"):
        links.decode_config(base64.urlsafe_b64encode(zlib.compress(b" " * 4_000_000, 9)).decode())


@given(st.dictionaries(st.sampled_from(["config", "v", *vars(links.View())]), st.text(max_size=12)))
def test_any_address_gives_a_view_or_a_message(parameters):
    try:
        view = links.read_view(parameters)
        assert links.read_view(links.view_parameters(view)) == view
        links.decode_config(parameters.get("config", ""))
    except SeqvizError as error:
        assert "link" in str(error)


def test_public_figures_are_ordinary_plotly_figures():
    a, b = (seqviz.pack(SAMPLES / "large-million-tokens.yaml", variant=name) for name in (None, "temporal causal"))
    drawn = [figures.mask_figure(a), figures.mask_figure(b.mask(), q=(5, 50)), figures.compare_figure(a, b)]
    for figure in [*drawn, figures.layout_figure(a), figures.positions_figure(a)]:
        assert isinstance(figure, go.Figure) and figure.data
        assert len(figure.to_json()) < 200_000


def test_one_pair_in_a_million_still_shows_either_way():
    lens = [1, 4_095_999]
    nearly_full = seqviz.Mask.from_splits([sum(lens)], lens, ["full", "full"])
    nearly_empty = seqviz.Mask.from_splits([1] * 100_000, [1] * 100_000, ["full"] * 100_000)
    full, empty = (
        np.array(Image.open(io.BytesIO(figures.mask_png(mask, 4))).convert("RGBA"))[..., 3]
        for mask in (nearly_full, nearly_empty)
    )
    assert (full[0] <= 200).all() and (full[1:] == 255).all()
    assert (np.diag(empty) >= 80).all() and np.count_nonzero(empty) == 4


@given(strategies.configs(), st.integers(1, 12))
def test_a_pixel_of_positions_shows_its_tokens_exact_range(config, pixels):
    batch = seqviz.pack(config)
    edges = np.unique(pixel_edges(0, batch.layout.length, pixels))
    parts = np.split(np.array(batch.to_dict()["position_ids"]), edges[1:-1], axis=1)
    low, high = Positions(batch.layout).ranges(edges)
    assert low.T.tolist() == [part.min(axis=1).tolist() for part in parts]
    assert high.T.tolist() == [part.max(axis=1).tolist() for part in parts]


def test_a_batch_and_a_mask_show_themselves_in_jupyter():
    batch = seqviz.pack({"name": "<script>x</script>", "samples": [{"text": 2}]})
    assert "<script>" not in batch._repr_html_() and "&lt;script&gt;" in batch._repr_html_()
    assert "data:image/png" in batch.mask()._repr_html_() and "6 allowed pairs" in batch.mask()._repr_html_()


def test_no_page_links_to_what_was_typed_on_another():
    typed = {"find": "Transcript", "b": "Compare", "b_config": "Compare", "plan_budget": "Plan", "seed": "Probe"}
    other = links.encode_batch(seqviz.pack({"samples": [{"text": 5}]}))
    app = start(sample="chat-fine-tuning", find="words", b="Batch: B", b_config=other, plan_budget="50000", seed="7")
    # Twice, so that each page also comes after all the others.
    for script in ["app.py", *PAGES] * 2:
        linked = app.switch_page(script).run().query_params.keys() & typed.keys()
        assert not app.exception
        assert linked == {name for name, title in typed.items() if script == f"pages/{title}.py"}, script
