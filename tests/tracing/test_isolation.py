"""Whatever a model does in a trace is undone, and a model for which it could not be is refused."""

import copy
import itertools
import logging
import queue
import random
import threading
from collections import OrderedDict, deque
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode

import seqviz
from seqviz.tracing import snapshot, tensor_guard
from seqviz.tracing.isolation import isolated
from tests.tracing.plain import Attention, Model, convolution, packed, within

LEAK = "cross-document-leak"
LARGE = tensor_guard.COPIED_AT_ONCE  # as many floats are four times too large to be copied at once


class Stateful(Model):
    """Calls `change(self)` in each forward pass."""

    def __init__(self, state, change, fails=False):
        super().__init__(Attention())
        self.state, self.change, self.fails = state, change, fails

    def forward(self, **batch):
        self.change(self.state)
        if self.fails:
            raise KeyError("on purpose")
        return super().forward(**batch)


@dataclass(slots=True)
class Slotted:
    count: int = 0


def increment(state):
    state.count += 1


def counter():
    count = 0

    def step(by=0):
        nonlocal count
        count += by
        return count

    return step


def tensor_facts(tensor):
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor._version, tensor.requires_grad, tensor.sum().item()


def large():
    return torch.ones(LARGE)


def replace_data(tensor):
    tensor.data = torch.zeros(3)


# How to make the state, how a forward pass changes it, and how to read it.
STATES = {
    "deque": (lambda: deque([1, 2], maxlen=2), lambda state: state.append(3), list),
    "nested list": (lambda: [[1], ({"a": [2]},)], lambda state: state[1][0]["a"].append(3), copy.deepcopy),
    "set": (lambda: {1}, lambda state: state.add(2), set),
    "order of a dict": (lambda: OrderedDict(a=1, b=2), lambda state: state.move_to_end("a"), list),
    "helper object": (lambda: SimpleNamespace(count=0), increment, repr),
    "slots": (Slotted, increment, repr),
    "closure": (counter, lambda step: step(1), lambda step: step()),
    "bound method": (lambda: [].append, lambda append: append(1), lambda append: list(append.__self__)),
    "bytearray": (lambda: bytearray(b"a"), lambda state: state.extend(b"b"), bytes),
    "array": (lambda: np.zeros(3), lambda state: state.fill(1), np.ndarray.tolist),
    "torch generator": (
        torch.Generator,
        lambda state: torch.rand(1, generator=state),
        lambda state: state.get_state().tolist(),
    ),
    "numpy generator": (np.random.default_rng, lambda state: state.random(), lambda state: state.bit_generator.state),
    "RandomState": (np.random.RandomState, lambda state: state.randn(), lambda state: state.get_state()[2:]),
    "Python generator": (random.Random, lambda state: state.random(), random.Random.getstate),
    "_foreach_": (large, lambda state: torch._foreach_add_([state], 1), tensor_facts),
    "out=": (large, lambda state: torch.add(state, 1, out=state), tensor_facts),
    "inplace=True": (lambda: -large(), lambda state: nn.functional.relu(state, inplace=True), tensor_facts),
    "a view": (large, lambda state: state.data[5:9].zero_(), tensor_facts),
    "expanded": (lambda: torch.ones(1).expand(4, 4), lambda state: state[0, 0].add_(1), tensor_facts),
    "through numpy": (lambda: torch.ones(3), lambda state: state.numpy().fill(2), tensor_facts),
    "new data": (large, replace_data, tensor_facts),
    "new shape": (large, lambda state: state.unsqueeze_(0), tensor_facts),
    "joined to the graph": (large, lambda state: state.add_(torch.ones(1, requires_grad=True)), tensor_facts),
    "parameter": (lambda: nn.Parameter(large()), lambda state: torch._foreach_mul_([state.data], 2), tensor_facts),
    "sparse": (lambda: torch.eye(2).to_sparse(), lambda state: state.mul_(2), lambda state: state.to_dense().tolist()),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("kind", STATES)
def test_state_is_put_back(kind, fails):
    make, change, read = STATES[kind]
    state = make()
    model, before = Stateful(state, change, fails), read(state)
    with pytest.raises(seqviz.SeqvizError, match="on purpose") if fails else nullcontext():
        seqviz.check(packed((4, 4)), model=model)
    assert model.state is state and read(state) == before
    assert _get_current_dispatch_mode() is None and not nn.modules.module._global_forward_pre_hooks
    change(state)
    assert read(state) != before


def test_an_expanded_buffer():
    model = Model(Attention())
    model.register_buffer("positions", torch.arange(4).expand(3, 4))
    assert LEAK in seqviz.check(packed(), model=model).ran
    assert model.positions.stride() == (0, 1) and model.positions.tolist() == [[0, 1, 2, 3]] * 3


def test_large_weights_are_shared_and_not_copied():
    model = nn.Linear(LARGE // 64, 64)
    weight = model.weight
    with torch.profiler.profile(profile_memory=True) as profile, isolated(model):
        assert model.weight is not weight and model.weight.data_ptr() == weight.data_ptr()
        model(torch.ones(LARGE // 64))
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < weight.nbytes // 10
    assert model.weight is weight


class NestedBackward(torch.autograd.Function):
    """A checkpoint in the manner of LLaMA-Factory's and Megatron's."""

    @staticmethod
    def forward(ctx, block, hidden, positions):
        ctx.block, ctx.random_state = block, torch.get_rng_state()
        ctx.save_for_backward(hidden, positions)
        return block(hidden, positions)

    @staticmethod
    def backward(ctx, gradient):
        hidden, positions = ctx.saved_tensors
        hidden = hidden.detach().requires_grad_()
        with torch.enable_grad(), torch.random.fork_rng():
            torch.set_rng_state(ctx.random_state)
            output = ctx.block(hidden, positions)
        torch.autograd.backward(output, gradient)
        return None, hidden.grad, None


class Checkpointed(Model):
    def __init__(self, checkpoint, *mixers):
        super().__init__(*mixers)
        self.checkpoint = checkpoint

    def forward(self, input_ids, position_ids, labels):
        hidden = self.tokens(input_ids) + self.pos(position_ids)
        for block in self.blocks:
            hidden = self.checkpoint(block, hidden, position_ids)
        return self.head(hidden)


def always_reentrant(function, *args, **options):
    return torch.utils.checkpoint.CheckpointFunction.apply(function, True, *args)


@pytest.fixture(params=["nested backward", "patched checkpoint"])
def checkpoint(request, monkeypatch):
    if request.param == "nested backward":
        return NestedBackward.apply
    monkeypatch.setattr(torch.utils.checkpoint, "checkpoint", always_reentrant)
    return partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)


def test_the_verdict_under_a_checkpoint_function(checkpoint):
    model = Checkpointed(checkpoint, Attention(), Attention()).train()
    traced = seqviz.trace(model, packed())
    assert torch.equal(traced.mask(1).dense(), within(packed()["position_ids"])[0, 0])
    assert not traced.findings and not traced.not_observed
    assert all(parameter.grad is None for parameter in model.parameters())
    (leak,) = seqviz.trace(Checkpointed(checkpoint, Attention(), convolution(2)).train(), packed()).findings
    assert leak.rule == LEAK


def test_training_ends_with_the_same_weights(checkpoint):
    """With dropout, and a trace at each point of a step: before it, before its backward pass, and after that."""

    def train(look):
        torch.manual_seed(0)
        model = Checkpointed(checkpoint, Attention(), convolution(1)).train()
        optimizer, hook_calls = torch.optim.AdamW(model.parameters()), []
        for parameter in model.parameters():
            parameter.register_post_accumulate_grad_hook(lambda _: hook_calls.append(1))
        for _ in range(2):
            look(model)
            loss = model(**packed()).square().mean()
            look(model)
            loss.backward()
            look(model)
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict(), optimizer.state_dict()["state"], len(hook_calls)

    traced = train(lambda model: seqviz.trace(model, packed((4, 4))))
    torch.testing.assert_close(traced, train(lambda model: None), rtol=0, atol=0)


def test_a_parameter_that_is_held_outside_the_model_gets_no_gradient():
    model = Checkpointed(NestedBackward.apply, Attention())
    weight, hook_calls = model.blocks[0].norm.weight, queue.SimpleQueue()
    weight.register_hook(hook_calls.put)
    model.blocks[0].register_forward_hook(lambda module, args, output: output * weight)
    assert not seqviz.trace(model, packed()).not_observed
    assert weight.grad is None and weight.requires_grad and hook_calls.empty()


def test_hooks_still_run_and_what_they_collect_is_put_back():
    model, collected = Model(Attention()), []

    def leaking_hook(module, args, output):
        collected.append(output)
        return output.cumsum(1)

    model.blocks[0].register_forward_hook(leaking_hook)
    assert [finding.rule for finding in seqviz.trace(model, packed()).findings] == [LEAK]
    assert collected == []


SCRIPT = """
steps, losses = 0, []

def forward(batch):
    global steps
    steps += 1
    output = model(**batch)
    losses.append(output.sum())
    return output
"""


def test_the_globals_of_a_script():
    script = {"__name__": "__main__", "model": Model(Attention())}
    exec(SCRIPT, script)
    assert not seqviz.trace(script["model"], packed(), forward=script["forward"]).not_observed
    assert (script["steps"], script["losses"]) == (0, [])


def test_a_module_and_a_generator_that_only_the_code_leads_to():
    class Shared:
        norm, generator = nn.BatchNorm1d(2), torch.Generator()

    before = Shared.generator.get_state()
    seqviz.trace(Stateful(None, lambda _: Shared.norm(torch.rand(3, 2, generator=Shared.generator))), packed())
    assert Shared.norm.num_batches_tracked == 0 and not Shared.norm.running_mean.any()
    assert torch.equal(Shared.generator.get_state(), before)


def test_a_whole_training_step_is_refused():
    model = Model(Attention())
    optimizer = torch.optim.AdamW(model.parameters())
    model(**packed()).sum().backward()
    before = copy.deepcopy([(parameter, parameter.grad) for parameter in model.parameters()])

    def step(batch):
        optimizer.zero_grad()
        model(**batch).sum().backward()
        optimizer.step()

    with pytest.raises(seqviz.SeqvizError, match="steps the model's optimizer"):
        seqviz.trace(model, packed(), forward=step)
    after = [(parameter, parameter.grad) for parameter in model.parameters()]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not optimizer.state


def test_what_another_thread_does_meanwhile_is_kept():
    model = nn.Linear(2, 2)
    model.batches, model.logger = queue.Queue(), logging.getLogger(__name__)
    with isolated(model):
        worker = threading.Thread(target=model.batches.put, args=["batch"])
        worker.start()
        worker.join()
    assert model.batches.get_nowait() == "batch"


@pytest.mark.parametrize("make", [itertools.count, lambda: (number for number in range(3))])
def test_a_model_with_an_iterator_is_refused(make):
    model = Stateful(make(), next)
    with pytest.raises(seqviz.SeqvizError, match="`state` is an iterator"):
        seqviz.trace(model, packed())
    assert next(model.state) == 0


def test_a_lazy_model_is_refused():
    model = Model(Attention())
    model.head = nn.LazyLinear(64)
    with pytest.raises(seqviz.SeqvizError, match="has no shape yet"):
        seqviz.trace(model, packed())
    assert model.head.has_uninitialized_params()


def test_too_much_state_is_refused(monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_REFERENCES", 10_000)
    model = Stateful(list(range(20_000)), list.clear)
    with pytest.raises(seqviz.SeqvizError, match="more than 10,000 Python values"):
        seqviz.trace(model, packed())
    assert len(model.state) == 20_000
