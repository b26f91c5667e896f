"""`python -m scripts.rules_page` writes docs/reference/rules.md from the rules' own docstrings.

A docstring's first paragraph says what the rule finds. A later one that starts with `Needs:` says what it must be told.
The first line of its module's docstring is the title of its section, and a system's rules share one.
"""

import inspect
import sys
from pathlib import Path

from seqviz.checks.catalog import all_rules
from seqviz.checks.rule import Rule

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference" / "rules.md"

_HEAD = """\
<!-- Written by `python -m scripts.rules_page`. Edit the rules' docstrings, and not this page. -->

# Rules

These are all the rules that [`seqviz check`](../guides/checks.md) runs. You can
[ignore any of them, change its severity, or add your own](../guides/ci.md).

An *invariant*, in bold, says what must hold. A rule that *explains* one names a known cause of a violation, which is
then reported under that rule's name. "Needs" names what a rule must be told, through the [context](dumps.md#context), a
tokenizer or the batch itself. Without that, the rule is listed as not run, and an invariant makes the verdict
incomplete.

Where a rule's name is a link, it leads to a small batch with that fault. Run `seqviz check` on the file to read the
rule's message and its fix. Packers and readers add [findings of their own](findings.md#findings-that-are-not-rules).
"""


def page() -> str:
    """Return the page's Markdown. Raises `ValueError` if a rule has no docstring."""
    sections: dict[str, list[Rule]] = {}
    for rule in all_rules().values():
        module = rule.find.__module__
        title = (sys.modules[module].__doc__ or "").partition("\n")[0].removesuffix(".")
        if module.startswith("seqviz.systems."):
            title = f"Only for the system `{module.split('.')[2]}`"
        sections.setdefault(title, []).append(rule)

    lines = [_HEAD]
    for title, rules in sections.items():
        lines += [f"## {title}", "", "| Rule | Severity | What it finds | Needs |", "|---|---|---|---|"]
        for rule in sorted(rules, key=lambda rule: rule.kind != "invariant"):
            name = f"**{_linked(rule.name)}**" if rule.kind == "invariant" else _linked(rule.name)
            finds, needs = _description(rule)
            if rule.explains:
                finds += f" Explains {' and '.join(f'`{invariant}`' for invariant in rule.explains)}."
            cells = [cell.replace("|", "\\|") for cell in (name, rule.severity, finds, needs)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _description(rule: Rule) -> tuple[str, str]:
    """What a rule finds, and what it needs."""
    paragraphs = [" ".join(paragraph.split()) for paragraph in (inspect.getdoc(rule.find) or "").split("\n\n")]
    if not paragraphs[0]:
        raise ValueError(f"The rule {rule.name} has no docstring. Say in one what it finds.")
    needs = next((paragraph for paragraph in paragraphs if paragraph.startswith("Needs:")), "")
    needs = needs.removeprefix("Needs:").strip().removesuffix(".")
    return paragraphs[0], needs[:1].upper() + needs[1:]


def _linked(name: str) -> str:
    example = f"samples/faults/{name}.json"
    return f"[`{name}`](../../{example})" if (ROOT / example).exists() else f"`{name}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
