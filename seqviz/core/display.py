"""Showing values and messages as HTML.

The core may not import the figures. So the figures add a renderer for each type to `RENDERERS`, where Jupyter finds it.
"""

import re
from collections.abc import Callable
from html import escape
from typing import Any

RENDERERS: dict[type, Callable[[Any], str]] = {}
_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


class Displayed:
    """A value that Jupyter shows with the renderer registered for its class, or for the nearest base class."""

    def _repr_html_(self) -> str | None:
        for cls in type(self).__mro__:
            if cls in RENDERERS:
                return RENDERERS[cls](self)
        return None


def message_html(message: str) -> str:
    """Escape a message for HTML, and set the names between backticks as code."""
    return _CODE.sub(r"<code>\1</code>", escape(message))
