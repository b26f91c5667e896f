"""Rules that a user writes. `seqviz.rules` exports the public names, and docs/guides/ci.md has a worked example.

A user's rule sees only `Tokens` and gives back only `Problem`s, so the built-in rules can change without breaking it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.findings import Findings, NotRun
from seqviz.core.batch import Batch, ModelConfig
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Severity
from seqviz.core.layout.findings import MAX_ROWS, MAX_TOKENS, SEVERITIES
from seqviz.core.run_lengths import Bools, Ints, ints
from seqviz.core.validation.fields import did_you_mean, display_value
from seqviz.formats.chat.words import TokenDecoder

_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


class Tokens:
    """What a rule is given: a batch's N tokens as flat NumPy arrays, with its rows laid end to end.

    The arrays are read-only. If a rule asks for something that the batch lacks, it ends there. The verdict is then
    incomplete, unless all that it lacked is position ids.

    Attributes:
        ids: [N] token ids.
        targets: [N] the id that each token is trained to predict, after the label shift, or -100.
        loss_mask: [N] whether each token has a target.
        padding: [N] whether each token is padding.
        positions: [axes, N] position ids.
        samples: A slice of the tokens for each sample, without its padding.
        batch: The whole `Batch`, with its masks and tensors.

    Example:
        >>> import seqviz
        >>> @seqviz.rules.rule("show-samples")
        ... def show_samples(tokens):
        ...     print([tokens.ids[sample].tolist() for sample in tokens.samples])
        ...     yield from ()
        >>> batch = {"input_ids": [[5, 6, 7, 8, 9]], "position_ids": [[0, 1, 2, 0, 1]]}
        >>> findings = seqviz.check(batch, rules=[show_samples])
        [[5, 6, 7], [8, 9]]
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._case = Case(batch)

    @property
    def ids(self) -> Ints:
        return _read_only(self._case.ids)

    @property
    def targets(self) -> Ints:
        return _read_only(self._case.targets)

    @property
    def loss_mask(self) -> Bools:
        _ = self._case.targets  # without labels, a mask of all false would pass for an answer
        return _read_only(self._case.view.loss_mask)

    @property
    def padding(self) -> Bools:
        return _read_only(self._case.view.padding)

    @property
    def positions(self) -> NDArray[Any]:
        return _read_only(self._case.positions.values)

    @cached_property
    def samples(self) -> list[slice]:
        view = self._case.view
        return [slice(start, stop) for start, stop in zip(view.starts.tolist(), view.stops.tolist(), strict=True)]

    def context(self, name: str) -> Any:
        """Look up a field of the context, such as `pad_token_id`. If nothing states it, the verdict is incomplete.

        Args:
            name: The field's name.

        Returns:
            Its value. `eos_token_id` is always a tuple.

        Raises:
            SeqvizError: The context has no field of this name.

        Example:
            >>> import seqviz
            >>> @seqviz.rules.rule("show-pad")
            ... def show_pad(tokens):
            ...     print(tokens.context("pad_token_id"))
            ...     yield from ()
            >>> findings = seqviz.check({"input_ids": [[5, 6]]}, {"pad_token_id": 0}, rules=[show_pad])
            0
        """
        if name not in ModelConfig.model_fields:
            near = did_you_mean(name, ModelConfig.model_fields)
            raise SeqvizError(f"The context has no field {display_value(name)}. Did you mean `{near}`?")
        return self._case.need(name)[0]

    def text(self, tokens: slice | ArrayLike) -> str:
        """Decode some tokens. Without a tokenizer or `token_strings`, the verdict is incomplete.

        Args:
            tokens: A slice, such as one of `samples`, or indexes, or a flag for each token.

        Returns:
            Their text, with the special tokens.

        Raises:
            SeqvizError: The batch has no such tokens.

        Example:
            >>> import seqviz
            >>> @seqviz.rules.rule("show-text")
            ... def show_text(tokens):
            ...     print(tokens.text(tokens.samples[0]))
            ...     yield from ()
            >>> context = {"token_strings": {5: "Hello", 6: " there"}}
            >>> findings = seqviz.check({"input_ids": [[5, 6]]}, context, rules=[show_text])
            Hello there
        """
        decoder = TokenDecoder.of(self.batch)
        if decoder is None:
            raise LackingError("a tokenizer")
        return decoder.text(self.ids[_indexes(tokens, len(self.padding))].tolist())


@dataclass(frozen=True, eq=False)
class Problem:
    """What a rule yields. It becomes one finding for each row that has some of its tokens.

    Args:
        message: What is wrong, and what that does to training.
        tokens: The faulty tokens, as a flag for each of the N tokens, as indexes or as a slice. If that selects no
            token, nothing is reported. Leave it out for a problem of the whole batch.
        fix: What to change.

    Example:
        >>> import seqviz
        >>> seqviz.rules.Problem("This sample is too short.", slice(0, 2), "Drop it.").fix
        'Drop it.'
    """

    message: str
    tokens: slice | ArrayLike | None = None
    fix: str = ""


UserRule = Callable[[Tokens], Iterable[Problem]]


def rule(name: str, severity: Severity = "error") -> Callable[[UserRule], UserRule]:
    """Make a rule of a function that takes `Tokens` and yields `Problem`s. Pass it to `check` or `scan` in `rules`.

    Args:
        name: What findings, `ignore` and `severities` call it: lowercase words joined by hyphens.
        severity: `"error"`, `"warning"` or `"note"`.

    Returns:
        A decorator.

    Raises:
        SeqvizError: The name or the severity is not valid.

    Example:
        >>> import seqviz
        >>> @seqviz.rules.rule("unknown-token-has-loss", "warning")
        ... def unknown_token_has_loss(tokens):
        ...     yield seqviz.rules.Problem("The model is trained to write <unk>.", tokens.targets == 3)
        >>> batch = {"input_ids": [[1, 5, 3, 2]], "labels": [[-100, 5, 3, 2]]}
        >>> [(finding.rule, finding.tokens) for finding in seqviz.check(batch, rules=[unknown_token_has_loss])]
        [('unknown-token-has-loss', (1,))]
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise SeqvizError(f'{display_value(name)} cannot name a rule. Write `@rule("words-with-hyphens")`.')
    if severity not in SEVERITIES:
        raise SeqvizError(f"{name}: {display_value(severity)} is no severity. Use error, warning or note.")

    def mark(function: UserRule) -> UserRule:
        # It stays a plain function, so that it can be sent to a scan's workers as any other is.
        vars(function).update(rule_name=name, rule_severity=severity)
        return function

    return mark


def name_of(function: object) -> str | None:
    """Return the name that `@rule` gave a function, or None if it is no rule."""
    return getattr(function, "__dict__", {}).get("rule_name")


def with_user_rules(findings: Findings, batch: Batch, rules: Sequence[UserRule]) -> Findings:
    """Run the user's rules on a batch, or on each batch of a file, and add their results to the built-in ones."""
    batches = list(batch.siblings()) if batch.batch_names else [batch]
    found, ran, not_run = list(findings), list(findings.ran), list(findings.not_run)
    for function in rules:
        name, severity = vars(function)["rule_name"], vars(function)["rule_severity"]
        try:
            for one_batch in batches:
                for problem in function(Tokens(one_batch)) or ():
                    found += _findings_of(problem, name, severity, one_batch)
            ran.append(name)
        except (LackingError, AbsentError) as error:
            not_run.append(NotRun(name, error.args, blocks=isinstance(error, LackingError)))
    result = findings.with_findings(found)
    result.ran, result.not_run = tuple(ran), tuple(not_run)
    return result


def _findings_of(problem: object, name: str, severity: Severity, batch: Batch) -> Iterator[Finding]:
    if not isinstance(problem, Problem):
        raise SeqvizError(f"The rule {name} gave {display_value(problem)}. Yield `seqviz.rules.Problem(...)`.")
    batch_name = batch.model_config.batch_name
    message = f"In `{batch_name}`: {problem.message}" if batch_name else problem.message
    if problem.tokens is None:
        yield Finding(name, severity, message, problem.fix, batch=batch_name)
        return
    view = batch.view
    indexes = np.unique(_indexes(problem.tokens, view.length))
    rows = view.row_of(indexes)
    for row in np.unique(rows)[:MAX_ROWS].tolist():
        tokens = indexes[rows == row][:MAX_TOKENS] - view.row_edges[row]
        place = f"Row {row:,}: " if len(view.row_edges) > 2 else ""
        yield Finding(name, severity, place + message, problem.fix, row, tuple(tokens.tolist()), "layout", batch_name)


def _indexes(tokens: slice | ArrayLike, length: int) -> Ints:
    """Turn a slice, flags or indexes into indexes."""
    if not isinstance(tokens, slice):
        tokens = np.asarray(tokens) if np.size(tokens) else ints([])
    try:
        return np.arange(length)[tokens].reshape(-1)
    except IndexError as error:
        raise SeqvizError(
            f"A rule named tokens that the batch does not have ({error}). "
            f"Give a flag for each of its {length:,} tokens, or indexes below that."
        ) from None


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """The array may share its memory with the tensor that the model is about to train on."""
    view = array.view()
    view.flags.writeable = False
    return view
