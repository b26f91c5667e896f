"""A batch with a model's own masks and positions, and the verdict of the tests from end to end."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from seqviz.core.batch import Batch, Layer
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.progress import Progress
from seqviz.tracing import verdict
from seqviz.tracing.dependence import between, by_gradients, by_swaps, narrowed, neighbours
from seqviz.tracing.documents import Documents
from seqviz.tracing.gradients import Gradients, NoGradientError, first_words
from seqviz.tracing.layers import Measured, batch_layers, measured_layers
from seqviz.tracing.positions import with_positions
from seqviz.tracing.recording import Purpose, Recording, recorded
from seqviz.tracing.subject import ModelUnderTest
from seqviz.tracing.swapping import Swaps


class ForwardError(SeqvizError):
    """The model's own forward pass failed."""

    def __init__(self, cause: str) -> None:
        remedy = "Give a batch that it takes, or call it your own way with `forward=lambda batch: ...`."
        super().__init__(f"The model's forward pass failed ({cause}). {remedy}")
        self.cause = cause


@dataclass(eq=False)
class _Meter:
    report: Progress
    expected: int  # passes
    done: int = 0
    doing: str = ""

    def start(self, doing: str) -> None:
        self.doing = doing
        self.report(min(self.done / self.expected, 0.99), doing)

    def advance(self) -> None:
        self.done += 1
        self.start(self.doing)


@dataclass(eq=False)
class _Result:
    measured: list[Measured]
    layers: tuple[Layer, ...]
    findings: list[Finding]
    leaks: bool
    not_observed: list[tuple[str, str]] = field(default_factory=list)


def measured_batch(subject: ModelUnderTest, batch: Batch, progress: Progress, are_samples_apart: bool = False) -> Batch:
    """Trace the model. If each sample is known to be the same alone, `are_samples_apart` spares three passes."""
    documents = Documents.of(batch)
    meter = _Meter(progress, len(between(documents)) + sum(1 for _ in documents.cuts(True)) + 4)
    meter.start("Recording the forward pass")
    recording, result, obstacle = _with_gradients(subject, batch, documents, meter)
    if recording is None:
        recording = _without_graph(subject)
    if result is None:
        result = _layers(recording, None, batch, documents, leaks=False)
    if obstacle or not are_samples_apart:
        swaps = Swaps(recording.subject, documents, batch.model_config)
        _compare_outputs(result, swaps, recording, batch, documents, obstacle, meter)
    if closed := subject.zero_weights.closed:
        needs = f"a trace after a training step: `{closed[0]}` is zero, so no path through it could be tested"
        result.not_observed += [(verdict.LEAK, needs), (verdict.FUTURE, needs)]
    used = recording.positions.used
    kernels = " and ".join(recording.kernel_names) or "no attention kernel"
    progress(1.0, "Done")
    return replace(
        batch,
        layout=batch.layout if used is None else with_positions(batch.layout, used, batch.position_basis != "assumed"),
        position_basis=batch.position_basis if used is None else "measured",
        layers=result.layers,
        source_model_config={**batch.source_model_config, "num_layers": len(result.layers)}
        if result.measured
        else batch.source_model_config,
        findings=(
            *(each for each in batch.findings if each.rule not in (verdict.LEAK, verdict.FUTURE)),
            *result.findings,
        ),
        not_observed=(*batch.not_observed, *result.not_observed, *verdict.left_out(recording, result.measured)),
        assumptions=tuple(_assumptions(subject, documents, result)),
        description=f"It called {kernels}.",
    )


def _assumptions(subject: ModelUnderTest, documents: Documents, result: _Result) -> Iterator[str]:
    """Say what the tests from end to end took for granted."""
    if opened := subject.zero_weights.opened:
        others = f" and {len(opened) - 1:,} more" if len(opened) > 1 else ""
        yield f"the zeros in `{opened[0]}`{others} will be trained, so the model was tested with small values there"
    tested, targets = documents.targets_cut_at(together=not result.leaks)
    if tested < targets:
        yield (
            f"no path outside attention reads ahead where it was not tested; the future was only sampled, at "
            f"{tested:,} of {targets:,} targets"
        )


def _recording(stack: ExitStack, subject: ModelUnderTest, purpose: Purpose) -> Recording:
    try:
        return stack.enter_context(recorded(subject, purpose))
    except SeqvizError:
        raise
    except Exception as error:  # the model is the user's own code
        raise ForwardError(first_words(error)) from error


def _without_graph(subject: ModelUnderTest) -> Recording:
    """This needs less memory. FlexAttention on a CPU, for one, runs only with gradients off altogether."""
    with ExitStack() as stack, suppress(ForwardError):
        return _recording(stack, subject, "masks")
    with ExitStack() as stack:
        return _recording(stack, replace(subject, with_gradients=False), "masks")


def _with_gradients(
    subject: ModelUnderTest, batch: Batch, documents: Documents, meter: _Meter
) -> tuple[Recording | None, _Result | None, str]:
    """As far as it gets, with what stopped it."""
    with ExitStack() as stack:
        try:
            recording = _recording(stack, subject, "gradients")
        except ForwardError as error:
            # Only the text is kept, to free the graph.
            return None, None, error.cause
        try:
            return recording, _tested(recording, Gradients(recording), batch, documents, meter), ""
        except NoGradientError as error:
            return recording, None, str(error)
        finally:
            recording.drop_graph()


def _layers(
    recording: Recording, gradients: Gradients | None, batch: Batch, documents: Documents, leaks: bool
) -> _Result:
    measured = measured_layers(recording.steps, gradients, documents, leaks)
    layers = batch_layers(measured, batch.layout, batch.model_config.layer_types, recording.subject.state_severity)
    findings = verdict.layer_leaks(measured, layers, batch, documents)
    return _Result(measured, layers, findings, leaks or bool(findings))


def _tested(recording: Recording, gradients: Gradients, batch: Batch, documents: Documents, meter: _Meter) -> _Result:
    meter.start("Testing whether samples read each other")
    failed = by_gradients(between(documents), gradients, meter.advance)
    meter.start("Measuring each layer")
    result = _layers(recording, gradients, batch, documents, leaks=failed is not None)
    if failed and not result.findings:
        breach = narrowed(failed, gradients, documents, recording.steps)
        result.findings.append(verdict.breach_leak(breach, result.measured, documents, batch.layout))
    meter.start("Testing whether predictions read their targets")
    failed = by_gradients(documents.cuts(together=not result.leaks), gradients, meter.advance)
    if failed and not verdict.shows(result.measured, result.layers, *failed):
        breach = narrowed(failed, gradients, documents, recording.steps)
        result.findings.append(verdict.breach_future(breach, result.measured, batch.layout))
    return result


def _compare_outputs(
    result: _Result,
    swaps: Swaps,
    recording: Recording,
    batch: Batch,
    documents: Documents,
    obstacle: str,
    meter: _Meter,
) -> None:
    """After backward passes, for neighbours only. With an `obstacle` to those, it is the whole test."""
    meter.start("Changing tokens and comparing outputs")
    needs = f"a backward pass ({obstacle}), since comparing outputs did not settle it"
    if not result.leaks:
        trials = between(documents) if obstacle else neighbours(documents)
        breach, settled = by_swaps(trials, swaps, documents, recording.steps, meter.advance)
        if breach:
            result.findings.append(verdict.breach_leak(breach, result.measured, documents, batch.layout))
            result.leaks = True
        elif obstacle and not settled:
            result.not_observed.append((verdict.LEAK, needs))
    if obstacle:
        breach, settled = by_swaps(documents.cuts(not result.leaks), swaps, documents, recording.steps, meter.advance)
        if breach and not verdict.shows(result.measured, result.layers, breach.queries, breach.keys):
            result.findings.append(verdict.breach_future(breach, result.measured, batch.layout))
        elif not settled:
            result.not_observed.append((verdict.FUTURE, needs))
