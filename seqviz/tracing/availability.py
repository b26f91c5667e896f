"""Whether miniatures can be built here. Asking loads neither torch nor transformers."""

from importlib.util import find_spec

HOW_TO_INSTALL = "A miniature needs transformers. Install it with `pip install 'transformers>=5.27,<6'`."


def can_build() -> bool:
    return find_spec("transformers") is not None
