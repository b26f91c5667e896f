"""A callback for the trainers of transformers and TRL. No other part of a scan needs transformers."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any

from seqviz.checks.settings import Ignore, Rules, Severities, rule_settings
from seqviz.core.errors import SeqvizError
from seqviz.formats.opening import ContextArgument, PathLike, read_context
from seqviz.scanning import frameworks
from seqviz.scanning.run import Run, start_run
from seqviz.scanning.scanner import problem_of, setup_of
from seqviz.scanning.sources import size_of
from seqviz.scanning.storage import is_run_folder
from seqviz.scanning.tally import Place
from seqviz.scanning.verdict import headline
from seqviz.scanning.watching import EVERY, Watcher, interval
from seqviz.tracing.step.entry import is_trainer

try:
    from transformers import TrainerCallback
except ImportError:
    raise SeqvizError("The callback needs transformers. Install it, or wrap the loop with `seqviz.watch`.") from None

# Under transformers' logger, so that it follows the trainer's handlers and `log_level`.
_LOGGER = logging.getLogger("transformers.seqviz")


# `Trainer.push_to_hub` uploads all of `output_dir` but checkpoints and names that start with an underscore.
FOLDER = "_seqviz"


class ScanCallback(TrainerCallback):
    """Checks the batches of every step, and measures the masks, the positions and the loss of the first.

    It never calls the model, so training gives the same weights with it as without. Each rule warns once, and the
    figures join the trainer's logs as `seqviz/…`. The result so far is `run`.

    Args:
        context: Overrides of the model's config, as a dict or a file.
        tokenizer: Used in place of the trainer's.
        every: Only the micro-batches of each nth optimizer step are checked. By default, all are.
        stop_on_error: End training after the step that had an error.
        trace: Whether to watch the first step's passes. Without that, masks are assumed and the loss is not measured.
        output: The folder that the result is saved to. It holds training data. The default is `_seqviz` in the
            trainer's `output_dir`, which `push_to_hub` leaves out.
        ignore: Rules whose findings do not count, as for `check`.
        severities: Another severity for some rules, as for `check`.
        rules: Your own rules, as for `check`.

    Raises:
        SeqvizError: The context or `every` is not valid. During training it never raises.

    Example:
        >>> import seqviz
        >>> callback = seqviz.ScanCallback(every=5)  # then: Trainer(..., callbacks=[callback])
        >>> callback.run is None  # until training begins
        True
    """

    def __init__(
        self,
        context: ContextArgument = None,
        *,
        tokenizer: Any = None,
        every: int = EVERY,
        stop_on_error: bool = False,
        trace: bool = True,
        output: PathLike | None = None,
        ignore: Ignore = (),
        severities: Severities = None,
        rules: Rules = (),
    ) -> None:
        self.settings = rule_settings(ignore, severities, rules)
        self.context, self.tokenizer, self.every = read_context(context), tokenizer, interval(every)
        self.stop_on_error, self.trace, self.output = stop_on_error, trace, output
        self._watcher: Watcher | None = None
        self._undo: list[Callable[[], object]] = []
        self._step: int | None = None  # while one that is due is under way
        self._first_step, self._micro_batch, self._faulty = 0, 0, False

    @property
    def run(self) -> Run | None:
        return self._watcher.run if self._watcher else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._detach()
        self._faulty, self._first_step, self._step = False, state.global_step, None
        output_dir = Path(args.output_dir)
        output = output_dir / FOLDER if self.output is None else Path(self.output)
        training = os.path.realpath(output_dir)
        run = start_run(args.run_name or output_dir.name, training=training, first_step=state.global_step)
        try:
            trainer = _calling_trainer()
            tokenizer = frameworks.trainer_tokenizer(trainer) if self.tokenizer is None else self.tokenizer
            defaults = frameworks.trainer_config_fields(trainer)
            setup = setup_of(self.context, tokenizer, trainer.model, defaults, self.settings)
            run.tally.samples.ranks_per_model = frameworks.ranks_per_model(trainer)
            if batches := size_of(objects.get("train_dataloader")):
                run.tally.samples.steps_per_epoch = batches // args.gradient_accumulation_steps
            self._watcher = Watcher(run, setup, trainer.model if self.trace else None, self.every, output, _LOGGER)
            self._attach(trainer, args, self._watcher)
        except Exception as error:  # the run matters more than its watcher
            # The job is saved all the same. Otherwise an earlier job in the folder would seem to answer for it.
            self._watcher = Watcher(run, setup_of(None, None), None, 1, output, _LOGGER)
            self._watcher.skip(f"No batch is checked, and training goes on. {problem_of(error)}")
        self._watcher.begin()
        with self._watcher.reporting():
            _warn_of_uploads(self._watcher, output_dir, output)

    def _attach(self, trainer: Any, args: Any, watcher: Watcher) -> None:
        """A callback is shown neither the batches nor the logs before they are sent, so some methods are wrapped."""
        from seqviz.tracing.step.trainer import with_dropped_keys

        training_step, compute_loss, log = trainer.training_step, trainer.compute_loss, trainer.log
        loaded: Any = None  # the micro-batch as the dataloader gave it

        @wraps(training_step)
        def watched_training_step(*arguments: Any, **keywords: Any) -> Any:
            nonlocal loaded
            if self._step is None:
                return training_step(*arguments, **keywords)
            if self._step == self._first_step and not self._micro_batch:
                with watcher.reporting():
                    _measure_loss(trainer, watcher)
            inputs = arguments[1] if len(arguments) > 1 else keywords.get("inputs")
            loaded = dict(inputs) if isinstance(inputs, Mapping) else None
            try:
                return training_step(*arguments, **keywords)
            finally:
                loaded = None
                self._faulty |= watcher.after_step(ends_step=trainer.accelerator.sync_gradients) is not None

        @wraps(compute_loss)
        def checked_compute_loss(*arguments: Any, **keywords: Any) -> Any:
            if self._step is not None:
                # One training step may compute several losses.
                self._faulty |= watcher.after_step(ends_step=False) is not None
                name = f"micro-batch {self._micro_batch}" if args.gradient_accumulation_steps > 1 else ""
                self._micro_batch += 1
                inputs = arguments[1] if len(arguments) > 1 else keywords.get("inputs")
                place = Place(self._step, watcher.rank, name)
                self._faulty |= watcher.before_step(with_dropped_keys(inputs, loaded), place) is not None
            return compute_loss(*arguments, **keywords)

        @wraps(log)
        def log_with_figures(logs: dict[str, float], *arguments: Any, **keywords: Any) -> Any:
            with watcher.reporting():
                if "loss" in logs or "train_loss" in logs:
                    logs.update(watcher.metrics())
            return log(logs, *arguments, **keywords)

        self._replace(trainer, "training_step", watched_training_step)
        self._replace(trainer, "compute_loss", checked_compute_loss)
        self._replace(trainer, "log", log_with_figures)

    def _replace(self, trainer: Any, name: str, replacement: Callable[..., Any]) -> None:
        if name in vars(trainer):
            self._undo.append(partial(setattr, trainer, name, getattr(trainer, name)))
        else:
            self._undo.append(partial(vars(trainer).pop, name, None))
        setattr(trainer, name, replacement)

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
        if self._watcher and self._undo and not self._micro_batch:
            self._watcher.skip("This trainer never calls `compute_loss`, so no batch is checked.")
        # A rank that stopped alone would leave the others waiting for it.
        if self.stop_on_error and frameworks.on_any_rank(self._faulty, args.device):
            control.should_training_stop = True
            if self._watcher:
                self._watcher.scanner.tally.notes.add(f"Training was stopped at step {step:,}, on an error.")
                self._watcher.warn("stop", f"training stops at step {step:,}, on an error.")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A job that is resumed from this checkpoint leaves no gap after this one, even if this one crashes."""
        if self._watcher:
            self._watcher.run.reach(state.global_step)
            self._watcher.save()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._detach()
        if watcher := self._watcher:
            watcher.finish()
            if watcher.run.rank is None:
                with watcher.reporting():
                    _LOGGER.warning("seqviz: %s. The run is in %s.", headline(watcher.run.to_dict()), watcher.output)


def _measure_loss(trainer: Any, watcher: Watcher) -> None:
    from seqviz.tracing.step.trainer import loss_settings_of

    # The gradients of the ranks are averaged, and those of float16 are scaled up until the optimizer steps.
    scaler = trainer.accelerator.scaler
    gradient_scale = frameworks.process_rank()[1] * (scaler.get_scale() if scaler else 1.0)
    # Ranks that share one copy of the model have no weights of their own to compare.
    is_whole_step = frameworks.ranks_per_model(trainer) == 1
    watcher.measure_loss(loss_settings_of(trainer, gradient_scale), is_whole_step)


def _warn_of_uploads(watcher: Watcher, output_dir: Path, output: Path) -> None:
    """Of runs that `push_to_hub` would upload: one that the user put there, or one under the folder's former name."""
    former = output_dir / "seqviz"
    for folder in [output, former] if is_run_folder(former) else [output]:
        if not folder.resolve().is_relative_to(output_dir.resolve()):
            continue
        if not str(folder.resolve().relative_to(output_dir.resolve())).startswith("_"):
            remedy = f"Keep the run in {output_dir / FOLDER}, or outside {output_dir}."
            watcher.warn(f"upload {folder}", f"{folder} holds training data, and `push_to_hub` uploads it. {remedy}")


def _calling_trainer() -> Any:
    """transformers hands a callback the model and the dataloader, but not the trainer."""
    frame = inspect.currentframe()
    while frame and not is_trainer(frame.f_locals.get("self")):
        frame = frame.f_back
    if frame is None:
        raise SeqvizError("This callback was not called by a Trainer. Wrap the loop with `seqviz.watch`.")
    return frame.f_locals["self"]
