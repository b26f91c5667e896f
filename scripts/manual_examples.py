"""Run the manual's examples, and write what they print into the pages.

`python -m scripts.manual_examples [PAGE…]` refreshes the pages, and tests/test_manual.py fails when one is stale.
A page's examples run from top to bottom in an empty folder that holds `samples/`, and they share their variables.

    ```python     Runs. What it prints goes into a ```text block right after it.
    ```console    Each line that starts with `$ seqviz` runs. What it prints goes under that line.
    ```yaml       If its first line is a comment such as `# clip.yaml`, it is saved under that name.

Other blocks do not run. Use ```py or ```sh for an example that needs the reader's own model, files or browser.
"""

import io
import re
import shlex
import sys
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

from seqviz.cli import main as run_seqviz

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
WIDTH = 120

_BLOCK = re.compile(
    r"^```python\n(?P<python>.*?)^```\n(?:\n```text\n.*?^```\n)?"
    r"|^```console\n(?P<console>.*?)^```\n"
    r"|^```yaml\n(?P<yaml># (?P<file_name>[\w-]+\.yaml)\n.*?)^```\n",
    re.DOTALL | re.MULTILINE,
)


def with_fresh_outputs(page_text: str) -> str:
    """Run the examples in a page's Markdown, and return the Markdown with what they print now."""
    variables: dict[str, Any] = {}

    def refresh(block: re.Match[str]) -> str:
        if block["python"]:
            output = _printed_by(lambda: exec(block["python"], variables))
            source = f"```python\n{block['python']}```\n"
            return f"{source}\n```text\n{output}```\n" if output else source
        if block["console"]:
            commands = re.findall(r"^\$ (.*)", block["console"], re.MULTILINE)
            return "```console\n" + "".join(map(_command_with_output, commands)) + "```\n"
        Path(block["file_name"]).write_text(block["yaml"], encoding="utf-8")
        return block[0]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("samples").symlink_to(ROOT / "samples")
        return _BLOCK.sub(refresh, page_text)


def _command_with_output(command: str) -> str:
    return f"$ {command}\n{_printed_by(lambda: _run_command(command))}"


def _run_command(command: str) -> None:
    program, *arguments = shlex.split(command)
    if program != "seqviz":
        raise RuntimeError(f"A console block can only run seqviz, and not `{command}`.")
    try:
        run_seqviz(arguments)
    except SystemExit as ending:
        # 1 means that a fault or a difference was found, which is what many examples are there to show.
        if ending.code not in (None, 0, 1):
            raise RuntimeError(f"`{command}` exited with {ending.code}.") from None


def _printed_by(example: Callable[[], object]) -> str:
    # The stream states its encoding, since seqviz falls back to ASCII signs where the output is not UTF-8.
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with redirect_stdout(stream):
        example()
    stream.seek(0)
    return "".join(f"{_wrapped(line.rstrip())}\n" for line in stream.read().splitlines())


def _wrapped(line: str) -> str:
    """Wrap a long sentence, so that the reader need not scroll. A row of a table stays as it is."""
    if len(line) <= WIDTH or "  " in line.strip():
        return line
    return textwrap.fill(line, WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def main(names: list[str]) -> None:
    for page in [Path(name).resolve() for name in names] or PAGES:
        shown = page.read_text(encoding="utf-8")
        fresh = with_fresh_outputs(shown)
        if fresh != shown:
            page.write_text(fresh, encoding="utf-8")
            print(f"Refreshed {page}")


if __name__ == "__main__":
    main(sys.argv[1:])
