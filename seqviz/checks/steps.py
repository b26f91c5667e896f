"""Checking a whole training step: all its micro-batches, as the user's own code runs them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from seqviz.checks.findings import Findings, NotRun
from seqviz.checks.rules.comparisons import LOSS_RULE, OUTPUT_RULES
from seqviz.core.batch import Batch
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context
from seqviz.tracing.step.entry import is_trainer, measured_function, measured_trainer
from seqviz.tracing.step.traced_calls import TracedCalls

_TOPICS_OF_A_CALL = ("mask", "positions")


def batches_to_check(
    thing: Any,
    context: ContextArgument,
    tokenizer: Any,
    model: Any,
    forward: Callable[..., Any] | None,
    step: Callable[..., Any] | None,
) -> list[Batch]:
    """Open the arguments of `check`, and measure what can be measured. Only a step gives several batches."""
    if is_trainer(thing):
        if model is not None or forward or step:
            raise SeqvizError("A trainer has its own model and step. Leave out `model`, `forward` and `step`.")
        return measured_trainer(thing, context, tokenizer)
    if step is not None:
        if forward is not None:
            raise SeqvizError("Give either `forward` for one batch, or `step` for the micro-batches of a step.")
        return measured_function(thing, context, tokenizer, model, step)
    if model is not None:
        from seqviz.tracing import trace

        return [trace(model, thing, context, tokenizer=tokenizer, forward=forward)]
    if forward is not None:
        raise SeqvizError("`forward` needs the model that it calls. Give it as `model`.")
    return [as_batch(thing, read_context(context), make_context(tokenizer=tokenizer))]


def step_findings(batches: Sequence[Batch], run_rules: Callable[[Batch], Findings]) -> Findings:
    """The findings of all micro-batches. A fault that several have is reported for the first."""
    if len(batches) == 1:
        return run_rules(batches[0])
    results = [run_rules(batch) for batch in batches]
    named: list[Finding] = []
    reported: set[tuple[str, str]] = set()
    for number, findings in enumerate(results):
        kinds = {(finding.rule, finding.severity) for finding in findings} - reported
        reported |= kinds
        last_of_rule = {finding.rule: finding for finding in findings}
        for finding in findings:
            if (finding.rule, finding.severity) not in kinds:
                continue
            if finding.rule == "loss-weights-depend-on-split":  # it is about the whole step
                named.append(finding)
                continue
            message = f"Micro-batch {number:,}: {finding.message}"
            later = sum(any(other.rule == finding.rule for other in result) for result in results[number + 1 :])
            if later and finding is last_of_rule[finding.rule]:
                message += f" Later micro-batches with this fault: {later:,}."
            named.append(replace(finding, message=message, batch=f"micro-batch {number}"))
    joined = Findings.joined(results).with_findings(named)
    joined.loss, joined.unread = results[-1].loss, tuple(dict.fromkeys(joined.unread))
    return joined


def with_step_context(findings: Findings, batch: Batch, run_rules: Callable[[Batch], Findings]) -> Findings:
    """Add what the step showed beside the batch: its calls in other shapes, the causes, and the loss in words."""
    loss = batch.layout.measured_loss
    if loss is None:
        return _without_symptoms(findings)
    listed = list(findings)
    calls = batch.part(TracedCalls)
    of_calls = [run_rules(call) for call in calls.batches] if calls else []
    if of_calls and "assumed" in findings.basis:
        # What was only assumed of the batch's masks gives way to what the calls show.
        listed = [finding for finding in listed if not finding.rule.startswith(("attention-", LEAK_RULE))]
    for number, of_call in enumerate(of_calls):
        known = {finding.rule for finding in listed}
        for finding in of_call:
            if finding.topic in _TOPICS_OF_A_CALL and finding.rule not in known:
                message = f"In the model's call {number:,}: {finding.message}"
                listed.append(replace(finding, message=message, row=0, tokens=()))
    result = findings.with_findings(_with_cause(finding, loss.unreached_keys) for finding in listed)
    result.loss = loss.normalisation
    if calls is not None:
        joined = Findings.joined(of_calls) if of_calls else Findings()
        unobserved = [NotRun(name, (needs,), True) for call in calls.batches for name, needs in call.not_observed]
        result.not_run = (*(rule for rule in result.not_run if rule.rule not in joined.ran), *dict.fromkeys(unobserved))
        result.basis, result.assumed = joined.basis, (*batch.assumptions, *joined.assumed)
    return _without_symptoms(result)


def _without_symptoms(findings: Findings) -> Findings:
    """A leak or a wrong position makes a sample differ alone, and any error may change the loss. Name the cause."""
    errors = [finding for finding in findings if finding.severity == "error"]
    symptoms: set[str] = set()
    if any(error.topic in _TOPICS_OF_A_CALL for error in errors):
        symptoms.update(OUTPUT_RULES)
    if any(error.rule != LOSS_RULE for error in errors):
        symptoms.add(LOSS_RULE)
    return findings.with_findings(finding for finding in findings if finding.rule not in symptoms)


def _with_cause(finding: Finding, unreached_keys: tuple[str, ...]) -> Finding:
    """A key may be left out for good reasons, so it is named only when the masks or positions are wrong."""
    if not unreached_keys or finding.topic not in _TOPICS_OF_A_CALL or finding.severity == "note":
        return finding
    keys = " and ".join(f"`{key}`" for key in unreached_keys)
    it = "it" if len(unreached_keys) == 1 else "them"
    message = f"{finding.message} The batch has {keys}, but the step never gave {it} to the model."
    return replace(finding, message=message, fix=f"Pass {it} on where your loss code calls the model.")
