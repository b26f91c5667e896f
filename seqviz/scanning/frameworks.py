"""What torch and the trainers can tell a scan."""

import os
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from seqviz.core.model.config import known_fields


def process_rank() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if (distributed := _process_group()) is not None:
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() and int(rank) < int(size) else (0, 1)


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def on_any_rank(flag: bool, device: Any) -> bool:
    """Every rank must ask at the same step."""
    if (distributed := _process_group()) is None:
        return flag
    import torch

    flags = torch.tensor(int(flag), device=device)
    distributed.all_reduce(flags)
    return bool(flags)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and process_rank()[1] > 1


def from_all_ranks(value: Any) -> list[Any]:
    """For a command under `torchrun`, which has no process group yet. It waits for the slowest rank."""
    from torch import distributed

    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        values = [None] * distributed.get_world_size()
        distributed.all_gather_object(values, value)
        return values
    finally:
        distributed.destroy_process_group()


def is_trainer(thing: Any) -> bool:
    return hasattr(thing, "get_train_dataloader") and hasattr(thing, "args")


def unwrapped(model: Any) -> Any:
    """Without DistributedDataParallel, whose forward pass waits for the other ranks."""
    return model.module if type(model).__name__ in ("DistributedDataParallel", "DataParallel") else model


def trainer_facts(trainer: Any) -> dict[str, Any]:
    """Beside those of its model."""
    from_trl = any(each.__module__.startswith("trl.") for each in type(trainer).__mro__)
    model_config = {
        name: getattr(trainer.args, name, None) or None for name in ("assistant_only_loss", "num_generations")
    }
    # The collator pads with the tokenizer's id, whatever the model's config says.
    model_config["pad_token_id"] = getattr(trainer_tokenizer(trainer), "pad_token_id", None)
    # TRL's trainers pass this to the model, and checkpointing forces it.
    return fields_with_values(
        model_config | {"use_cache": False if from_trl or trainer.args.gradient_checkpointing else None}
    )


def trainer_tokenizer(trainer: Any) -> Any:
    processor = getattr(trainer, "processing_class", None)
    tokenizer = getattr(processor, "tokenizer", processor)
    return tokenizer if hasattr(tokenizer, "backend_tokenizer") else None


def fields_with_values(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the nulls, which would hide what a batch says of itself."""
    return {name: value for name, value in known_fields(model_config).items() if value is not None}
