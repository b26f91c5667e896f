"""`Batch`, the value that a config, a dump and a recorded step all become: a layout, layers and a model config."""

from seqviz.core.batch.batch import Batch, PackContext, split_fields
from seqviz.core.batch.layers import Basis, Layer
from seqviz.core.batch.traits import Traits
from seqviz.core.model.config import ModelConfig

__all__ = ["Basis", "Batch", "Layer", "ModelConfig", "PackContext", "Traits", "split_fields"]
