"""Whether miniatures can be built here. Asking loads neither torch nor transformers."""

from seqviz.core.model.release import transformers_is_before

HOW_TO_INSTALL = "A miniature needs transformers 4.57 or newer. Get it with `pip install 'transformers>=4.57.1,<6'`."


def can_build() -> bool:
    return not transformers_is_before(4, 57)
