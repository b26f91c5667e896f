"""Running the rules."""

import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from typing import Any

import numpy as np

from seqviz.checks import rules
from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.conversation import assumptions
from seqviz.checks.findings import Findings, NotRun
from seqviz.checks.rule import Rule, by_row, findings_of
from seqviz.core.batch import Batch
from seqviz.core.errors import error_location
from seqviz.core.layout import Finding
from seqviz.core.layout.completions import Completions
from seqviz.core.registry import from_all_systems
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context


def check(batch: Any, context: ContextArgument = None, *, model: Any = None, tokenizer: Any = None) -> Findings:
    """Find what is wrong with a batch.

    Args:
        batch: A dict of tensors, a `BatchEncoding`, a `PackedSequence`, a `Batch`, a config, or the path of a file.
            Tensors may be on any device, and are not changed.
        context: What no tensor says, such as `pad_token_id`, as a dict or the path of a file like config.json. It wins
            over what the batch says of itself.
        model: A model, or a transformers config to build a miniature from. Its masks are then measured, not assumed.
        tokenizer: Supplies the special ids, the words and the chat template.

    Returns:
        The findings, with the rules that ran and those that could not. Print them for the verdict.

    Raises:
        SeqvizError: The batch or the context cannot be read, or the model cannot be traced safely.

    Example:
        >>> import seqviz
        >>> packed = {"input_ids": [[1, 5, 1, 6]], "labels": [[-100, 5, 1, 6]], "position_ids": [[0, 1, 0, 1]]}
        >>> [finding.rule for finding in seqviz.check(packed)]
        ['label-crosses-boundary']
    """
    if model is not None:
        from seqviz.tracing import trace

        return run_rules(trace(model, batch, context, tokenizer=tokenizer))
    return run_rules(as_batch(batch, read_context(context), make_context(tokenizer=tokenizer)))


def all_rules() -> dict[str, Rule]:
    """The common ones, then each system's."""
    return _common_rules() | _rules_in(from_all_systems("rules"))


@cache
def _common_rules() -> dict[str, Rule]:
    return _rules_in(import_module(f"{rules.__name__}.{each.name}") for each in pkgutil.iter_modules(rules.__path__))


def _rules_in(holders: Iterable[Any]) -> dict[str, Rule]:
    found = (each for holder in holders for each in ([holder] if isinstance(holder, Rule) else vars(holder).values()))
    return {each.name: each for each in found if isinstance(each, Rule)}


def run_rules(batch: Batch) -> Findings:
    """In a file of several batches, all are examined."""
    if not batch.batch_names:
        return _examined(batch.to_check())
    return Findings.joined([_named(_examined(each), each.model_config.batch_name) for each in batch.siblings()])


def _named(findings: Findings, name: str) -> Findings:
    named = findings.with_findings(
        replace(each, message=f"In `{name}`: {each.message}", batch=name) for each in findings
    )
    named.unread = tuple(f"{name}.{key}" for key in findings.unread)
    return named


def _examined(batch: Batch) -> Findings:
    """The packer's own findings, then the rules'."""
    case, known = Case(batch), all_rules()
    findings, ran, not_run, not_applicable = [*batch.findings, *assumptions(batch)], [], [], []
    rows: dict[str, set[int]] = {name: set() for name in known}
    told = {finding.rule for finding in batch.findings}
    # Causes come before their symptoms.
    causes = {name: [cause for cause in rule.unless if cause in known] for name, rule in known.items()}
    for name in TopologicalSorter(causes).static_order():
        rule, quiet = known[name], {row for cause in causes[name] for row in rows[cause]}
        try:
            case.only_with(" or ".join(rule.about), name in told or not rule.about or case.roles.keys() & rule.about)
            with error_location(batch.name), np.errstate(all="ignore"):
                for hit in () if name in told else rule.find(case):
                    if isinstance(hit, Finding):
                        if hit.row not in quiet:
                            rows[name].add(hit.row)
                            findings.append(hit)
                        continue
                    found = by_row(hit, batch.layout, quiet)
                    rows[name].update(row for row, _ in found)
                    findings += findings_of(rule, hit, found, batch.layout)
            ran.append(name)
        except LackingError as error:
            not_run.append(NotRun(name, error.args))
        except AbsentError as error:
            not_applicable.append(NotRun(name, error.args))
    # What a rule found stands, but it cannot pass what nobody observed.
    unseen = [NotRun(name, (needs,)) for name, needs in batch.not_observed]
    names = {each.rule for each in unseen}
    ran, not_run = [name for name in ran if name not in names], [each for each in not_run if each.rule not in names]
    not_applicable = [each for each in not_applicable if each.rule not in names]
    if completions := batch.part(Completions):
        findings = list(completions.with_sides(findings, batch.layout.row_offsets))
    inputs = batch.part(DumpInputs)
    basis = tuple(dict.fromkeys(layer.basis for layer in batch.distinct_layers))
    assumed = tuple(dict.fromkeys(layer.assumption for layer in batch.distinct_layers if layer.assumption))
    return Findings(
        findings, [*unseen, *not_run], ran, not_applicable, inputs.unread() if inputs else (), basis, assumed
    )
