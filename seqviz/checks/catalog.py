"""Finding every built-in rule: those in `rules/`, and those that systems bring."""

import pkgutil
from functools import lru_cache
from importlib import import_module
from types import ModuleType

from seqviz.checks import rules as built_in
from seqviz.checks.rule import Rule
from seqviz.core.registry import from_all_systems


def all_rules() -> dict[str, Rule]:
    """Return every rule by its name: the common ones, then each system's."""
    return _rules_in(tuple(from_all_systems("rules")))


@lru_cache(maxsize=8)
def _rules_in(of_systems: tuple[Rule | ModuleType, ...]) -> dict[str, Rule]:
    modules = pkgutil.iter_modules(built_in.__path__)
    common = [import_module(f"{built_in.__name__}.{module.name}") for module in modules]
    by_name: dict[str, Rule] = {}
    for holder in (*common, *of_systems):
        members = [holder] if isinstance(holder, Rule) else vars(holder).values()
        by_name |= {member.name: member for member in members if isinstance(member, Rule)}
    return by_name
