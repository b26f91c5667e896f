"""Public names that are imported on first use, because torch, Plotly and pyarrow each take a while to load."""

import sys
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any


def import_on_first_use(
    package: str, places: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Make a package's `__getattr__` and `__dir__`.

    Call it in the `else` of an `if TYPE_CHECKING` that imports the same names. Type checkers then see each name's real
    type and no `__getattr__`, so they report a misspelt name.

    Args:
        package: The package's `__name__`.
        places: Where each name is defined, as `"module:attribute"`, or as `"module"` for a submodule.
    """

    def get_attribute(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(places[name] if ":" in places[name] else f"{places[name]}:")

    def list_names() -> list[str]:
        module = sys.modules[package]
        return sorted({*vars(module), *module.__all__})

    return get_attribute, list_names
