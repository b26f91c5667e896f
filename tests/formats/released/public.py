"""The public names, signatures, flags and page addresses, as plain data."""

import inspect
from importlib import import_module

import typer

import seqviz
from seqviz.cli import COMMANDS
from tests.support import ROOT

TOP_LEVEL = (
    *("pack", "read_config", "check", "save", "plan", "trace", "transcript", "show"),
    *("scan", "watch", "ScanCallback", "Finding", "SeqvizError"),
)
MODULES = ("audio", "bagel", "cosmos", "figures", "padding", "token_rows")
MEMBERS = {
    "Batch": ("to_dict", "tensors", "mask", "declared_mask"),
    "Config": ("variant",),
    "Mask": (
        *("from_splits", "from_mask_mod", "from_block_mask", "from_dense", "count", "allows", "tile", "dense"),
        *("to_block_mask", "block_mask_tensors", "mask_mod_source"),
    ),
}


def parameters(call):
    """Each as its name, its kind and its default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(call).parameters.values()
    ]


def flags(command):
    program = typer.Typer(add_completion=False)
    program.command()(import_module(f"seqviz.cli.{command}").run)
    return sorted(flag for each in typer.main.get_command(program).params for flag in each.opts if flag[0] == "-")


def described():
    calls = {name: getattr(seqviz, name) for name in TOP_LEVEL}
    calls |= {f"scanning.{name}": getattr(seqviz.scanning, name) for name in ("load", "merge")}
    for owner, names in MEMBERS.items():
        calls |= {f"{owner}.{name}": getattr(getattr(seqviz, owner), name) for name in names}
    for owner in MODULES:
        module = getattr(seqviz, owner)
        calls |= {f"{owner}.{name}": getattr(module, name) for name in module.__all__}
    return {
        "calls": {name: parameters(call) for name, call in calls.items()},
        "commands": {command: flags(command) for command in COMMANDS},
        "pages": sorted(path.stem for path in (ROOT / "pages").glob("*.py")),
    }
