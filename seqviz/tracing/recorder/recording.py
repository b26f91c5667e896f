"""`seqviz.record`."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import FrameType, TracebackType
from typing import Any

import torch
from torch import nn

from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.series import BatchSeries
from seqviz.core.errors import SeqvizError
from seqviz.core.model.from_module import model_config_of
from seqviz.formats.opening import ContextArgument, make_context, read_context
from seqviz.tracing.recorder.batch import batch_of
from seqviz.tracing.recorder.recorder import Recorder
from seqviz.tracing.recorder.scenes import Scene
from seqviz.tracing.recorder.sources import Made
from seqviz.tracing.recorder.texts import RecordedModel
from seqviz.tracing.watcher import COMPILED, MODULE_CALL, Watcher, arguments_of, is_compiled


def record(model: nn.Module, context: ContextArgument = None, *, tokenizer: Any = None) -> "Recording":
    """Record what a model's attention does while your own code runs it.

    It only watches: outputs and gradients are bit-identical, and the model is never called, hooked or changed.

    Args:
        model: Any `nn.Module`. For a diffusers pipeline, give its `transformer`.
        context: Overrides of the model's config, as for `check`.
        tokenizer: Supplies the words of the token ids.

    Returns:
        A context manager. After its block, `pack`, `check`, `save`, `show` and the figures take it.

    Raises:
        SeqvizError: If this is no module, or is compiled. Entering the block raises if a profiler is running.

    Example:
        >>> import seqviz, torch
        >>> decoder = torch.nn.TransformerDecoderLayer(8, 2, batch_first=True)
        >>> with seqviz.record(decoder) as recording:
        ...     output = decoder(torch.randn(1, 3, 8), torch.randn(1, 5, 8))
        >>> seqviz.pack(recording)
        <Batch 'TransformerDecoderLayer': 8 tokens in 1 sample>
    """
    if not isinstance(model, nn.Module):
        parts = [name for name, part in getattr(model, "components", {}).items() if isinstance(part, nn.Module)]
        remedy = f"Give one of its modules: {', '.join(parts)}." if parts else "Give an nn.Module."
        raise SeqvizError(f"A {type(model).__name__} cannot be recorded. {remedy}")
    if is_compiled(model):
        raise SeqvizError(f"{type(model).__name__} cannot be recorded: {COMPILED} Record it before you compile it.")
    return Recording(model, read_context(context), make_context(tokenizer=tokenizer))


class Recording(BatchSeries):
    """What `seqviz.record` saw.

    Args:
        model: The model to watch. Call `seqviz.record` in place of this class.
        overrides: Of the model's config.
        context: Holds the tokenizer.
        runs_eagerly: Whether `torch.compile` has been turned off, so that compiled code can be looked into.

    Attributes:
        passes: A `Batch` for each pass that differs from all before it. The passes of one generation are one batch.
        steps: For each pass that ran, in order, its index in `passes`. Ten like denoising steps give ten zeros.

    Example:
        >>> import seqviz, torch
        >>> layer = torch.nn.TransformerEncoderLayer(8, 2, batch_first=True)
        >>> with seqviz.record(layer) as recording:
        ...     outputs = [layer(torch.randn(1, length, 8)) for length in (4, 4, 6)]
        >>> recording.steps, recording.passes[1].mask().count()
        ([0, 0, 1], 36)
    """

    def __init__(
        self, model: nn.Module, overrides: Mapping[str, Any], context: PackContext, runs_eagerly: bool = False
    ) -> None:
        self._runs_eagerly = runs_eagerly
        # Layers are named after the model itself, and not after its wrapper.
        is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel)
        self._model: nn.Module | None = model.module if is_wrapped else model  # type: ignore[assignment]
        self._described = RecordedModel(
            type(getattr(self._model, "_orig_mod", self._model)).__name__, {}, overrides, context
        )
        self._watcher: _EveryPass | None = None
        self._recorder: Recorder | None = None
        self._problem = "its `with` block has not ended. Use the recording after the block."

    def __enter__(self) -> "Recording":
        if self._model is None or self._watcher is not None:
            raise SeqvizError("A recording has one `with` block. Call seqviz.record again for another.")
        watcher = _EveryPass(self._model, self._runs_eagerly)
        self._described = replace(self._described, model_config=model_config_of(self._model))
        try:
            watcher.start()
        except SeqvizError as error:
            raise SeqvizError(
                f"{self._described.name} cannot be recorded: {error} Stop it, or any other recording."
            ) from None
        self._watcher = watcher
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        watcher = self._watcher
        assert watcher is not None
        watcher.finish()
        self._recorder, self._problem = watcher.recorder, watcher.problem or watcher.recorder.problem
        self._model = self._watcher = None

    def __repr__(self) -> str:
        if self._problem or not self._scenes:
            return f"<Recording of {self._described.name}: empty>"
        return f"<Recording of {self._described.name}: {len(self.steps):,} run, {len(set(self.steps)):,} distinct>"

    @property
    def _looked_up_inputs(self) -> list[str]:
        """The names of the inputs that the model looked up in an embedding table, as they are."""
        sources = self._recorder.sources.by_number.values() if self._recorder else ()
        return list({source.name: None for source in sources if source.made is Made.INPUT and source.ids is not None})

    @property
    def _scenes(self) -> list[Scene]:
        return self._recorder.scenes if self._recorder else []

    @property
    def steps(self) -> list[int]:
        if self._problem:
            raise SeqvizError(f"{self._described.name} was not recorded: {self._problem}")
        if not self._scenes:
            raise SeqvizError(
                f"No attention of {self._described.name} was recorded. Call the model inside the `with` block, in the "
                "same thread and outside `torch.compile`. A model without softmax attention, such as Mamba, "
                "needs `seqviz.trace` with token ids."
            )
        numbers: dict[Any, int] = {}
        return [numbers.setdefault(scene.signature(), len(numbers)) for scene in self._scenes]

    @cached_property
    def passes(self) -> list[Batch]:
        steps = self.steps
        assert self._recorder is not None
        count, batches = max(steps) + 1, []
        for number in range(count):
            batch = batch_of(self._scenes[steps.index(number)], self._recorder.sources, self._described)
            name = batch.name if count == 1 else f"{batch.name}, pass {number}"
            repeats = f" It ran {steps.count(number):,} times alike." if steps.count(number) > 1 else ""
            batches.append(replace(batch, name=name, description=batch.description + repeats))
        return batches


class _EveryPass(Watcher):
    """Records each outermost call of the model or of a part of it, as `generate` calls an encoder on its own."""

    def __init__(self, model: nn.Module, runs_eagerly: bool) -> None:
        super().__init__(model)
        self.recorder, self._runs_eagerly = Recorder(model), runs_eagerly

    def _starts_compiled_code(self, frame: FrameType) -> bool:
        return not self._runs_eagerly and super()._starts_compiled_code(frame)

    def start(self) -> None:
        super().start()
        # The recorder stays on between passes, where a cache may be reordered and embeddings joined.
        self._listen(self.recorder)

    def finish(self) -> None:
        if self._is_on and sys.getprofile() != self._on_event:
            self.problem = "a profiler or debugger replaced its profile function."
        self.stop()
        self.recorder.close()

    def _between_passes(self, frame: FrameType) -> None:
        code = frame.f_code
        if self._starts_compiled_code(frame):
            self._step_aside(frame)
        elif code is MODULE_CALL and not self._concerns_the_model(frame.f_locals["self"]):
            self._step_aside(frame)  # such as a pipeline's text encoder or VAE
        elif (
            code.co_name == "forward"
            and code.co_argcount
            and isinstance(module := frame.f_locals.get(code.co_varnames[0]), nn.Module)
            and module in self._names
        ):
            self._forward = frame
            with self.recorder.own_work():
                arguments = arguments_of(frame)
                del arguments[code.co_varnames[0]]  # the module itself
                self.recorder.begin_pass(self._names[module], module, _by_name(arguments))
            if self._may_take_a_fast_path(module):
                self._skip(frame, None)

    def _concerns_the_model(self, module: nn.Module) -> bool:
        return module in self._names or any(inner in self._names for inner in module.modules())

    def _on_return(self, frame: FrameType, result: Any) -> None:
        if frame is self._aside and frame is self._forward:
            super()._on_return(frame, result)  # once to step back in, and again below to end the pass
        super()._on_return(frame, result)

    def _end_pass(self, result: Any) -> None:
        with self.recorder.own_work():
            self.recorder.end_pass(has_returned=result is not None)

    def _may_take_a_fast_path(self, module: Any) -> bool:
        """torch takes it only where no gradient is needed."""
        if not super()._may_take_a_fast_path(module) or not torch.backends.mha.get_fastpath_enabled():
            return False
        return not (torch.is_grad_enabled() and all(parameter.requires_grad for parameter in module.parameters()))


def _by_name(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What is given in a plain dict, as in `model(batch)` or `**kwargs`, goes by its own keys."""
    named: dict[str, Any] = {}
    for name, value in arguments.items():
        is_batch = isinstance(value, Mapping) and not re.search("cache|past|outputs|mask", name)
        named |= _by_name({str(key): item for key, item in value.items()}) if is_batch else {name: value}
    return named
