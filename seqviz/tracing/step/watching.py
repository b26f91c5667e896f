"""Measuring the loss of a step that the user's loop makes anyway. Nothing here calls the model or waits for a rank."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch._dynamo.eval_frame import OptimizedModule

from seqviz.core.batch import Batch, PackContext
from seqviz.formats.opening import as_batch
from seqviz.tracing.loss.ledger import Ledger, LossSettings, enter_call
from seqviz.tracing.loss.normalisation import Normalisation, SampleWeights, normalisation_of
from seqviz.tracing.loss.ranks import of_all_ranks, rank_and_world_size
from seqviz.tracing.step.calls import CallWatcher
from seqviz.tracing.step.placing import Placer
from seqviz.tracing.step.running import copied


def is_compiled(model: nn.Module) -> bool:
    """A hook would change the compiled code, and with it the bits that the step computes."""
    return any(isinstance(module, OptimizedModule) or module._compiled_call_impl for module in model.modules())


class WatchedStep:
    """For each micro-batch, call `begin`, let the loop make its forward and backward pass, and call `end`.

    Args:
        model: The live model, without a DistributedDataParallel wrapper.
        settings: What is known of the loss.
        is_whole: Whether all micro-batches of the step will be seen, so that the ranks' weights can be compared.
    """

    def __init__(self, model: nn.Module, settings: LossSettings, is_whole: bool) -> None:
        self._watcher = CallWatcher(model)
        self._settings, self._is_whole = settings, is_whole
        self._ledger: Ledger | None = None
        self._samples: list[SampleWeights] = []
        self._count = 0
        self._is_explained = True

    def begin(self, given: Any, context: Mapping[str, Any], packing: PackContext) -> Batch:
        """Open a copy of the micro-batch, which the loop may change, and wait for the model's calls on it."""
        given = copied(given)
        batch = as_batch(given, context, packing)
        self._ledger = Ledger(batch, given if isinstance(given, Mapping) else {}, self._settings)
        self._watcher.start()
        return batch

    def end(self, batch: Batch, is_last: bool) -> Batch:
        """Give the micro-batch its `MeasuredLoss`. The last one also gets the normalisation of the whole step."""
        self._watcher.stop()
        ledger, self._ledger, placer = self._ledger, None, Placer()
        if ledger is None:
            return batch
        for call in self._watcher.take_calls():
            enter_call(call, placer.place(call, [(0, ledger.batch)]), self._watcher.head, {0: ledger})
        self._samples += ledger.samples(rank_and_world_size()[0], self._count)
        self._count += 1
        self._is_explained &= ledger.is_explained
        if not self._is_whole and not ledger.has_gradient:
            return batch  # the loop may evaluate, or make its backward pass after a later batch
        return ledger.applied_to(batch, self._normalisation() if is_last else None)

    def _normalisation(self) -> Normalisation:
        all_samples = of_all_ranks(self._samples) if self._is_whole else None
        if all_samples is None:
            # Another rank judges the whole step, but this one's micro-batches may show a fault by themselves.
            local = normalisation_of(self._samples, is_whole_step=False)
            return local if local.fault or not self._is_whole else Normalisation("")
        has_all_ranks = len({sample.rank for sample in all_samples}) == rank_and_world_size()[1]
        return normalisation_of(all_samples, is_whole_step=self._is_explained and has_all_ranks)
