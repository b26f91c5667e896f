"""Observing a forward pass changes nothing, and agrees with a trace wherever it claims to know."""

import copy
import cProfile
import sys
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.overrides import _get_current_function_mode_stack
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import seqviz
from seqviz.core.batch import PackContext
from seqviz.tracing.kernels import Kernels
from seqviz.tracing.observing import Observation
from seqviz.tracing.passive import OUTSIDE_ATTENTION, PassiveRecording
from tests.scanning.support import FACTS, packed

LEAK = "cross-document-leak"
BATCH = packed(0, lengths=[5, 7, 4])


def documents_of(position_ids):
    return (position_ids == 0).cumsum(-1)


def dense_mask(position_ids, leaks=False):
    documents = documents_of(position_ids)
    same = (documents[:, :, None] == documents[:, None, :]) | leaks
    return same.tril()[:, None]


class Attention(nn.Module):
    def __init__(self, leaks=False):
        super().__init__()
        self.qkv, self.leaks = nn.Linear(16, 48), leaks

    def forward(self, hidden, position_ids):
        query, key, value = self.qkv(hidden)[:, None].chunk(3, -1)
        mixed = self.attend(query, key, value, position_ids)[:, 0]
        return hidden + F.dropout(mixed, 0.2, self.training) * mixed.amax(-1, keepdim=True)

    def attend(self, query, key, value, position_ids):
        return F.scaled_dot_product_attention(query, key, value, dense_mask(position_ids, self.leaks))


class Eager(Attention):
    def attend(self, query, key, value, position_ids):
        scores = (query @ key.mT).expand(-1, 2, -1, -1).masked_fill(~dense_mask(position_ids), -torch.inf)
        return scores.softmax(-1) @ value


class Flex(Attention):
    kernel = staticmethod(flex_attention)

    def attend(self, query, key, value, position_ids):
        documents, length = documents_of(position_ids)[0], position_ids.shape[1]
        mask = create_block_mask(lambda b, h, q, k: (documents[q] == documents[k]) & (q >= k), 1, 1, length, length)
        return self.kernel(query, key, value, block_mask=mask)


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(16, 16, 3)

    def forward(self, hidden, position_ids):
        return self.convolution(F.pad(hidden.mT, (2, 0))).mT


class Shift(nn.Module):
    """It mixes tokens, with no torch function that says so."""

    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(16, 16)

    def forward(self, hidden, position_ids):
        return hidden + self.projection(hidden.roll(1, 1))


class Model(nn.Module):
    def __init__(self, *layers, call=lambda layer, *inputs: layer(*inputs)):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(64, 16), nn.Embedding(64, 16)
        self.layers, self.call = nn.ModuleList(layers), call

    def forward(self, input_ids, position_ids, labels=None):
        hidden = self.embedding(input_ids) + self.positions(position_ids)
        for layer in self.layers:
            hidden = self.call(layer, hidden, position_ids)
        return hidden


def step(model):
    """The output and every gradient."""
    torch.manual_seed(1)
    model.zero_grad()
    output = model(**BATCH)
    if output.requires_grad:
        output.square().sum().backward()
    return [output, *(weight.grad for weight in model.parameters() if weight.grad is not None)]


def observed(model, step=step):
    """Every test through here also shows that the step gave the same bits, and that nothing was left behind."""
    observation = Observation(model, BATCH, FACTS, PackContext())
    observation.start()
    try:
        got = step(model)
    finally:
        observation.stop()
    assert sys.getprofile() is None and not _get_current_function_mode_stack()
    assert all(a.equal(b) for a, b in zip(got, step(model), strict=True))
    return observation


def not_run(batch):
    return {gap.rule for gap in seqviz.check(batch).not_run}


@pytest.mark.parametrize("layer", [Attention, Eager])
def test_masks_and_positions_are_those_of_a_trace(layer):
    model = Model(layer(), Attention(leaks=True))
    batch, traced = observed(model).result(), seqviz.trace(model, BATCH, FACTS)
    for number, leaks in enumerate([False, True]):
        assert batch.mask(number).dense().equal(dense_mask(BATCH["position_ids"], leaks)[0, 0])
    assert batch.position_basis == "measured" and batch.num_layers == 2
    assert list(seqviz.check(batch)) == list(seqviz.check(traced)) and "On layer 1" in seqviz.check(batch)[0].message
    assert not_run(batch) - not_run(traced) == {OUTSIDE_ATTENTION}


@pytest.mark.parametrize("layer", [Convolution, Shift])
def test_a_layer_that_mixes_tokens_without_attention_is_never_passed(layer):
    model = Model(Attention(), layer())
    assert LEAK in {finding.rule for finding in seqviz.check(BATCH, FACTS, model=model)}
    batch = observed(model).result()
    assert {LEAK, "attention-to-future", OUTSIDE_ATTENTION} <= not_run(batch) and LEAK not in seqviz.check(batch).ran


def test_selective_checkpointing_does_not_see_the_observers_operators():
    def policy(context, operator, *arguments, **keywords):
        saved = operator is torch.ops.aten.amax.default
        return CheckpointPolicy.MUST_SAVE if saved else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, policy)
    model = Model(Eager(), Eager(), call=partial(checkpoint, use_reentrant=False, context_fn=contexts))
    assert observed(model).result().num_layers == 2


def test_a_backward_pass_within_the_forward_pass_is_not_recorded():
    def call(layer, hidden, position_ids):
        output = checkpoint(layer, hidden, position_ids, use_reentrant=False)
        return output + torch.autograd.grad(output.sum(), hidden, retain_graph=True)[0]

    assert observed(Model(Attention(), Attention(), call=call)).result().num_layers == 2


def test_the_pass_with_gradients_wins_over_a_reference_pass():
    def reference_then_step(model):
        with torch.no_grad():
            model.layers[0].leaks = False
            model(**BATCH)
        model.layers[0].leaks = True
        return step(model)

    assert seqviz.check(observed(Model(Attention()), reference_then_step).result())[0].rule == LEAK


def test_a_pass_on_other_tokens_is_not_taken_for_the_batchs():
    observation = observed(Model(Attention()), lambda model: [model.eval()(**packed(1, lengths=[8, 8]))])
    with pytest.raises(seqviz.SeqvizError, match="not called on this batch's tokens"):
        observation.result()


@pytest.mark.parametrize("place", [(PassiveRecording, "enter_module"), (PassiveRecording, "_note_call"),
                                   (PassiveRecording, "__init__"), (PassiveRecording, "end")])  # fmt: skip
def test_its_own_failure_never_reaches_the_step(monkeypatch, place):
    monkeypatch.setattr(*place, lambda *_: 1 / 0)
    with pytest.raises(seqviz.SeqvizError, match="the observer failed"):
        observed(Model(Attention())).result()


def test_a_mask_that_cannot_be_read_is_not_passed(monkeypatch):
    monkeypatch.setattr(Kernels, "sdpa", lambda *_: None)
    assert {LEAK, "layer masks"} <= not_run(observed(Model(Attention())).result())


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_models_own_failure_comes_through_and_leaves_nothing_behind(error):
    def fail(*_):
        raise error

    model = Model(Attention(), Attention())
    model.layers[1].attend = fail
    observation = Observation(model, BATCH, FACTS, PackContext())
    observation.start()
    with pytest.raises(error):
        model(**BATCH)
    assert not _get_current_function_mode_stack()
    observation.stop()
    with pytest.raises(seqviz.SeqvizError, match="did not return"):
        observation.result()


def test_what_a_torch_function_mode_would_change_runs_without_one():
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).eval()

        def forward(self, hidden, position_ids):
            with torch.no_grad():
                frozen = self.encoder(hidden)
            return hidden + frozen * F.l1_loss(hidden, frozen, weight=frozen.abs())

    assert LEAK in not_run(observed(Model(Attention(), Frozen())).result())


def test_a_running_profiler_is_left_alone():
    observation = Observation(Model(Attention()), BATCH, FACTS, PackContext())
    with cProfile.Profile():
        if sys.getprofile() is None:
            pytest.skip("This Python's cProfile does not use the profile function.")
        with pytest.raises(seqviz.SeqvizError, match="a profiler is running"):
            observation.start()


@pytest.fixture
def compiler():
    """A backend that keeps the code of the graphs it is given."""
    torch.compiler.reset()

    def backend(graph, inputs):
        backend.graphs.append(graph.code)
        return graph.forward

    backend.graphs = []
    yield backend
    torch.compiler.reset()


def test_a_compiled_model_is_compiled_as_without_the_observer(compiler):
    model = Model(Attention())
    step(torch.compile(copy.deepcopy(model), backend=compiler, fullgraph=True))
    torch.compiler.reset()
    compiled = torch.compile(model, backend=compiler, fullgraph=True)
    with pytest.raises(seqviz.SeqvizError, match=r"torch\.compile"):
        observed(model, lambda _: step(compiled)).result()
    assert len(compiler.graphs) == 2 and compiler.graphs[0] == compiler.graphs[1]
    with pytest.raises(seqviz.SeqvizError, match=r"torch\.compile"):
        Observation(compiled, BATCH, FACTS, PackContext())


@pytest.mark.parametrize("part", ["attention", "whole layer"])
def test_compiled_code_within_a_model_is_stepped_over(compiler, part):
    model = Model(Attention(leaks=True), Attention())
    last = model.layers[1]
    if part == "attention":
        last.attend = torch.compile(last.attend, backend=compiler, fullgraph=True)
    else:
        call = torch.compile(lambda *inputs: last(*inputs), backend=compiler, fullgraph=True)
        model.call = lambda layer, *inputs: call(*inputs) if layer is last else layer(*inputs)
    batch = observed(model).result()
    assert len(compiler.graphs) == 1 and seqviz.check(batch)[0].rule == LEAK and LEAK in not_run(batch)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_flex_attention_is_read_from_its_block_mask(compiler, is_compiled):
    model = Model(Flex(), Flex())
    for layer in model.layers if is_compiled else ():
        layer.kernel = torch.compile(flex_attention, backend="eager")
    with torch.no_grad():  # it has no backward pass on a CPU
        batch = observed(model).result()
    assert batch.mask(1).dense().equal(dense_mask(BATCH["position_ids"])[0, 0]) and LEAK not in not_run(batch)
