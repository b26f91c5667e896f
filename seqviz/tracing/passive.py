"""The record of a forward pass that somebody else makes, and what can be concluded from it alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from seqviz.core.batch import Batch
from seqviz.core.batch.leaks import OBSERVER_CAVEAT
from seqviz.core.layout.naming import pluralize
from seqviz.tracing import origins, verdict
from seqviz.tracing.documents import Documents
from seqviz.tracing.layers import batch_layers, measured_layers
from seqviz.tracing.positions import with_positions
from seqviz.tracing.recording import WATCHED, Recording
from seqviz.tracing.rows import tensors_in
from seqviz.tracing.steps import ForwardStep
from seqviz.tracing.subject import ModelUnderTest
from seqviz.tracing.watcher import unnoticed

OUTSIDE_ATTENTION = OBSERVER_CAVEAT[0]
_A_TRACE = "`seqviz.trace` before training"


class PassiveRecording(Recording):
    """A recording that changes no result, touches no autograd graph, and keeps its own failures to itself.

    `subject.inputs` are the tensors that the model's `forward` was really given.
    """

    def __init__(self, subject: ModelUnderTest) -> None:
        super().__init__(subject, "masks")
        self.has_gradients = torch.is_grad_enabled()
        self.problem = ""  # why the record cannot be trusted
        self.is_over = False
        self._hidden_steps: list[ForwardStep] = []  # those that ran code which could not be looked into
        self._has_hidden_code = False  # in a step or not
        self._token_blocks: list[ForwardStep] = []  # the blocks that were given the main sequence
        model: Any = subject.model
        is_encoder_decoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        self._encoder = model.get_encoder() if is_encoder_decoder and hasattr(model, "get_encoder") else None
        for key, tensor in subject.inputs.items():
            origin = origins.INPUT
            if key.startswith("decoder_"):
                origin |= origins.DECODER
            elif key in subject.token_keys:
                origin |= origins.TOKENS
            elif key == "position_ids":
                origin |= origins.POSITIONS
            self.origins.add(tensor, origin)

    @property
    def is_busy(self) -> bool:
        return self._busy

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self._busy and not self.is_over:
            name = getattr(func, "__name__", "")
            with self.own_work():
                if name not in WATCHED or self._are_local((args, kwargs)):
                    self._note_call(func, name, args, kwargs, result)
        return result

    @contextmanager
    def own_work(self) -> Iterator[None]:
        """Every method below is called inside this. After a failure, the rest of the pass goes unrecorded."""
        try:
            with self._unwatched(), unnoticed():
                yield
        except Exception as error:  # the training step matters more than its observer
            self._fail(f"the observer failed ({type(error).__name__}: {error}).")

    def _fail(self, problem: str) -> None:
        self.problem, self.is_over = self.problem or problem, True

    def _are_local(self, values: Any) -> bool:
        """Reading a DTensor may start a collective operation, which the other ranks would never join."""
        if any(hasattr(tensor, "device_mesh") for tensor in tensors_in(values)):
            self._fail("its activations are split over ranks, as under tensor or context parallelism.")
        return not self.is_over

    def enter_module(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._are_local((args, kwargs)):
            return
        self._stack.append((name, module))
        self.positions.handed(name, module, args, kwargs)
        if self._step is None and module in self._step_modules:
            self._step = ForwardStep(name, module, self._step_modules[module])
            self.steps.append(self._step)
            if self._step.is_block and any(True for _ in module.children()) and self._hidden((args, kwargs), module):
                self._token_blocks.append(self._step)

    def leave_module(self, output: Any) -> None:
        if self.is_over:
            return
        _, module = self._stack.pop()
        if self._step is not None and self._step.module is module:
            self._step = None
            if hidden := self._hidden(output, module):
                self.reads_given_positions |= bool(self.origins[hidden[0]] & origins.POSITIONS)
        if module is self._encoder:
            # As in a trace, the decoder is left out: it runs on another sequence.
            self.left_out["decoder"] = []
            self.is_over = True

    def enter_unseen_call(self, kernel: tuple[str, dict[str, Any]] | None) -> None:
        """`kernel` is the kind and the arguments of an attention kernel, or None for compiled or fused code."""
        if not self._are_local(kernel):
            return
        if kernel is not None:
            self._enter_kernel(*kernel)
            return
        self._has_hidden_code = True
        if self._step is not None:
            self._hidden_steps.append(self._step)

    def leave_unseen_call(self, result: Any) -> None:
        if self._in_kernel is not None:
            self._leave_kernel(result)

    def note_fused(self, package: str) -> None:
        if not self.is_over:
            self._fused(package)

    def end(self) -> None:
        """Let go of the pass's tensors, so that the backward pass has the memory that it would have had."""
        self.is_over = True
        self.subject = replace(self.subject, inputs={})
        self.positions.stop_watching()
        self._kernels = type(self._kernels)(self.rows)
        for step in self.steps:
            may_hide_attention = step in self._hidden_steps and step in self._token_blocks and not step.attention
            step.unread |= bool(step.pieces) or may_hide_attention

    def applied_to(self, batch: Batch) -> Batch:
        """The batch with the recorded masks and positions, the leaks that they show, and what they cannot settle."""
        documents = Documents.of(batch)
        measured = measured_layers(self.steps, None, documents, leaks=False)
        layers = batch_layers(measured, batch.layout, batch.model_config.layer_types, "error")
        leaks = verdict.layer_leaks(measured, layers, batch, documents)
        gaps = [*verdict.left_out(self, measured), *self._unsettled()]
        kernels = " and ".join(self.kernel_names) or "no attention kernel"
        observed = replace(
            batch,
            layers=layers,
            findings=(*(finding for finding in batch.findings if finding.rule != verdict.LEAK), *leaks),
            not_observed=(*batch.not_observed, *gaps),
            description=f"It called {kernels}.",
        )
        if measured:
            observed = replace(observed, source_model_config={**batch.source_model_config, "num_layers": len(layers)})
        if self.positions.used is not None:
            layout = with_positions(batch.layout, self.positions.used, batch.position_basis != "assumed")
            observed = replace(observed, layout=layout, position_basis="measured")
        return observed

    def _unsettled(self) -> Iterator[tuple[str, str]]:
        """Only gradients show what a state or a convolution carries, so no rule may pass on a layer that has one."""
        yield OBSERVER_CAVEAT
        doubtful = [step.name for step in self.steps if self._may_mix_tokens_unseen(step)]
        if self._has_hidden_code:
            doubtful += self._layers_never_entered()
        if doubtful:
            reason = f"{pluralize(len(doubtful), 'layer')}, such as `{doubtful[0]}`, may mix tokens by other means"
        elif not any(step.attention for step in self.steps):
            reason = "no attention mask was seen"
        else:
            return
        for rule in (verdict.LEAK, verdict.FUTURE):
            yield rule, f"{_A_TRACE}: {reason}"

    def _may_mix_tokens_unseen(self, step: ForwardStep) -> bool:
        if step.unread or step.scanned or step.convolved or step.fused:
            return True
        return step in self._token_blocks and not step.attention

    def _layers_never_entered(self) -> list[str]:
        """The names of those that are like the observed layers. A compiled function may have called them."""
        entered = {step.module for step in self.steps}
        classes = {type(step.module) for step in self.steps if step.attention and step.is_block}
        return [
            name
            for name, module in self.subject.model.named_modules()
            if module in self._step_modules and type(module) in classes and module not in entered
        ]
