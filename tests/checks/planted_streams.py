"""Faults that only a recording shows, each in a tiny model that is written out here."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import seqviz


def attend(queries, keys, **options):
    return scaled_dot_product_attention(queries[:, None], keys[:, None], keys[:, None], **options)[:, 0]


class Denoiser(nn.Module):
    """Joint attention over a caption and a clip. It applies the caption's mask only if it is told to."""

    def __init__(self, applies_mask):
        super().__init__()
        self.applies_mask, self.words, self.patches = (
            applies_mask,
            nn.Embedding(16, 4),
            nn.Conv3d(1, 4, (1, 2, 2), (1, 2, 2)),
        )

    def forward(self, input_ids, attention_mask, latents):
        joint = torch.cat([self.words(input_ids), self.patches(latents).flatten(2).mT], 1)
        keeps = nn.functional.pad(attention_mask, (0, joint.shape[1] - input_ids.shape[1]), value=1).bool()
        return attend(joint, joint, attn_mask=keeps[:, None, None] if self.applies_mask else None)


class Decoder(nn.Module):
    """One layer with learnt positions and a cache."""

    def __init__(self):
        super().__init__()
        self.words, self.positions, self.cache = nn.Embedding(16, 4), nn.Embedding(16, 4), None

    def forward(self, decoder_input_ids, start=0, is_causal=True, labels=None, mask=None):
        hidden = self.words(decoder_input_ids) + self.positions(start + torch.arange(decoder_input_ids.shape[1]))
        self.cache = hidden if self.cache is None else torch.cat([self.cache, hidden], 1)
        return attend(hidden, self.cache, is_causal=is_causal, attn_mask=mask)


IDS = torch.tensor([[3, 4, 5], [6, 7, 0]])
DENOISED = {"input_ids": IDS, "attention_mask": (IDS != 0).long(), "latents": torch.ones(2, 1, 2, 4, 4)}


def recorded(model, *calls, context=None):
    with seqviz.record(model, context) as recording:
        for arguments in calls:
            model(**arguments)
    return seqviz.pack(recording)


def generated(**step):
    prompt = {"decoder_input_ids": IDS[:1]}
    return recorded(
        Decoder(), prompt, {"decoder_input_ids": torch.tensor([[8]]), "start": 3, "is_causal": False} | step
    )


ONLY_ITSELF = {"is_causal": False, "mask": torch.eye(3).bool()[None, None]}
ONE_CLIP = {name: value[:1] for name, value in DENOISED.items()}
FAULTS = [
    ("stream-reads-padding", recorded(Denoiser(applies_mask=False), DENOISED), 1, [0, 1, 3, 10]),
    ("frame-sees-future", recorded(Denoiser(True), ONE_CLIP, context={"video_temporal_causal": True}), 0, [3, 6]),
    ("decoder-sees-answer", recorded(Decoder(), {"decoder_input_ids": IDS[:1], "is_causal": False}), 0, [0, 1]),
    ("decoder-labels-wrong", recorded(Decoder(), {"decoder_input_ids": IDS[:1], "labels": IDS[:1] + 2}), 0, [1, 2]),
    ("stream-not-read", recorded(Decoder(), {"decoder_input_ids": IDS[:1]} | ONLY_ITSELF), 0, [1, 2]),
    ("cache-mask-differs", generated(is_causal=True), 0, [3]),
    ("generated-position-stale", generated(start=2), 0, [3]),
]
