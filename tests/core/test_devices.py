"""`pack` moves a batch. The meta device stands for a GPU."""

import pytest
import torch
from tokenizers import Tokenizer, models

import seqviz
from seqviz.formats.opening import as_batch
from tests.checks import builders as make
from tests.support import SAMPLES

NAMES = ["tiny-video-with-actions", "bagel-tiny", "qwen-packed", "tokens-right-padded", "audio-dpo"]
NAMES += ["speculative-mixed-step", "token-rows-prompts-and-answers"]
SOURCES = {name: SAMPLES / f"{name}.yaml" for name in NAMES} | {"dump": make.packed([[3, 4]])}


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu")], ids=["name", "object"])
@pytest.mark.parametrize("name", SOURCES)
def test_back_to_the_cpu(name, device):
    elsewhere = seqviz.pack(SOURCES[name], "meta")
    expected, moved = seqviz.pack(SOURCES[name]).tensors(), seqviz.pack(elsewhere, device).tensors()
    assert moved.keys() == expected.keys()
    assert all(tensor.is_cpu and tensor.equal(expected[key]) for key, tensor in moved.items())
    assert as_batch(elsewhere) is elsewhere and elsewhere.context.device == "meta"


def test_a_moved_batch_keeps_its_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    batch = seqviz.pack({"samples": [{"text": "pour the tea slowly"}]}, tokenizer=tokenizer)
    moved = seqviz.pack(batch, "meta")
    assert (moved.context.device, moved.estimated, moved.layout.length) == ("meta", False, batch.layout.length)
