import pytest
import torch

from seqviz import SeqvizError
from seqviz.audio import AudioSample, Waveform, collate
from tests.support import DEVICES
from tests.systems.audio.support import IN, options, tone

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


def samples_of(*waveforms, rate=16_000):
    return [AudioSample([1, IN], waveforms=[Waveform(sample_rate=rate, **each)]) for each in waveforms]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("length", "chunks"), [(2_561, 1), (480_000, 1), (500_001, 2)])
@pytest.mark.parametrize("padding", ["max_length", "longest"])
def test_whispers_features_have_the_shape_that_lengths_alone_give(length, chunks, padding, device):
    extractor, long = transformers.WhisperFeatureExtractor(feature_size=80), torch.tensor(tone(length), device=device)
    chosen = options(mel_bins=80, encoder_padding_method=padding, return_audio_in_tokens=False)
    real = collate(samples_of({"audio": long}, {"audio": tone(333, 20)}), chosen, extractor=extractor, device=device)
    assert real.to_dict() == collate(samples_of({"length": length}, {"length": 333}), chosen).to_dict()
    assert (real.audio_features.shape, real.audio_features.device.type) == (real.audio_features_shape, device)
    assert len(real.audio_features) == chunks + 1

    # Each chunk alone, with the extractor's own padding and mask.
    frames = min(3_000, real.audio_features.shape[2])
    pieces = [*long.cpu().split(480_000), tone(333, 20)]
    for features, mask, piece in zip(real.audio_features, real.audio_feature_attention_mask, pieces, strict=True):
        alone = extractor(piece, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt")
        assert torch.equal(mask[:frames].cpu(), alone["attention_mask"][0, :frames])
        # The last frames see what lies past the end, which depends on the padding.
        torch.testing.assert_close(
            features[:, : frames - 2].cpu(), alone["input_features"][0, :, : frames - 2], atol=1e-3, rtol=0
        )


def test_a_codec_extractor_gets_the_chunks():
    extractor, wave = transformers.DacFeatureExtractor(sampling_rate=24_000, hop_length=960), torch.tensor(tone(13_000))
    chosen = options(
        encoder="xcodec", encoder_padding_method="longest", chunk_size_seconds=0.5, return_audio_in_tokens=False
    )
    result = collate(samples_of({"audio": wave}, rate=24_000), chosen, extractor=extractor)
    assert result.audio_features.shape == (2, 1, 12_480)
    heard = [row[0, :length] for row, length in zip(result.audio_features, result.audio_wv_lengths, strict=True)]
    assert torch.equal(torch.cat(heard), wave)


@pytest.mark.parametrize(
    ("waveform", "extractor", "message"),
    [
        ({"audio": tone(500)}, {"feature_size": 80}, r"shape \[1, 80, 3000\], not \[1, 128, 3000\]"),
        ({"audio": tone(500)}, {"sampling_rate": 8_000}, "takes 8000 Hz"),
        ({"length": 500}, {}, r"waveforms\[0\]: it has only a length"),
        ({"audio": torch.ones(500, dtype=torch.int16)}, {}, "Scale them to floats"),
        ({"audio": torch.ones(2, 500)}, {}, "Give one channel"),
    ],
)
def test_an_extractor_that_does_not_suit_is_refused(waveform, extractor, message):
    extractor = transformers.WhisperFeatureExtractor(**extractor)
    with pytest.raises(SeqvizError, match=message):
        collate(samples_of(waveform), options(return_audio_in_tokens=False), extractor=extractor)
