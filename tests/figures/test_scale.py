"""The scale by segment, held against dense masks."""

import base64
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.core.layout.summary import token_table
from seqviz.figures.kit import style
from seqviz.figures.kit.scale import scale_of, thin_modalities
from seqviz.figures.views.comparison import SideBySide
from seqviz.figures.views.mask import mask_picture, with_tiles
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.figures.views.readers import with_readers
from seqviz.figures.views.tracks import tracks_picture
from seqviz.figures.views.words import decoder_for
from seqviz.formats.opening import as_batch
from tests import strategies
from tests.support import SAMPLES


def pixels(picture, number=0):
    source = [trace["source"] for trace in picture.data if "source" in trace][number]
    return np.array(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).convert("RGBA"))


def texts(picture):
    return {text for trace in picture.data for text in trace.get("text", ())}


def whole_mask(batch, size=520):
    whole, pane = (0, batch.layout.length), mask_pane(batch.layout, batch.mask(), decoder_for(batch))
    return mask_picture([pane], whole, whole, size, size, by_segment=True)


@settings(max_examples=40)
@given(strategies.configs(), st.data())
def test_every_pixel_shows_the_pairs_that_hover_says_it_does(config, data):
    batch = seqviz.pack(config)
    q, k = (data.draw(strategies.spans(batch.layout.length)) for _ in "qk")
    picture = mask_picture([mask_pane(batch.layout, batch.mask())], q, k, 240, 240, by_segment=True)
    dense, opacity = batch.mask().dense().numpy(), pixels(picture)[..., 3]
    cells = []
    for start, stop, firsts in (picture.panels[0]["rows"], picture.panels[0]["columns"]):
        ends = np.maximum([*firsts[1:], stop], np.add(firsts, 1))
        tokens = np.arange(batch.layout.length)
        cells.append(((tokens >= np.array(firsts)[:, None]) & (tokens < ends[:, None])).astype(int))
        assert np.flatnonzero(cells[-1].any(axis=0)).tolist() == list(range(start, stop))
    allowed, area = cells[0] @ dense @ cells[1].T, np.outer(cells[0].sum(axis=1), cells[1].sum(axis=1))
    assert np.array_equal(opacity > 0, allowed > 0) and np.array_equal(opacity == 255, allowed == area)


@settings(max_examples=30)
@given(strategies.configs())
def test_the_scale_rises_and_keeps_the_length(config):
    layout = seqviz.pack(config).layout
    places = scale_of(layout, True).place(np.arange(layout.length + 1))
    assert (np.diff(places) > 0).all() and (places[0], places[-1]) == (-0.5, layout.length - 0.5)


def test_a_720p_clip_says_who_reads_whom_with_true_counts():
    batch = seqviz.pack(SAMPLES / "cosmos-video-with-sound.yaml")
    assert [modality.label for modality in thin_modalities(batch.layout)] == ["text", "sound"]
    picture = with_readers(whole_mask(batch), batch.layout, batch.mask())
    said = {text.replace("<br>", " ") for text in texts(picture)}
    assert {"10 tokens", "44,160 tokens", "196 tokens", "causal", "video reads sound", "sound reads caption"} <= said
    assert not any(text.startswith("caption reads") for text in said)
    for colour in (style.BLUE, style.AMBER, style.PINK):
        assert (pixels(picture)[-1, :, :3] == style.rgb(colour)).all(axis=1).sum() > 80


def test_only_blocks_that_are_whole_are_said_to_be_read():
    batch = seqviz.pack(SAMPLES / "cosmos-video-with-sound.yaml", variant="temporal causal")
    said = {text.replace("<br>", " ") for text in texts(with_readers(whole_mask(batch), batch.layout, batch.mask()))}
    assert "sound reads video" in said and not {"video reads sound", "video reads itself"} & said


def test_supertokens_too_thin_to_label_share_one_count():
    assert "16 × (4 + 390)" in texts(whole_mask(seqviz.pack(SAMPLES / "cosmos-temporal-causal.yaml")))


@pytest.mark.parametrize("name", ["tiny-video-with-actions", "tokens-left-padded"])
def test_a_batch_that_can_be_read_by_token_opens_so(name):
    assert thin_modalities(seqviz.pack(SAMPLES / f"{name}.yaml").layout) == []


def test_tiles_are_where_their_tokens_are():
    batch = seqviz.pack(SAMPLES / "cosmos-video-with-sound.yaml")
    picture = with_tiles(whole_mask(batch), batch.mask())
    firsts = np.array(picture.panels[0]["rows"][2])
    full = (pixels(picture, 1)[..., :3] == style.rgb(style.NOISY)).all(axis=2)
    inner = (firsts >= 128) & (firsts < batch.layout.length // 128 * 128)
    assert np.array_equal(full[:, 0], inner)


def test_many_segments_send_a_bounded_scale():
    sample = {"text": 3, "vision": {"latent": [1, 8, 8]}, "repeat": 20_000}
    layout = seqviz.pack({"samples": [sample]}).layout
    for span in ((0, layout.length), (5_000, 5_090)):
        picture = tracks_picture([layout], span, 900, by_segment=True)
        assert len(picture.panels[0]["scale"][0]) <= 2049
    assert {"3", "3 tokens"} & texts(picture)


def window(size):
    ids = np.arange(4096)[None]
    return as_batch({"input_ids": ids + 5, "position_ids": ids}).with_context({"sliding_window": size})


def test_a_window_that_is_off_by_one_is_solid_and_three_pixels_thick():
    sides = SideBySide(Comparison(window(512), window(513)), ("a", "b"))
    image = pixels(sides.masks((0, 4096), (0, 4096), 1000, 1000), 2)
    differs = (image == (*style.rgb(style.ONLY_B), 255)).all(axis=2)
    assert (differs[len(differs) // 8 + 1 :].sum(axis=1) >= 3).all()
    assert "query 512 (sample 0 · text token 512) and key 0" in " ".join(sides.comparison.sentences())


def test_words_label_the_axes_as_text():
    strings = {"1": "<b>x</b>", "2": " the", "3": "\n", "4": "%{y}"}
    batch = as_batch({"input_ids": np.array([[1, 2, 3, 4, 9]])}).with_context({"token_strings": strings})
    picture = whole_mask(batch)
    assert picture.layout["yaxis"]["ticktext"] == ["&lt;b&gt;x&lt;/b&gt;", "·the", "↵", "%\u200b{y}", "4"]
    assert picture.panels[0]["words"]["0"] == "<b>x</b>"


def test_assumed_positions_are_drawn_as_assumed_and_never_compared():
    guessed = as_batch({"input_ids": np.arange(5, 4101)[None]})
    picture = sequence_picture([Positions.of(guessed)], (0, 4096), 900)
    assert "assumed" in picture.layout["yaxis"]["title"]["text"]
    said = " ".join(Comparison(guessed, window(5000)).sentences())
    assert "Positions were not compared" in said and "positions and loss" not in said


def test_an_action_has_a_step_and_no_frame():
    layout = seqviz.pack(SAMPLES / "tiny-video-with-actions.yaml").layout
    table = token_table(layout, 0, layout.length)
    actions = table["modality"] == "action"
    assert list(table)[:4] == ["index", "id", "label", "loss"]
    assert set(table["frame"][actions]) == {None} and table["step"][actions].tolist()[:3] == [0, 1, 2]


def test_a_rigs_mask_names_its_cameras_however_narrow_they_are():
    figure = seqviz.figures.mask_figure(SAMPLES / "multiview-driving-rig.yaml", size=480)
    labels = {label for trace in figure.data if trace.type == "bar" for label in trace.text or ()}
    assert {"control 0: cameras 0–10", "target: cameras 0–10"} <= labels
