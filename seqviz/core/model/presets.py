"""Published models' settings, as parts of a config. A config's own values win over them."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {}
"""Each system adds its own as it is registered."""
