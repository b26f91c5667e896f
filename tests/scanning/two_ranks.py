"""Run under torchrun: trains with and without seqviz, and writes each rank's gradient norms and weights."""

import json
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

import seqviz
from tests.scanning.support import packed
from tests.scanning.test_training import plain, tiny_model, transformers
from tests.scanning.test_training_is_untouched import CHECKPOINTING, hide_boundaries, weights


def under_ddp(folder, is_watched):
    callback = seqviz.ScanCallback(every=1, output=folder) if is_watched else transformers.TrainerCallback()
    trainer = plain(folder.parent / "trainer", callback, {}, ddp_backend="gloo", gradient_checkpointing=True)
    hide_boundaries(trainer.model)
    trainer.train()
    assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    return [entry["grad_norm"] for entry in trainer.state.log_history[:4]], weights(trainer.model)


def under_fsdp2(folder, is_watched):
    model, mesh = tiny_model().train(), init_device_mesh("cpu", (2,))
    model._set_gradient_checkpointing(True, CHECKPOINTING["non-reentrant"])
    hide_boundaries(model)
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer, norms = torch.optim.AdamW(model.parameters()), []
    loader = [packed(2 * step + distributed.get_rank()) for step in range(3)]
    for batch in seqviz.watch(loader, model=model, every=1, output=folder) if is_watched else loader:
        model(**batch).loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).full_tensor()))
        optimizer.step()
        optimizer.zero_grad()
    return norms, [weight.full_tensor().tolist() for weight in model.parameters()]


def with_split_activations(folder, is_watched):
    """Each rank has one head of these scores, so reading them would need the other rank."""
    model, mesh = tiny_model().train(), init_device_mesh("cpu", (2,))
    scores = distribute_tensor(torch.ones(1, 2, 9, 9), mesh, [Shard(1)])

    def attend(*_):
        scores.softmax(-1)

    model.model.layers[0].register_forward_pre_hook(attend)
    loader = [packed(0, lengths=[4, 5])]
    for batch in seqviz.watch(loader, model=model, output=folder) if is_watched else loader:
        loss = model(**batch).loss
    return loss.item()


def main(folder):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    for name, train, is_watched in [
        ("ddp", under_ddp, True),
        ("fsdp2", under_fsdp2, True),
        ("fsdp2 on one rank", under_fsdp2, rank == 0),
        ("split", with_split_activations, rank == 0),
    ]:
        results = [train(folder / name, False), train(folder / name, is_watched)]
        (folder / f"{name} {rank}.json").write_text(json.dumps(results), encoding="utf-8")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
