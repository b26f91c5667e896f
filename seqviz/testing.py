"""Assertions for a test suite. docs/guides/ci.md shows them in use."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqviz.checks import Findings, check
from seqviz.checks.doctor import run_rules
from seqviz.checks.settings import rule_settings
from seqviz.core.batch import Batch
from seqviz.core.config.config import Config
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import ints
from seqviz.core.validation.fields import did_you_mean
from seqviz.formats.chat.words import TokenDecoder
from seqviz.formats.files import File
from seqviz.formats.opening import ContextArgument, as_batch, make_context, read_context
from seqviz.formats.tables.shards import is_dataset_dict
from seqviz.scanning import Run, scan
from seqviz.scanning.rows import holds_rows
from seqviz.tracing.step.entry import is_trainer

__all__ = ["assert_ok"]

_MOST_FINDINGS = 20  # whose tokens are listed
_MOST_TOKENS = 8  # of each finding


def assert_ok(data: Any, context: ContextArgument = None, *, strict: bool = False, **options: Any) -> Findings | Run:
    """Assert that a batch, or every batch of a dataloader or a dataset, passes. An incomplete check does not.

    Args:
        data: Anything that `check` or `scan` takes, or a result of theirs. One batch or a Trainer's step is checked,
            and anything that holds several batches is scanned.
        context: Overrides of the model config, as for `check`.
        strict: Also fail on a warning.
        options: Any other argument of `check` or `scan`, such as `tokenizer`, `model`, `ignore` or `limit`.

    Returns:
        The `Findings` or the `Run`, for further assertions.

    Raises:
        AssertionError: It did not pass. The message has the verdict, and the faulty tokens with their ids.
        SeqvizError: The data or an option cannot be used.

    Example:
        >>> import seqviz
        >>> packed = {"input_ids": [[1, 5, 1, 6]], "labels": [[-100, 5, 1, 6]], "position_ids": [[0, 1, 0, 1]]}
        >>> seqviz.testing.assert_ok(packed)
        Traceback (most recent call last):
        AssertionError: ...
        [label-crosses-boundary] row 0, token 2: id 1
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    result: Findings | Run
    if isinstance(data, Findings | Run):
        if context is not None or options:
            raise SeqvizError("This is a result already. Give the context and the options to `check` or `scan`.")
        result = data
    elif _is_for_scan(data, options):
        result = scan(data, context, **{"progress": False, **options})
    else:
        result = check(data, context, **options)
    if result.passed(strict):
        return result

    failing = SEVERITIES[:2] if strict else SEVERITIES[:1]
    if isinstance(result, Run):
        tokens = _tokens_in_run(result, failing, options)
    else:
        findings = [finding for finding in result if finding.severity in failing]
        tokens = _token_lines(findings, _reopened(data, context, options.get("tokenizer")))
    raise AssertionError("\n".join([str(result), *tokens]))


def _is_for_scan(data: Any, options: Mapping[str, Any]) -> bool:
    """Choose between `check` and `scan`: by an option that only one of them has, or else by the data."""
    of_check, of_scan = (set(inspect.signature(function).parameters) for function in (check, scan))
    for name in options:
        if name not in of_check | of_scan:
            near = did_you_mean(name, sorted(of_check | of_scan))
            raise SeqvizError(f"Neither `check` nor `scan` takes `{name}`. Did you mean `{near}`?")
    only_check, only_scan = sorted(options.keys() - of_scan), sorted(options.keys() - of_check)
    if only_check and only_scan:
        raise SeqvizError(f"`{only_check[0]}` is for `check`, and `{only_scan[0]}` is for `scan`. Leave one out.")
    if only_check or only_scan:
        return bool(only_scan)

    if isinstance(data, str | os.PathLike):
        return os.path.isdir(data) or holds_rows(File.at_path(Path(data)))
    if is_dataset_dict(data) or hasattr(data, "column_names"):
        return True
    # A tuple is one batch, as in `(inputs, targets)`.
    is_one_batch = isinstance(data, Mapping | Batch | Config | tuple) or hasattr(data, "dtype")
    return not is_one_batch and (isinstance(data, Iterable) or hasattr(data, "__getitem__"))


def _reopened(data: Any, context: ContextArgument, tokenizer: Any) -> Batch | None:
    """Open the batch that was checked, to quote its tokens. Gives None for what is no single batch."""
    if isinstance(data, Findings) or is_trainer(data):
        return None
    try:
        return as_batch(data, read_context(context), make_context(tokenizer=tokenizer))
    except SeqvizError:
        return None


def _tokens_in_run(run: Run, failing: tuple[str, ...], options: Mapping[str, Any]) -> Iterator[str]:
    """A run keeps no tokens, but it keeps each rule's worst batch. So that one is checked again."""
    settings = rule_settings(**{name: options[name] for name in ("ignore", "severities", "rules") if name in options})
    for summary in run.to_dict()["findings"]:
        if summary["severity"] not in failing:
            continue
        try:
            batch = run.worst(summary["rule"])
        except SeqvizError:  # it was too large to keep, or the finding is about the whole run
            continue
        of_rule = [finding for finding in run_rules(batch, settings) if finding.rule == summary["rule"]]
        yield from _token_lines(of_rule, batch, f"batch {summary['worst']['batch']:,}, ")


def _token_lines(findings: list[Finding], batch: Batch | None, place: str = "") -> Iterator[str]:
    """Write a line for each finding, such as `[double-bos] row 0, tokens 0, 1: ids 1, 1, “<s><s>”`."""
    with_tokens = [finding for finding in findings if finding.tokens]
    for finding in with_tokens[:_MOST_FINDINGS]:
        shown = finding.tokens[:_MOST_TOKENS]
        plural = "s" if len(shown) > 1 else ""
        more = ", …" if len(finding.tokens) > len(shown) else ""
        line = f"[{finding.rule}] {place}row {finding.row}, token{plural} {', '.join(map(str, shown))}{more}"
        if batch is not None and not finding.batch and (ids := _ids_at(batch, finding.row, shown)):
            line += f": id{plural} {', '.join(map(str, ids))}{more}"
            if decoder := TokenDecoder.of(batch):
                line += f", {decoder.quoted(ids)}"
        yield line
    if len(with_tokens) > _MOST_FINDINGS:
        yield f"… and {len(with_tokens) - _MOST_FINDINGS:,} more"


def _ids_at(batch: Batch, row: int, tokens: tuple[int, ...]) -> list[int]:
    """Return the ids of these tokens of a row, or nothing if some have none, as a patch of an image does not."""
    view = batch.view
    if view.ids is None or row >= len(view.row_edges) - 1:
        return []
    indexes = view.row_edges[row] + ints(tokens)
    if indexes.max() >= view.length or np.any(view.ids[indexes] == NO_ID):
        return []
    return view.ids[indexes].tolist()
