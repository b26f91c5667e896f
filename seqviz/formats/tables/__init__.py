"""Tables, from files or from memory, as chunks of Arrow columns. What the columns mean is the caller's business."""

from seqviz.formats.tables.memory import table_in_memory
from seqviz.formats.tables.opening import open_table
from seqviz.formats.tables.reader import UNNAMED, Chunk, TableReader, cells_of

__all__ = ["UNNAMED", "Chunk", "TableReader", "cells_of", "open_table", "table_in_memory"]
