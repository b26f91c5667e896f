"""How values and messages show as HTML. The figures lie above the values, so they register here for Jupyter."""

import re
from collections.abc import Callable
from html import escape
from typing import Any

RENDERERS: dict[type, Callable[[Any], str]] = {}
_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


class Displayed:
    def _repr_html_(self) -> str | None:
        return next((RENDERERS[each](self) for each in type(self).__mro__ if each in RENDERERS), None)


def message_html(message: str) -> str:
    """As HTML, with the names that stand between backticks set as code."""
    return _CODE.sub(r"<code>\1</code>", escape(message))
