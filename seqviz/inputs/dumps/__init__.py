"""Dumps: one batch from the user's own pipeline, as `.pt`, `.safetensors`, `.npz` or JSON."""

from seqviz.inputs.dumps.batch import DumpBatch, dump_batch
from seqviz.inputs.dumps.readers import read_dump, recognises
from seqviz.inputs.files import File
from seqviz.packers.batch import Context

__all__ = ["DumpBatch", "open_file", "recognises"]


def open_file(file: File, context: Context) -> DumpBatch:
    return dump_batch(read_dump(file), context=context)
