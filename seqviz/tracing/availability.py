"""Whether miniatures can be built here. Asking loads neither torch nor transformers."""

import re

from seqviz.core.model.release import installed_transformers

HOW_TO_INSTALL = "A miniature needs transformers 4.57 or newer. Get it with `pip install 'transformers>=4.57.1,<6'`."


def can_build() -> bool:
    return [int(number) for number in re.findall(r"\d+", installed_transformers())[:2]] >= [4, 57]
