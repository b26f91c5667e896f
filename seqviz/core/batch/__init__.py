"""The one value that every source gives: a layout, layers and facts."""

from seqviz.core.batch.batch import Batch, PackContext, split_fields
from seqviz.core.batch.layers import Basis, Layer
from seqviz.core.batch.traits import Traits
from seqviz.core.model.config import ModelConfig

__all__ = ["Basis", "Batch", "Layer", "ModelConfig", "PackContext", "Traits", "split_fields"]
