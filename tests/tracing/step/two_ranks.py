"""Run under torchrun: trains real trainers with and without seqviz, and saves the callback's runs."""

import json
import sys
from functools import partial
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import seqviz
from tests.tracing.step import trainers as make


def shard(trainer):
    """accelerate sets FSDP up only on an accelerator, so shard the model here, and let nothing wrap it."""
    model, mesh = trainer.model, init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model.lm_head, model):
        fully_shard(module, mesh=mesh)
    trainer.accelerator.prepare_model = lambda model, **_: model


def in_bf16(build):
    return lambda *args, **options: build(*args, model=make.tiny_model(torch.bfloat16), **options)


def trained(build, folder, is_watched, is_sharded):
    trainer = build(folder.parent / "trainer", ddp_backend="gloo", max_steps=1, max_grad_norm=0)
    checked = True
    # Only one rank checks, so this would hang if a check waited for the other.
    if is_watched and distributed.get_rank() == 0:
        checked = seqviz.check(trainer).passed(strict=True)
    if is_watched:
        trainer.add_callback(seqviz.ScanCallback(output=folder))
    if is_sharded:
        shard(trainer)
    trainer.train()
    return checked, [weight.full_tensor() if is_sharded else weight for weight in trainer.model.parameters()]


def main(folder):
    distributed.init_process_group("gloo")
    results = {}
    for name, build in {
        "Trainer": make.plain,
        "SFT": make.sft,
        "DPO": make.dpo,
        "GRPO": make.grpo,
        "Trainer in bf16": in_bf16(make.plain),
        "SFT in bf16": in_bf16(make.sft),
        "DPO in bf16": in_bf16(make.dpo),
        "GRPO in bf16": in_bf16(make.grpo),
        "mean on each rank": partial(make.plain, average_tokens_across_devices=False),
        "SFT under FSDP2": make.sft,
    }.items():
        _, without = trained(build, folder / name, False, "FSDP2" in name)
        checked, weights = trained(build, folder / name, True, "FSDP2" in name)
        results[name] = {"checked": checked, "same_bits": all(map(torch.equal, weights, without))}
    (folder / f"{distributed.get_rank()}.json").write_text(json.dumps(results), encoding="utf-8")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
