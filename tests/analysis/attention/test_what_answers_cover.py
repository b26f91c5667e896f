import numpy as np
import pytest
import torch
from hypothesis import given, settings

import seqviz
from seqviz.analysis.attention.heads import given_head, random_head
from seqviz.analysis.attention.leak_sweep import sweep
from seqviz.analysis.attention.probe import Probe
from seqviz.analysis.attention.reach import reach, sources
from seqviz.core.layout.items import grids_of
from seqviz.core.progress import no_progress
from tests import strategies
from tests.support import DEVICES, SAMPLES

LEAK = SAMPLES / "attention-grid-leak.yaml"


def probe_of(batch, device="cpu"):
    return Probe(batch.mask(), random_head(batch.layout, None, 0, 0, 0, torch.device(device)))


def leaking_queries(batch):
    sample = np.repeat(batch.layout.segments.sample, batch.layout.segments.length)
    foreign = (sample[:, None] != sample) & (sample >= 0) & (sample >= 0)[:, None]
    return np.flatnonzero((batch.mask().dense().numpy() & foreign).any(axis=1))


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25)
@given(config=strategies.configs())
def test_one_sweep_finds_every_query_that_reads_another_sample(config, device):
    batch = seqviz.pack(config)
    found = sweep(probe_of(batch, device), 10**9, 10**9, no_progress)
    assert np.array_equal(found.queries, leaking_queries(batch)) and found.agrees and not found.untested


def test_a_sweep_over_its_limit_runs_the_leaking_queries_first_and_says_what_it_left():
    batch = seqviz.pack(LEAK)
    enough, short = (sweep(probe_of(batch), 10**9, most, no_progress) for most in (10, 3))
    assert np.array_equal(enough.queries, leaking_queries(batch)) and (enough.run, enough.untested) == (10, False)
    assert len(short.queries) == 3 and short.untested


@pytest.mark.parametrize("size", [300.0, 1e30])
def test_very_peaked_vectors_agree_with_the_mask(size):
    batch = seqviz.pack(LEAK)
    q, k = torch.randn(2, 34, 1, 8, generator=torch.Generator().manual_seed(0)) * size
    probe = Probe(batch.mask(), given_head(batch.layout, None, q, k, 0, torch.device("cpu")))
    edges = np.arange(35)
    assert np.array_equal(probe.weights(edges[:-1], edges, edges, no_progress).pairs, batch.mask().dense())
    test = probe.leak_test(batch.layout.sample_span(0), (0, 34), batch.zeroed, no_progress)
    assert np.array_equal(test.moved, test.expected)
    assert np.array_equal(sweep(probe, 10**9, 10**9, no_progress).queries, leaking_queries(batch))


def sources_of(batch, token, mask=None):
    return sources(batch.layout, token, reach([mask or batch.mask()], token).within(1))


def test_text_after_an_image_is_its_future_and_its_own_patches_are_not():
    batch = seqviz.pack(SAMPLES / "bagel-tiny.yaml")
    image, length = grids_of(batch.layout, 0)[0], batch.layout.length
    everything = seqviz.Mask.from_splits([length], [length], ["full"])
    found = sources_of(batch, int(image.starts[0]), everything)
    assert len(found.later_frames) == 0 and found.later_parts.tolist() == list(range(image.frame_span(0)[1], length))


def test_causal_text_has_no_future_and_padding_no_sample():
    batch = seqviz.pack(SAMPLES / "tokens-right-padded.yaml")
    real, padding = (int(np.flatnonzero(each)[2]) for each in (~batch.view.padding, batch.view.padding))
    assert len(sources_of(batch, real).later_frames) == len(sources_of(batch, real).later_parts) == 0
    assert len(sources_of(batch, padding).own) == 0
