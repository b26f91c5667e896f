"""`python -m scripts.rules_page` writes docs/reference/rules.md.

The rules and their severities come from the code, and their descriptions from rule_descriptions.toml beside this file.
"""

import tomllib
from pathlib import Path

from seqviz.checks.doctor import all_rules

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference" / "rules.md"
DESCRIPTIONS = ROOT / "scripts" / "rule_descriptions.toml"

_HEAD = """\
<!-- Written by `python -m scripts.rules_page`. Edit scripts/rule_descriptions.toml, and not this page. -->

# Rules

These are all {count} rules that [`seqviz check`](../guides/checks.md) runs. "Needs" names what a rule must be told,
through the [context](dumps.md#context), a tokenizer or the batch itself. Without that, the rule is listed as not run.

Where a rule's name is a link, it leads to a small batch with that fault. Run `seqviz check` on the file to read the
rule's message and its fix. Packers and readers add [findings of their own](findings.md#findings-that-are-not-rules).
"""


def page() -> str:
    """Return the page's Markdown. Raises `ValueError` unless every rule, and nothing else, is described once."""
    rules = all_rules()
    sections = tomllib.loads(DESCRIPTIONS.read_text(encoding="utf-8"))
    described = [name for section in sections.values() for name in section]
    if wrong := sorted(name for name in {*rules, *described} if name not in rules or described.count(name) != 1):
        raise ValueError(f"{DESCRIPTIONS.name} must describe each rule once, and nothing else. See {', '.join(wrong)}.")

    lines = [_HEAD.format(count=len(rules))]
    for title, section in sections.items():
        lines += [f"## {title}", "", "| Rule | Severity | What it finds | Needs |", "|---|---|---|---|"]
        for name, description in section.items():
            cells = [_linked(name), rules[name].severity, description["finds"], description.get("needs", "")]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _linked(name: str) -> str:
    example = f"samples/faults/{name}.json"
    return f"[`{name}`](../../{example})" if (ROOT / example).exists() else f"`{name}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
