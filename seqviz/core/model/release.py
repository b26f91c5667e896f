"""Which release of transformers is installed. Asking does not import it."""

import sys
from functools import cache
from importlib import metadata


def installed_transformers() -> str:
    """Return a version such as "4.57.6", or "" if transformers is not installed."""
    # A checkout on the import path wins over the installed package.
    return str(getattr(sys.modules.get("transformers"), "__version__", "")) or _in_metadata()


@cache
def _in_metadata() -> str:
    try:
        return metadata.version("transformers")
    except metadata.PackageNotFoundError:
        return ""
