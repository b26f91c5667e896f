"""Recorded positions against the grids that models are given, and a recording of Cosmos3 against seqviz's own pack."""

import numpy as np
import pytest
import torch

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.core.layout import Modality
from seqviz.figures.views.positions import Positions
from seqviz.ui.gallery import sample_named
from tests.tracing.diffusers_models import CAPTION, FRAMES, HEIGHT, WIDTH, build

pytest.importorskip("diffusers")

from diffusers.models.transformers import transformer_cosmos3

from scripts import make_recording_samples as samples

CLIP = np.indices((FRAMES, HEIGHT, WIDTH)).reshape(3, -1)
IMAGE = CLIP[:, : HEIGHT * WIDTH]
AT_ZERO, COUNTING = np.zeros((3, CAPTION)), np.tile(np.arange(CAPTION), (3, 1))
# The positions of the caption, and of the latents.
EXPECTED = {
    "FluxTransformer2DModel": (AT_ZERO, IMAGE),
    "Flux2Transformer2DModel": (np.zeros((4, CAPTION)), np.pad(IMAGE, ((0, 1), (0, 0)))),
    "QwenImageTransformer2DModel": (COUNTING + 1, IMAGE - [[0], [1], [2]]),
    "WanTransformer3DModel": (AT_ZERO, CLIP),
    "HunyuanVideoTransformer3DModel": (AT_ZERO, CLIP),
    "HunyuanImageTransformer2DModel": (AT_ZERO[1:], IMAGE[1:]),
    "CogVideoXTransformer3DModel": (AT_ZERO, CLIP),
    "CosmosTransformer3DModel": (AT_ZERO, CLIP),
    "ChronoEditTransformer3DModel": (AT_ZERO, CLIP * [[7], [1], [1]]),
    "Kandinsky6Transformer3DModel": (COUNTING, CLIP / [[1], [2], [2]]),  # its config has these scale factors
    "Cosmos3OmniTransformer": (COUNTING, CLIP + np.array([[15_000 + CAPTION], [0], [0]])),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_models_own_grid(name):
    model, arguments = build(name)
    traced = seqviz.trace(model, arguments)
    layout = traced.layout
    tokens = layout.tokens(np.arange(*layout.sample_span(layout.sample_count - 1)))  # the last sample has no padding
    positions, is_latent = layout.positions(tokens), layout.segments.modality[tokens.segment] == Modality.VISION
    caption, latents = EXPECTED[name]
    assert traced.position_basis == "measured"
    assert (
        positions[:, ~is_latent].tolist() == caption.tolist() and positions[:, is_latent].tolist() == latents.tolist()
    )
    assert not [finding for finding in seqviz.check(traced) if finding.topic == "positions"]


def test_learnt_frequencies_that_mix_the_axes():
    model, arguments = build("MochiTransformer3DModel")
    batch = seqviz.trace(model, arguments)
    (clip,) = batch.view.media
    given = model.rope._get_positions(FRAMES, HEIGHT, WIDTH, dtype=torch.float32).T
    assert np.array_equal(batch.view.positions.values[:, clip.indexes[:12]], given)


def against_the_pack(recording, fps=samples.FPS):
    (sample,) = samples.COSMOS3_CLIP["samples"]
    config = samples.COSMOS3_CLIP | {"samples": [sample | {"vision": sample["vision"] | {"fps": fps}}]}
    return Comparison(seqviz.pack(recording), seqviz.pack(config))


@pytest.mark.parametrize(("fps", "dtype"), [(20, torch.float32), (24, torch.float32), (30, torch.bfloat16)])
def test_cosmos3_does_what_its_pack_says(fps, dtype, monkeypatch):
    monkeypatch.setattr(samples, "FPS", fps)
    model, arguments = samples.cosmos3()
    model.to(dtype)
    arguments["vision_tokens"] = [latents.to(dtype) for latents in arguments["vision_tokens"]]
    with seqviz.record(model) as recording:
        model(**arguments)
    comparison = against_the_pack(recording, fps)
    for either_way in (comparison, Comparison(comparison.b, comparison.a)):
        assert not either_way.changes and not either_way.field_differences
    assert "the same tokens, order, masks and positions" in comparison.sentences()[0]
    assert [change.subject for change in against_the_pack(recording, fps=12).changes] == ["positions"]


def test_a_change_to_cosmos3s_attention_shows_as_exactly_those_pairs(monkeypatch):
    """The caption now sees ahead, and the clip's last frame no longer sees its first."""
    text, frame = len(samples.CAPTION) + 2, samples.HEIGHT * samples.WIDTH
    dispatch = transformer_cosmos3.dispatch_attention_fn

    def changed(query, key, value, is_causal, **options):
        mask = torch.ones(query.shape[1], key.shape[1], dtype=torch.bool)
        if not is_causal:
            mask[-frame:, text : text + frame] = False
        return dispatch(query, key, value, attn_mask=mask, **options)

    monkeypatch.setattr(transformer_cosmos3, "dispatch_attention_fn", changed)
    comparison = against_the_pack(samples.record_cosmos3())
    edges = np.arange(comparison.a.layout.length + 1)
    only_recorded, only_packed, _ = comparison.masks.counts(edges, edges)
    added, removed = np.zeros_like(only_recorded), np.zeros_like(only_packed)
    added[:text, :text], removed[-frame:, text : text + frame] = np.triu(np.ones((text, text)), 1), 1
    assert np.array_equal(only_recorded, added) and np.array_equal(only_packed, removed)
    assert {change.subject for change in comparison.changes} == {"mask"}


@pytest.mark.parametrize("key", samples.RECORDINGS)
def test_the_samples_are_what_their_script_records(key):
    torch.manual_seed(0)
    with torch.no_grad():
        fresh = seqviz.pack(samples.RECORDINGS[key][0]())
    shipped = seqviz.pack(sample_named(key).file.path)
    assert not [change for change in Comparison(shipped, fresh).changes if change.subject != "outputs"]
    assert seqviz.check(shipped).verdict == "passed" and shipped.position_basis == "measured"


def test_the_margin_of_a_recorded_cosmos3_is_taken_out_as_in_its_pack():
    comparison = against_the_pack(sample_named("recording-cosmos3").file.path)
    edges = np.arange(comparison.a.layout.length + 1)
    recorded, packed = (Positions.of(batch) for batch in (comparison.a, comparison.b))
    assert recorded.margin == 15_000 and np.array_equal(recorded.ranges(edges), packed.ranges(edges))
    assert not Positions.of(seqviz.pack(sample_named("recording-wan").file.path)).margin
