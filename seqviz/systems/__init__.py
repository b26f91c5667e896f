"""The systems that come with seqviz. Each is one folder, and one line here."""

from importlib import import_module

from seqviz.core.registry import register

BUILT_IN = (
    "cosmos",
    "bagel",
    "text",
    "qwen_vl",
    "speculative",
    "token_rows",
    "audio",
)


def register_built_in() -> None:
    for name in BUILT_IN:
        register(import_module(f"{__name__}.{name}").SYSTEM)
