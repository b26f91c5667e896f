"""One rank of a job of two, which trains each kind of model with and without traces.

Usage: python -m tests.tracing.two_ranks RANK FOLDER. It writes what happened to FOLDER/RANK.json.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed._composable.replicate import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import seqviz
from tests.tracing.plain import Attention, Model, convolution, packed


def fsdp(model):
    mesh = init_device_mesh("cpu", (2,))
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def ddp(model):
    # DistributedDataParallel broadcasts buffers in each forward pass.
    model.register_buffer("constant", torch.ones(2))
    return nn.parallel.DistributedDataParallel(model)


def ddp_with_a_collective(model):
    """As a mixture of experts may count its tokens over all ranks."""
    model.head.register_forward_hook(lambda *_: distributed.all_reduce(torch.ones(1)))
    return ddp(model)


def check(model):
    return seqviz.check(packed(), model=model)


def check_through_the_wrapper(model):
    return seqviz.check(seqviz.trace(model.module, packed(), forward=lambda batch: model(**batch)))


def check_another_model_through(model):
    return seqviz.check(seqviz.trace(Model(Attention()), packed(), forward=lambda batch: model(**batch)))


# How the model is wrapped, how it is checked, and on which ranks.
CASES = {
    "FSDP2 on both ranks": (fsdp, check, (0, 1)),
    "FSDP2 on one rank": (fsdp, check, (0,)),
    "FSDP2 that only forward calls": (fsdp, check_another_model_through, (0,)),
    "replicate on one rank": (replicate, check, (0,)),
    "DDP on both ranks": (ddp, check, (0, 1)),
    "DDP on one rank": (ddp, check, (0,)),
    "DDP that forward calls": (ddp, check_through_the_wrapper, (0,)),
    "a collective on one rank": (ddp_with_a_collective, check, (1,)),
}


def train(wrap, look):
    """Returns this rank's final weights, and what each look found or why it was refused."""
    torch.manual_seed(0)
    model = wrap(Model(Attention(), convolution(2)).train())
    optimizer, outcomes = torch.optim.AdamW(model.parameters()), []
    batch = packed((6, 9) if distributed.get_rank() else (8, 5))

    def look_once():
        try:
            with torch.random.fork_rng(enabled=look is check_another_model_through):  # which builds a model
                outcomes.append(" ".join(finding.rule for finding in look(model)))
        except seqviz.SeqvizError as error:
            outcomes.append(str(error))

    for _ in range(2):
        loss = model(**batch).square().mean()
        look_once()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        look_once()
    shards = [weight.to_local() if hasattr(weight, "to_local") else weight for weight in model.parameters()]
    return torch.cat([shard.detach().flatten() for shard in shards]), outcomes


def main(rank, folder):
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    results = {}
    for name, (wrap, look, ranks) in CASES.items():
        expected, _ = train(wrap, lambda model: [])
        weights, outcomes = train(wrap, look if rank in ranks else lambda model: [])
        results[name] = {"same weights": torch.equal(weights, expected), "outcomes": outcomes}
    distributed.barrier()
    distributed.destroy_process_group()
    (folder / f"{rank}.json").write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
