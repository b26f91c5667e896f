"""`seqviz.check`: run the rules on each batch of the input, and gather the verdict."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from seqviz.checks import steps
from seqviz.checks.case import Case
from seqviz.checks.catalog import all_rules
from seqviz.checks.conversation import assumptions
from seqviz.checks.expectation import expectation_of
from seqviz.checks.findings import Findings, NotRun
from seqviz.checks.rule import Rule
from seqviz.checks.rules.streams import RULES_FOR_STREAMS
from seqviz.checks.running import Examination
from seqviz.checks.settings import DEFAULTS, Ignore, Rules, RuleSettings, Severities, rule_settings
from seqviz.checks.user_rules import with_user_rules
from seqviz.core.batch import Batch
from seqviz.core.batch.leaks import OBSERVER_CAVEAT
from seqviz.core.errors import error_location
from seqviz.core.layout.completions import Completions
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.opening import ContextArgument


def check(
    batch: Any,
    context: ContextArgument = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    forward: Callable[..., Any] | None = None,
    step: Callable[..., Any] | None = None,
    ignore: Ignore = (),
    severities: Severities = None,
    rules: Rules = (),
) -> Findings:
    """Find what is wrong with a batch, or with a whole training step.

    Args:
        batch: A dict of tensors, a `BatchEncoding`, a `PackedSequence`, a `Batch`, a config, or the path of a file.
            Tensors may be on any device, and are not changed. Or a Trainer of transformers or TRL, whose first step
            is run and then undone. With `step`, a list of the micro-batches of one optimizer step.
        context: What no tensor says, such as `pad_token_id`, as a dict or the path of a file like config.json. It wins
            over what the batch says of itself.
        model: A model, or a transformers config to build a miniature from. Its masks are then measured, not assumed.
        tokenizer: Supplies the special ids, the words and the chat template.
        forward: Calls `model` your own way, as `forward(batch)` or `forward(model, batch)`. If it returns a loss, that
            is measured too.
        step: Returns the loss of one optimizer step, as `step(model, micro_batches)`. Its masks and loss are measured.
        ignore: Rules whose findings do not count, beside those under `[tool.seqviz]` in pyproject.toml. The verdict
            says what was ignored.
        severities: Another severity for some rules, such as `{"double-bos": "error"}`.
        rules: Your own rules: functions that have `@seqviz.rules.rule`, or modules of them.

    Returns:
        The findings, with the verdict, the expectation, and the rules that could not run. Print them to see all that.

    Raises:
        SeqvizError: The batch or the context cannot be read, a rule is unknown, or the model cannot be traced safely.

    Example:
        >>> import seqviz
        >>> packed = {"input_ids": [[1, 5, 1, 6]], "labels": [[-100, 5, 1, 6]], "position_ids": [[0, 1, 0, 1]]}
        >>> [finding.rule for finding in seqviz.check(packed)]
        ['label-crosses-boundary']
    """
    settings = rule_settings(ignore, severities, rules)
    batches = steps.batches_to_check(batch, context, tokenizer, model, forward, step)
    return settings.apply(steps.step_findings(batches, partial(all_findings, settings=settings)))


def run_rules(batch: Batch, settings: RuleSettings = DEFAULTS) -> Findings:
    """Check a batch that is already open. In a file of several batches, all are checked."""
    return settings.apply(all_findings(batch, settings))


def all_findings(batch: Batch, settings: RuleSettings) -> Findings:
    """What the built-in rules and the user's find, before any is ignored or given another severity."""
    if batch.batch_names:
        parts = [_named(_examined(sibling, settings), sibling.model_config.batch_name) for sibling in batch.siblings()]
        findings = Findings.joined(parts)
    else:
        of_call = partial(all_findings, settings=replace(settings, rules=()))
        findings = steps.with_step_context(_examined(batch.to_check(), settings), batch, of_call)
    return with_user_rules(findings, batch, settings.rules) if settings.rules else findings


def _named(findings: Findings, name: str) -> Findings:
    """Mark findings as those of the batch with this name, in a file of several."""
    named = findings.with_findings(
        replace(finding, message=f"In `{name}`: {finding.message}", batch=name) for finding in findings
    )
    named.unread = tuple(f"{name}.{key}" for key in findings.unread)
    return named


def _rules_for(batch: Batch) -> dict[str, Rule]:
    """The rules for text would misread a recording's other streams, such as latents that share a position."""
    known = all_rules()
    return {name: known[name] for name in RULES_FOR_STREAMS} if batch.traits.streams else known


def _examined(batch: Batch, settings: RuleSettings) -> Findings:
    """Give the packer's own findings, and then those of the rules."""
    case = Case(batch)
    with error_location(batch.name), np.errstate(all="ignore"):
        examination = Examination(case, _rules_for(batch), settings.ignore)
        findings = [*batch.findings, *assumptions(batch), *examination.findings]
        expectation = expectation_of(case)
    if completions := batch.part(Completions):
        findings = list(completions.with_sides(findings, batch.layout.row_offsets))
    # What a rule found stands, but it cannot pass what nobody observed.
    # A tower works on one image or sound before it joins the batch, so no invariant applies to it.
    unobserved = [
        NotRun(name, (needs,), blocks=name != "vision or audio tower" and (name, needs) != OBSERVER_CAVEAT)
        for name, needs in batch.not_observed
    ]
    assumed = [*(layer.assumption for layer in batch.distinct_layers if layer.assumption), *batch.assumptions]
    if inputs := batch.part(DumpInputs):
        unobserved += [NotRun(subject, (fact,), blocks=True) for subject, fact in inputs.undecided.items()]
        if inputs.detection:
            assumed.append(inputs.detection)
    questions = dict.fromkeys(layer.undecided for layer in batch.distinct_layers if layer.undecided)
    unobserved += [NotRun("layer masks", (needs,), blocks=True) for needs in questions]
    names = {not_run.rule for not_run in unobserved}
    return Findings(
        findings,
        not_run=[*unobserved, *(not_run for not_run in examination.not_run if not_run.rule not in names)],
        ran=[name for name in examination.ran if name not in names],
        not_applicable=[absent for absent in examination.not_applicable if absent.rule not in names],
        unread=[key for key in inputs.unread() if key not in case.read_keys] if inputs else (),
        basis=[layer.basis for layer in batch.distinct_layers],
        assumed=assumed,
        expectation=expectation,
    )
