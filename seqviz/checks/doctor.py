"""Running the rules, and the two calls for a training loop."""

import os
from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from seqviz.checks.cases import CONFIG_TOKENS, case_of
from seqviz.checks.findings import Findings, NotRun
from seqviz.checks.rule import LackingError, by_row, findings_of
from seqviz.checks.rules import RULES
from seqviz.config.config import Config
from seqviz.errors import SeqvizError, at
from seqviz.inputs.dumps.batch import dump_batch, dump_of_batch, reading_of, tensor_file
from seqviz.inputs.dumps.fields import VERSION_KEY, dump_of
from seqviz.inputs.dumps.readers import read_dump
from seqviz.inputs.dumps.writing import write_dump
from seqviz.inputs.files import File
from seqviz.inputs.opening import PathLike, open_file, pack
from seqviz.packers.batch import Batch, Context
from seqviz.saving import replacing

Given = Mapping[str, Any] | PathLike | None


def check(batch: Any, context: Given = None) -> Findings:
    """What is wrong with a batch: a dict of tensors, a `BatchEncoding`, a `PackedSequence`, a `Batch` or a path.

    `context` holds what no tensor says, such as `pad_token_id`. It is a dict or the path of a file, and wins over
    the batch's own. Tensors may be on any device, and are not changed.
    """
    facts = read_context(context)
    return examine(batch_of(batch, facts), facts)


def save(batch: Any, path: PathLike, context: Given = None) -> None:
    """Write a batch as a dump that the app and `seqviz check` open, with `context` inside it.

    The suffix picks the format: `.pt`, `.npz` or `.json`; anything else is safetensors.
    """
    if isinstance(batch, Batch) and VERSION_KEY not in batch.metadata():
        # Token rows have a file format of their own, which the app opens too.
        with replacing(path) as temporary:
            temporary.write_bytes(tensor_file(batch))
        return
    dump = dump_of_batch(batch) if isinstance(batch, Batch) else dump_of(batch)
    with at(dump.name):
        reading = reading_of(dump, read_context(context))
    write_dump(reading, path)


def batch_of(given: Any, context: Mapping[str, Any], packing: Context | None = None) -> Batch:
    """A dump that does not open alone may do so with a context that names its keys."""
    if isinstance(given, Batch):
        return given
    if isinstance(given, Config) or (isinstance(given, Mapping) and "samples" in given):
        return pack(given)
    if not isinstance(given, str | os.PathLike):
        return dump_batch(dump_of(given), context)
    file = File.at_path(given)
    try:
        return open_file(file, packing or Context())
    except SeqvizError:
        if not context.keys() & {"keys", "convention"}:
            raise
        return dump_batch(read_dump(file), context)


def read_context(context: Given) -> Mapping[str, Any]:
    if isinstance(context, str | os.PathLike):
        return context_in(File.at_path(context))
    # A model's config object will do too.
    return {} if context is None else _facts_in("context", getattr(context, "to_dict", lambda: context)())


def context_in(file: File) -> Mapping[str, Any]:
    return _facts_in(file.name, file.source.data)


def _facts_in(name: str, data: Any) -> Mapping[str, Any]:
    if not isinstance(data, Mapping):
        raise SeqvizError(f'{name}: this is no context. Give a map, such as {{"pad_token_id": 0}}.')
    return data["context"] if isinstance(data.get("context"), Mapping) else data


def examine(batch: Batch, context: Mapping[str, Any]) -> Findings:
    """The packer's own findings, then the rules'."""
    case = case_of(batch, context)
    batch = case.batch
    findings, not_run = list(batch.findings), []
    rules = {rule.name: rule for rule in RULES}
    rows: dict[str, set[int]] = {name: set() for name in rules}
    told = {finding.rule for finding in batch.findings}
    # Causes come before their symptoms.
    for name in TopologicalSorter({name: rule.unless for name, rule in rules.items()}).static_order():
        rule = rules[name]
        if name in told or (rule.needs_tensors and not case.tape.length):
            continue
        quiet = {row for cause in rule.unless for row in rows[cause]}
        try:
            with at(batch.name), np.errstate(all="ignore"):
                for hit in rule.find(case):
                    found = by_row(hit, batch.layout, quiet)
                    rows[name].update(row for row, _ in found)
                    findings += findings_of(rule, hit, found, batch.layout)
        except LackingError as error:
            not_run.append(NotRun(name, error.args))
    if batch.config is not None and batch.layout.length > CONFIG_TOKENS:
        not_run.append(NotRun("tensor-rules", (f"a dump of this config, since it has over {CONFIG_TOKENS:,} tokens",)))
    return Findings(findings, not_run)
