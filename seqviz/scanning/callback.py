"""A callback for the trainers of transformers and TRL. No other part of a scan needs transformers."""

import inspect
import logging
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from seqviz.errors import SeqvizError
from seqviz.inputs.opening import Given, PathLike, read_context
from seqviz.scanning import frameworks
from seqviz.scanning.run import Run
from seqviz.scanning.scanner import problem_of, setup_of
from seqviz.scanning.verdict import headline
from seqviz.scanning.watching import EVERY, Watcher, interval

try:
    from transformers import TrainerCallback
except ImportError:
    raise SeqvizError("The callback needs transformers. Install it, or wrap the loop with `seqviz.watch`.") from None

# Under transformers' logger, so that it follows the trainer's handlers and `log_level`.
_LOGGER = logging.getLogger("transformers.seqviz")


class ScanCallback(TrainerCallback):
    """Checks the batches of every `every`th step, and traces the model on the first.

    Each rule warns once, and the figures join the trainer's logs as `seqviz/…`. With `stop_on_error`, training ends
    after the step that had one. The result is `run`, and is saved to `output`: by default, `seqviz` in the trainer's
    `output_dir`. `context` and `tokenizer` win over the model's config and the trainer's tokenizer.
    """

    def __init__(
        self,
        context: Given = None,
        *,
        tokenizer: Any = None,
        every: int = EVERY,
        stop_on_error: bool = False,
        trace: bool = True,
        output: PathLike | None = None,
    ) -> None:
        self.context, self.tokenizer, self.every = read_context(context), tokenizer, interval(every)
        self.stop_on_error, self.trace, self.output = stop_on_error, trace, output
        self._watcher: Watcher | None = None
        self._undo: list[Callable[[], object]] = []
        self._step: int | None = None  # while one that is due is under way
        self._first_step, self._micro_batch, self._faulty = 0, 0, False

    @property
    def run(self) -> Run | None:
        return self._watcher.run if self._watcher else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._detach()
        self._watcher, self._faulty, self._first_step = None, False, state.global_step
        try:
            self._attach(_calling_trainer(), args)
        except Exception as error:  # the run matters more than its watcher
            _LOGGER.warning("seqviz: no batch will be checked, and training goes on. %s", problem_of(error))

    def _attach(self, trainer: Any, args: Any) -> None:
        """A callback is shown neither the batches nor the logs before they are sent, so two methods are wrapped."""
        tokenizer = frameworks.trainer_tokenizer(trainer) if self.tokenizer is None else self.tokenizer
        setup = setup_of(self.context, tokenizer, trainer.model, frameworks.trainer_facts(trainer))
        output = Path(args.output_dir) / "seqviz" if self.output is None else self.output
        name, model = args.run_name or Path(args.output_dir).name, trainer.model if self.trace else None
        self._watcher = watcher = Watcher(name, setup, model, self.every, output, _LOGGER)
        watcher.first_step = self._first_step

        def before_loss(model: Any, inputs: Any, *_: Any, **__: Any) -> None:
            if self._step is not None:
                name = f"micro-batch {self._micro_batch}" * (args.gradient_accumulation_steps > 1)
                self._faulty |= watcher.check(inputs, self._step, name) is not None
                self._micro_batch += 1

        def before_log(logs: dict[str, float], *_: Any, **__: Any) -> None:
            if "loss" in logs or "train_loss" in logs:
                logs.update(watcher.metrics())

        self._wrap(trainer, "compute_loss", before_loss, watcher)
        self._wrap(trainer, "log", before_log, watcher)

    def _wrap(self, trainer: Any, name: str, before: Callable[..., None], watcher: Watcher) -> None:
        method, is_own = getattr(trainer, name), name in vars(trainer)

        @wraps(method)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            with watcher.guarded():
                before(*arguments, **keywords)
            return method(*arguments, **keywords)

        setattr(trainer, name, wrapped)
        self._undo.append(lambda: setattr(trainer, name, method) if is_own else vars(trainer).pop(name, None))

    def _detach(self) -> None:
        while self._undo:
            self._undo.pop()()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step, self._micro_batch = state.global_step if self._is_due(state.global_step) else None, 0

    def _is_due(self, step: int) -> bool:
        return (step - self._first_step) % self.every == 0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        if self._watcher and not self._micro_batch:
            self._watcher.warn("unseen", "this trainer never calls `compute_loss`, so no batch is checked.")
        # A rank that stopped alone would leave the others waiting for it.
        if self.stop_on_error and frameworks.on_any_rank(self._faulty, args.device):
            control.should_training_stop = True
            if self._watcher:
                self._watcher.scanner.tally.notes.add(f"Training was stopped at step {step:,}, on an error.")
                self._watcher.warn("stop", f"training stops at step {step:,}, on an error.")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._detach()
        if watcher := self._watcher:
            with watcher.guarded():
                watcher.finish(complete=bool(watcher.scanner.tally.series.ranks))
                if watcher.run.rank is None:
                    _LOGGER.warning("seqviz: %s. The run is in %s.", headline(watcher.run.to_dict()), watcher.output)


def _calling_trainer() -> Any:
    """transformers hands a callback the model and the dataloader, but not the trainer."""
    frame = inspect.currentframe()
    while frame and not frameworks.is_trainer(frame.f_locals.get("self")):
        frame = frame.f_back
    if frame is None:
        raise SeqvizError("This callback was not called by a Trainer. Wrap the loop with `seqviz.watch`.")
    return frame.f_locals["self"]
