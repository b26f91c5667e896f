"""Fails if the source reads or writes text without naming an encoding.

Without one, Python uses the locale's, so a file that opens here breaks under a Windows code page. Ruff (PLW1514) sees
this only where it can prove that the object is a path, and so misses `Path(__file__).with_name("a.css").read_text()`.
"""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = ("app.py", "seqviz/**/*.py", "pages/*.py", "scripts/*.py", "benchmarks/*.py")


def lines_without_encoding(source: str) -> list[int]:
    """Return the numbers of the lines of `source` that call `read_text` or `write_text` with no `encoding=`."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            continue
        names_encoding = any(keyword.arg == "encoding" for keyword in node.keywords)
        if node.func.attr in ("read_text", "write_text") and not names_encoding:
            lines.append(node.lineno)
    return sorted(lines)


def main() -> None:
    problems = []
    for pattern in SOURCES:
        for path in sorted(ROOT.glob(pattern)):
            for line in lines_without_encoding(path.read_text(encoding="utf-8")):
                problems.append(f'{path.relative_to(ROOT)}:{line}: add encoding="utf-8".')
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
