"""Which rules count, and how much: `ignore`, `severities` and `rules`, from a call and from pyproject.toml.

An ignored rule still runs. The settings are applied to the result, which can then say what they hid.
"""

import os
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from seqviz.checks.catalog import all_rules
from seqviz.checks.findings import Findings
from seqviz.checks.user_rules import UserRule, name_of
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Severity
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.registry import SYSTEMS
from seqviz.core.validation.fields import did_you_mean, display_value
from seqviz.formats.config.decoding import decode

Ignore = str | Iterable[str]
"""The names of rules, or one name."""
Severities = Mapping[str, Severity] | None
"""A severity by the name of a rule."""
Rules = UserRule | ModuleType | str | Iterable[UserRule | ModuleType | str]
"""Functions that have `@rule`, modules of them, or the names of such modules."""

# The findings that no rule gives. Those of a system are in its `System.findings`.
OTHER_FINDINGS = (
    "caption-length-estimated",
    "collator-drops-loss-mask",
    "context-key-unknown",
    "differs-from-config",
    "keys-unknown",
    "measurement-out-of-date",
    "ranks-read-same-data",
    "rows-changed",
    "rows-dropped",
    "rows-truncated",
    "samples-repeat",
    "input-of-another-sample",
    "snapshot-stale",
    "turn-markers-assumed",
)
_KEYS = ("ignore", "severities", "rules")


@dataclass(frozen=True)
class RuleSettings:
    """The rules to ignore, the rules that get another severity, and the user's own rules."""

    ignore: frozenset[str] = frozenset()
    severities: Mapping[str, Severity] = field(default_factory=dict)
    rules: tuple[UserRule, ...] = ()

    def apply(self, findings: Findings) -> Findings:
        """Drop what is ignored, and change the severities."""
        if not self.ignore and not self.severities:
            return findings
        result = findings.with_findings(
            replace(finding, severity=self.severities.get(finding.rule, finding.severity))
            for finding in findings
            if finding.rule not in self.ignore
        )
        counts = Counter(finding.rule for finding in findings)
        result.ignored = {name: findings.ignored.get(name, 0) + counts[name] for name in sorted(self.ignore)}
        result.severities = {name: severity for name, severity in sorted(self.severities.items()) if counts[name]}
        result.ran = tuple(name for name in findings.ran if name not in self.ignore)
        result.not_run = tuple(not_run for not_run in findings.not_run if not_run.rule not in self.ignore)
        return result


DEFAULTS = RuleSettings()


def rule_settings(ignore: Ignore = (), severities: Severities = None, rules: Rules = ()) -> RuleSettings:
    """Join a call's settings with those of the project's pyproject.toml. Where both name a rule, the call wins.

    Raises:
        SeqvizError: A name belongs to no rule, or a value is not valid.
    """
    path, table = _project_table()
    if not table and not ignore and not severities and not rules:
        return DEFAULTS
    place = f"{path}: [tool.seqviz]"
    with error_location(place):
        project_rules = _user_rules(table.get("rules", ()))
    user_rules = tuple(dict.fromkeys([*project_rules, *_user_rules(rules)]))
    known = _known_names(user_rules)
    with error_location(place):
        project = _validated(table.get("ignore", ()), table.get("severities"), known)
    call = _validated(ignore, severities, known)

    all_ignored = (project.ignore - call.severities.keys()) | call.ignore
    all_severities = {**project.severities, **call.severities}
    counted = {name: severity for name, severity in all_severities.items() if name not in all_ignored}
    return RuleSettings(all_ignored, counted, user_rules)


def built_in_names() -> set[str]:
    """Return every name that one of seqviz's own findings can have."""
    return {*all_rules(), *OTHER_FINDINGS, *(name for system in SYSTEMS.values() for name in system.findings)}


def _known_names(user_rules: Iterable[UserRule]) -> set[str]:
    known = built_in_names()
    for name in map(name_of, user_rules):
        if name in known:
            raise SeqvizError(f"rules: there is already a rule called `{name}`. Give yours another name.")
        known.add(str(name))
    return known


def _validated(ignore: Any, severities: Any, known: set[str]) -> RuleSettings:
    severities = severities or {}
    if not isinstance(severities, Mapping):
        raise SeqvizError(f"severities: {display_value(severities)} will not do. Give a map from rule to severity.")
    ignored = _as_list(ignore)
    for key, names in (("ignore", ignored), ("severities", severities)):
        for name in names:
            # A misspelt name would leave the user believing that a rule is off, or that it fails their build.
            if not isinstance(name, str) or name not in known:
                near = did_you_mean(str(name), sorted(known))
                raise SeqvizError(f"{key}: there is no rule {display_value(name)}. Did you mean `{near}`?")
    for name, severity in severities.items():
        if severity not in SEVERITIES:
            raise SeqvizError(f"severities: {name}: {display_value(severity)} will not do. Use error, warning or note.")
        if name in ignored:
            raise SeqvizError(f"`{name}` is ignored, and also has a severity. Keep one of the two.")
    return RuleSettings(frozenset(ignored), dict(severities))


def _as_list(value: Any) -> list[Any]:
    """A single value stands for a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _user_rules(given: Any) -> list[UserRule]:
    rules = []
    for entry in _as_list(given):
        holder = _imported(entry) if isinstance(entry, str) else entry
        candidates = vars(holder).values() if isinstance(holder, ModuleType) else [holder]
        in_entry = [candidate for candidate in candidates if name_of(candidate)]
        if not in_entry:
            raise SeqvizError(
                f"rules: {display_value(getattr(holder, '__name__', holder))} is no rule, and holds none. "
                "Put `@seqviz.rules.rule(...)` on the function."
            )
        rules += in_entry
    return rules


def _imported(name: str) -> ModuleType:
    try:
        return import_module(name)
    except Exception as error:  # the module is the user's, and may raise anything
        raise SeqvizError(
            f"rules: the module {display_value(name)} cannot be imported ({type(error).__name__}: {error}). "
            "Give a name such as my_project.rules, and install it or put its folder on PYTHONPATH."
        ) from None


def _project_table() -> tuple[str, Mapping[str, Any]]:
    """Find `[tool.seqviz]` in the nearest pyproject.toml that has it, from the current folder upward."""
    try:
        folder = Path.cwd()
    except OSError:  # it has been deleted
        return "", {}
    for parent in (folder, *folder.parents):
        path = os.path.join(parent, "pyproject.toml")
        try:
            status = os.stat(path)
            table = _table_in(path, status.st_mtime_ns, status.st_size)
        except OSError:
            continue
        if table is not None:
            return path, table
    return "", {}


@lru_cache(maxsize=16)  # `check` runs in loops. The time and the size are arguments so that an edit is noticed
def _table_in(path: str, modified: int, size: int) -> Mapping[str, Any] | None:
    content = Path(path).read_bytes()
    # Another project's broken file, in some folder above, is none of our business.
    if b"seqviz" not in content.replace(b"\0", b""):
        return None
    with error_location(path):
        try:
            tools = tomllib.loads(decode(content)).get("tool")
        except tomllib.TOMLDecodeError as error:
            raise SeqvizError(f"this is not valid TOML: {error}.") from None
        table = tools.get("seqviz") if isinstance(tools, dict) else None
        if table is not None and not isinstance(table, dict):
            raise SeqvizError("tool.seqviz must be a table. Write `[tool.seqviz]` on a line of its own.")
        for key in table or ():
            if key not in _KEYS:
                raise SeqvizError(f"[tool.seqviz]: unknown key `{key}`. Did you mean `{did_you_mean(key, _KEYS)}`?")
    return table
