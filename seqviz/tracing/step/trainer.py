"""The step of a Trainer of transformers or TRL, run through its own `training_step`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.tracing.loss.ledger import LossSettings
from seqviz.tracing.step.running import Announce, Backward, TrainingStep, copied

_WATCH_INSTEAD = "Watch its first real step instead: `trainer.add_callback(seqviz.ScanCallback())`."


def loss_settings_of(trainer: Any, gradient_scale: float = 1.0) -> LossSettings:
    args = trainer.args
    # Other trainers have a temperature too, but only those that sample completions divide the policy's logits by it.
    temperature = getattr(args, "temperature", None) if hasattr(args, "num_generations") else None
    drops_tokens = (
        getattr(args, "top_entropy_quantile", 1.0) < 1
        or getattr(args, "off_policy_mask_threshold", None) is not None
        or getattr(args, "ld_alpha", None) == 0
    )
    return LossSettings(temperature or 1.0, gradient_scale, drops_tokens)


def with_dropped_keys(prepared: Any, loaded: Any) -> Any:
    """The batch that `compute_loss` got, with any keys that the trainer has taken out since the dataloader made it."""
    if not isinstance(prepared, Mapping):
        return prepared
    if isinstance(loaded, Mapping):
        before, after = loaded.get("input_ids"), prepared.get("input_ids")
        if isinstance(before, Tensor) and isinstance(after, Tensor) and before.shape == after.shape:
            return {**loaded, **prepared}
    return dict(prepared)


class TrainerStep(TrainingStep):
    """It runs as a single process, even under `torchrun`, so that no rank waits for another."""

    announces = True

    def __init__(self, trainer: Any, batches: Sequence[Any]) -> None:
        if getattr(trainer.args, "use_vllm", False):
            raise SeqvizError(f"This trainer generates with vLLM, whose state cannot be put back. {_WATCH_INSTEAD}")
        super().__init__(trainer.model, batches)
        self.trainer = trainer
        # Without a scale, a gradient would underflow in float16.
        self.settings = loss_settings_of(trainer, 1024.0 if trainer.accelerator.mixed_precision == "fp16" else 1.0)

    def state(self) -> Any:
        """Everything but the datasets, which the step does not read and which may be too large to save."""
        return [value for name, value in vars(self.trainer).items() if not name.endswith("_dataset")]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        with patch.dict(vars(self.trainer)), super().isolated(), ExitStack() as stack:
            self._prepare(stack)
            yield

    def _prepare(self, stack: ExitStack) -> None:
        """Do to the model what `train()` does before the first step. The isolation undoes it."""
        from accelerate.state import AcceleratorState, PartialState
        from accelerate.utils import DistributedType, convert_outputs_to_fp32

        trainer, args = self.trainer, self.trainer.args
        model: Any = self.model
        alone = {"distributed_type": DistributedType.NO, "num_processes": 1, "process_index": 0}
        for state in (PartialState, AcceleratorState):
            stack.enter_context(patch.dict(state._shared_state, alone))
        # TRL sends its timings to the loggers from inside the step.
        stack.enter_context(patch.object(args, "report_to", []))

        model.train()
        # Checkpointing would double the cost of every backward pass. Its one effect on masks is to turn the cache off.
        checkpoints = getattr(args, "activation_checkpointing", False) or args.gradient_checkpointing
        if checkpoints and hasattr(getattr(model, "config", None), "get_text_config"):
            model.config.get_text_config().use_cache = False
        if trainer.accelerator.native_amp and not hasattr(model, "_original_forward"):
            dtype = torch.float16 if trainer.accelerator.mixed_precision == "fp16" else torch.bfloat16
            model.forward = convert_outputs_to_fp32(torch.autocast(args.device.type, dtype)(model.forward))

    def run(self, batches: Sequence[Any], backward: Backward, announce: Announce) -> None:
        trainer, accelerator = self.trainer, self.trainer.accelerator
        compute_loss = trainer.compute_loss
        loaded: Any = None

        def announcing_compute_loss(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            def loss_of(other: dict[str, Any]) -> Any:
                return compute_loss(model, {key: other[key] for key in inputs if key in other}, *args, **kwargs)

            announce(with_dropped_keys(inputs, loaded), loss_of)
            return compute_loss(model, inputs, *args, **kwargs)

        def scaled_backward(loss: Tensor, **_: Any) -> None:
            backward(loss * self.settings.gradient_scale / accelerator.gradient_accumulation_steps)

        copies = iter([copied(batch) for batch in batches])
        micro_batches, num_items_in_batch = trainer.get_batch_samples(copies, len(batches), trainer.args.device)
        trainer.current_gradient_accumulation_steps = len(micro_batches)
        with (
            patch.object(trainer, "compute_loss", announcing_compute_loss),
            patch.object(accelerator, "backward", scaled_backward),
        ):
            for micro_batch in micro_batches:
                loaded = dict(micro_batch) if isinstance(micro_batch, Mapping) else micro_batch
                # In case a subclass's `training_step` never calls `compute_loss`.
                announce(loaded, None)
                trainer.training_step(trainer.model, micro_batch, num_items_in_batch)
