"""Turning a parsed config back into text."""

from seqviz.core.config.config import Config
from seqviz.formats.config.editing import as_yaml


def config_text(config: Config) -> str:
    """Give the text that the config was read from, or new YAML if it has changed since or never had any."""
    if config.source and config.source.data == config.data:
        return config.source.text
    return as_yaml(config.data)
