"""A parsed config as text again."""

from seqviz.core.config.config import Config
from seqviz.formats.config.editing import as_yaml


def config_text(config: Config) -> str:
    """The file as it was written, or YAML if the config was changed since or never was a file."""
    return config.source.text if config.source and config.source.data == config.data else as_yaml(config.data)
