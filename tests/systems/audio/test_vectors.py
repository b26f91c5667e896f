import numpy as np
import pytest
import torch

import seqviz
from seqviz import SeqvizError, audio
from seqviz.systems.audio.figures import audio_figure
from tests.support import DEVICES, vectors


def outcome(call):
    try:
        return call().to_dict()
    except SeqvizError as error:
        return {"error": error.code}


def sample_of(data, device):
    def tensor(values):
        return None if values is None else torch.tensor(values, dtype=torch.int64, device=device)

    return audio.AudioSample(
        tensor(data["input_ids"]),
        tensor(data.get("label_ids")),
        [audio.Waveform(**waveform) for waveform in data.get("waveforms", [])],
        [tensor(matrix) for matrix in data.get("codes", [])],
        [tensor(matrix) for matrix in data.get("code_labels", [])],
        data.get("reward"),
        data.get("group_id"),
    )


@pytest.mark.parametrize("device", DEVICES)
@vectors("audio")
def test_the_library_collates_as_the_original_does(case, device):
    given = case["input"]
    collate = {"plain": audio.collate, "dpo": audio.collate_dpo, "grpo": audio.collate_grpo}[given["mode"]]
    inputs = [sample_of(sample, device) for sample in given.get("samples", [])] or [
        audio.AudioGroup([sample_of(sample, device) for sample in group["samples"]], group.get("scores", ()))
        for group in given.get("groups", [])
    ]
    assert outcome(lambda: collate(inputs, audio.AudioOptions(**given["options"]))) == case["expected"]


@vectors("audio")
def test_a_config_collates_as_the_original_does_and_its_views_agree(case):
    config, expected = case["input"] | {"layout": "audio"}, case["expected"]
    assert outcome(lambda: seqviz.pack(config)) == expected
    if "error" in expected:
        return
    batch = seqviz.pack(config)
    layout, real = batch.layout, torch.tensor(expected["attention_mask"]).bool()
    tokens = layout.tokens(np.arange(layout.length))
    assert layout.token_ids(tokens).reshape(real.shape).tolist() == expected["input_ids"]
    assert layout.positions(tokens).reshape(real.shape).tolist() == ((real.cumsum(1) - 1) * real).tolist()
    labels = torch.tensor(expected["label_ids"] or np.full(real.shape, -100))
    shifted = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100).where(real, -100)
    assert layout.token_labels(tokens).reshape(real.shape).tolist() == shifted.tolist()
    assert torch.equal(batch.mask().dense(), torch.block_diag(*(row.outer(row).tril() for row in real)))
    for row in range(len(real)):
        assert "input_ids  " in audio_figure(batch, row).layout.yaxis.ticktext
