"""Helpers that several test files share."""

import json
import os
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "samples"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])]


def load_vectors(name):
    folder = Path(os.environ.get("SEQVIZ_VECTORS", ROOT / "tests" / "vectors"))
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else []


def vectors(name):
    """Run a test once for each `case` of a vector file."""
    cases = pytest.mark.parametrize("case", load_vectors(name), ids=lambda case: case["name"])
    return lambda test: pytest.mark.vectors(cases(test))


def as_strings(dense):
    return ["".join(str(int(cell)) for cell in row) for row in dense]
