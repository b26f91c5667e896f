"""A model with a config's layers and attention, narrow and with random weights. Only this package uses transformers."""

from seqviz.tracing.miniature.building import Miniature, causal_architectures, miniature
from seqviz.tracing.miniature.flash import flash_stand_ins

__all__ = ["Miniature", "causal_architectures", "flash_stand_ins", "miniature"]
