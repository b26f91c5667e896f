"""`python -m benchmarks [GROUP…]` prints the rows of docs/reference/speed.md."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness import print_rows

GROUPS = [
    path.stem for path in sorted(Path(__file__).parent.glob("*.py")) if "\ndef run(" in path.read_text(encoding="utf-8")
]


def main() -> None:
    chosen = sys.argv[1:] or GROUPS
    if unknown := set(chosen) - set(GROUPS):
        sys.exit(f"There is no group {', '.join(unknown)}. Use {', '.join(GROUPS)}.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(
        f"{os.cpu_count()} {platform.machine()} cores, {gpu}, Python {platform.python_version()}, torch "
        f"{torch.__version__}\n"
    )
    print_rows(row for group in chosen for row in import_module(f"benchmarks.{group}").run())


main()
