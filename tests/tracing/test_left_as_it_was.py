"""A trace works under the usual wrappers, and leaves no mark."""

import copy
import random
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

import seqviz
from tests.support import DEVICES
from tests.tracing.plain import WIDTH, Attention, Mixer, Model, convolution, packed, within


class Restless(Model):
    """It changes all that a forward pass can change."""

    def __init__(self, fails):
        norm = nn.BatchNorm1d(WIDTH)
        super().__init__(Attention(), Mixer(lambda x, _: norm(x.mT).mT, norm))
        self.tokens.max_norm, self.fails, self.calls, self.seen = 1.0, fails, 0, []
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, input_ids, position_ids, labels):
        self.calls, self.steps, self.made = self.calls + 1, self.steps + random.random() + np.random.rand(), True
        self.seen.append(1)
        self.head.bias.data.mul_(2)
        labels.fill_(0)
        output = super().forward(input_ids, position_ids)
        if self.fails:
            raise KeyError("on purpose")
        return output


def state_of(model, batch, device):
    hooks = [len(hooks) for each in model.modules() for hooks in (each._forward_hooks, each._forward_pre_hooks)]
    return copy.deepcopy(
        {
            "tensors": {key: value.tolist() for key, value in (model.state_dict() | batch).items()},
            "gradients": [
                (None if each.grad is None else each.grad.tolist(), each.requires_grad) for each in model.parameters()
            ],
            "modes": [each.training for each in model.modules()],
            "attributes": (sorted(vars(model)), model.calls, model.seen, hooks),
            "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
            "torch": (torch.get_rng_state().tolist(), device == "cuda" and torch.cuda.get_rng_state().tolist()),
            "process": (sys.getprofile(), torch.is_grad_enabled(), torch._C._len_torch_function_stack()),
        }
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fails", [False, True])
def test_all_is_as_it_was(fails, device):
    model, batch = Restless(fails).to(device).train(), packed(device=device)
    model.blocks[0].eval().norm.requires_grad_(False)
    model.head.weight.grad = torch.ones_like(model.head.weight)
    model.head.register_forward_hook(lambda *_: None)
    before = state_of(model, batch, device)
    with pytest.raises(seqviz.SeqvizError, match="KeyError: 'on purpose'") if fails else nullcontext():
        seqviz.trace(model, batch)
    assert state_of(model, batch, device) == before


def lora(model):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["qkv"]))


WRAPPERS = {
    "bfloat16": lambda model: model.to(torch.bfloat16),
    "training": lambda model: model.train(),
    "frozen": lambda model: model.requires_grad_(False),
    "compiled": torch.compile,
    "LoRA": lora,
}
CONTEXTS = {
    "autocast": lambda device: torch.autocast(device, torch.bfloat16),
    "no_grad": lambda device: torch.no_grad(),
    "inference_mode": lambda device: torch.inference_mode(),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("how", [*WRAPPERS, *CONTEXTS, "checkpointing", "reentrant checkpointing"])
def test_the_verdict_is_the_same_under(how, device):
    def traced(*mixers):
        model = Model(*mixers, reentrant="reentrant" in how if "checkpointing" in how else None).to(device)
        model = WRAPPERS.get(how, lambda model: model)(model)
        with CONTEXTS.get(how, nullcontext)(device):
            return seqviz.trace(model, packed(device=device))

    healthy = traced(Attention(), Attention())
    assert torch.equal(healthy.mask(1).dense(), within(packed()["position_ids"])[0, 0])
    assert not healthy.findings and not healthy.not_observed
    (leak,) = traced(Attention(), convolution(2)).findings
    assert "On layer 1" in leak.message and "a convolution" in leak.message


def test_training_goes_on_in_the_same_autocast_block():
    model = Model(Attention())
    with torch.autocast("cpu", torch.bfloat16):
        seqviz.trace(model, packed())
        model(**packed()).float().square().sum().backward()
    assert all(each.grad is not None for each in model.parameters())
