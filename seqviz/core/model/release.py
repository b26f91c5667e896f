"""Which release of transformers is installed. Asking does not import it."""

import re
import sys
from functools import cache
from importlib import metadata


def installed_transformers() -> str:
    """Return a version such as "4.57.6", or "" if transformers is not installed."""
    # A checkout on the import path wins over the installed package.
    return str(getattr(sys.modules.get("transformers"), "__version__", "")) or _in_metadata()


def transformers_is_before(major: int, minor: int = 0) -> bool:
    """Whether the installed release is older than this one. It is also true if none is installed."""
    return [int(number) for number in re.findall(r"\d+", installed_transformers())[:2]] < [major, minor]


@cache
def _in_metadata() -> str:
    try:
        return metadata.version("transformers")
    except metadata.PackageNotFoundError:
        return ""
