"""What torch and the trainers can tell a scan."""

import os
import sys
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from seqviz.core.model.config import known_fields
from seqviz.formats.dumps.frameworks import detected_in


def process_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, from the process group or else the launcher's variables."""
    distributed = _process_group()
    if distributed is not None:
        return distributed.get_rank(), distributed.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
        return int(rank), int(size)
    return 0, 1


def _process_group() -> Any:
    """The module `torch.distributed` if a process group is running, else None. This never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def on_any_rank(flag: bool, device: Any) -> bool:
    """Whether `flag` is true on any rank. This is a collective, so every rank must call it at the same step."""
    if (distributed := _process_group()) is None:
        return flag
    import torch

    flags = torch.tensor(int(flag), device=device)
    distributed.all_reduce(flags)
    return bool(flags)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and process_rank()[1] > 1


def from_all_ranks(value: Any) -> list[Any]:
    """Gather one value from each rank of a command under `torchrun`, which has no process group yet."""
    from torch import distributed

    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        values = [None] * distributed.get_world_size()
        distributed.all_gather_object(values, value)
        return values
    finally:
        distributed.destroy_process_group()


def unwrapped(model: Any) -> Any:
    """The model inside a DistributedDataParallel or DataParallel wrapper, or the model itself."""
    return model.module if type(model).__name__ in ("DistributedDataParallel", "DataParallel") else model


def trainer_config_fields(trainer: Any) -> dict[str, Any]:
    """The fields of the model config that a trainer's own settings decide."""
    fields = {name: getattr(trainer.args, name, None) or None for name in ("assistant_only_loss", "num_generations")}
    # GRPO and RLOO shuffle their rollouts before they cut them into micro-batches.
    fields["rollouts_shuffled"] = generates(trainer) or None
    # The collator pads with the tokenizer's id, whatever the model's config says.
    fields["pad_token_id"] = getattr(trainer_tokenizer(trainer), "pad_token_id", None)
    if trainer.args.gradient_checkpointing:
        fields["use_cache"] = False
    return fields_with_values(fields) | detected_in([trainer], "trainer")


def loader_config_fields(loader: Any) -> dict[str, Any]:
    """The fields of the model config that say which framework a dataloader or a dataset belongs to, if that shows."""
    collator = getattr(loader, "collate_fn", None)
    collator = collator.func if isinstance(collator, partial) else collator
    return dict(detected_in([loader, collator, getattr(loader, "dataset", None)], "loader"))


def ranks_per_model(trainer: Any) -> int:
    """How many ranks share one copy of the model, and so must get the same batches, as in tensor parallelism."""
    parallelism = getattr(getattr(trainer, "accelerator", None), "parallelism_config", None)
    sizes = getattr(parallelism, "non_data_parallel_size", None), getattr(trainer.model, "tp_size", None)
    return max([1, *(size for size in sizes if isinstance(size, int))])


def generates(trainer: Any) -> bool:
    """Whether its dataloader gives prompts, from which the trainer makes its batches, as GRPO and RLOO do."""
    return hasattr(trainer, "_buffered_inputs")


def trainer_tokenizer(trainer: Any) -> Any:
    """A trainer's fast tokenizer, which may be inside its processor. None if it has none."""
    processor = getattr(trainer, "processing_class", None)
    tokenizer = getattr(processor, "tokenizer", processor)
    return tokenizer if hasattr(tokenizer, "backend_tokenizer") else None


def fields_with_values(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """The known fields that are not null. A null would hide what a batch says of itself."""
    return {name: value for name, value in known_fields(model_config).items() if value is not None}
