"""How values show themselves in Jupyter. The figures lie above the values, so they register here."""

from collections.abc import Callable
from typing import Any

RENDERERS: dict[type, Callable[[Any], str]] = {}


class Displayed:
    def _repr_html_(self) -> str | None:
        return next((RENDERERS[each](self) for each in type(self).__mro__ if each in RENDERERS), None)
