"""The files beside this one are our own small look-alikes of other systems' files."""

import json
from pathlib import Path

from seqviz.core.batch import PackContext
from seqviz.core.layout import Modality
from seqviz.formats.files import File
from seqviz.formats.opening import open_file, open_files
from seqviz.systems.cosmos.importers.explaining import origin_lines

FILES = Path(__file__).with_name("files")
MODELS = ("model.yaml", "finetune.toml", "transformer.json", "qwen.json")


def opened(content, name="upload"):
    """From bytes, text, or data to be written as JSON."""
    text = content if isinstance(content, bytes | str) else json.dumps(content)
    return open_file(File(name, text if isinstance(text, bytes) else text.encode()), PackContext())


def together(*files, current=None):
    """The batches of fixtures, by name, and of Files."""
    result = open_files([File.at_path(FILES / f) if isinstance(f, str) else f for f in files], PackContext(), current)
    assert result.problems == ()
    return result.batches


def generated(batch):
    return sum(count for modality, count in batch.layout.modality_counts.items() if modality != Modality.TEXT)


def origins(batch):
    return {line.label: f"{line.provenance} {line.source}".strip() for line in origin_lines(batch)}
