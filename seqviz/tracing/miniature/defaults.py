"""What some of transformers' default configs lack before a model can be built from them. A real config wins."""

from typing import Any

COMPLETIONS: dict[str, dict[str, Any]] = {}
