"""The one value that every source gives: a layout, layers and facts."""

from seqviz.batch.facts import Facts
from seqviz.batch.layers import Basis, Layer
from seqviz.batch.traits import Traits
from seqviz.batch.value import Batch, PackContext, split_fields

__all__ = ["Basis", "Batch", "Facts", "Layer", "PackContext", "Traits", "split_fields"]
