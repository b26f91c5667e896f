import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqviz.audio import AudioSample, Waveform, as_batch, collate
from seqviz.systems.audio.figures import audio_figure
from seqviz.systems.audio.figures.marks import WIDTH
from tests.systems.audio.support import IN, OUT, options


def hovers_of(figure):
    return [text for trace in figure.data if trace.type == "bar" for text in trace.hovertext]


@settings(max_examples=25)
@given(st.integers(1, 9), st.integers(0, 90), st.booleans(), st.booleans())
def test_each_cell_of_the_staircase_is_the_collators_own(count, frames, delay, through):
    codes = 100 + np.arange(count * frames).reshape(count, frames)
    samples = [AudioSample([1, OUT], [1, OUT], codes=[codes], code_labels=[np.where(codes % 3, codes, -100)])]
    chosen = options(use_delay_pattern=delay, disable_audio_codes_transform=through)
    result, figure = collate(samples, chosen), audio_figure(as_batch(samples, chosen))
    found = re.findall(r"codebook (\d+), column (\d+): id (\d+), (?:label (\d+))?", " ".join(hovers_of(figure)))
    cells = {(int(k), int(t)): (int(code), int(label or -100)) for k, t, code, label in found}
    assert cells == {at: (result.audio_out_ids[at], result.label_audio_ids[at]) for at in cells}
    width = result.audio_out_ids.shape[1]
    ends = {*range(min(width, count + 1)), *range(max(0, width - count - 1), width)}
    assert cells.keys() >= {(k, t) for k in range(count) for t in ends}
    if width > 8:
        assert any(f"loss on {(result.label_audio_ids >= 0).sum()}" in note.text for note in figure.layout.annotations)


def test_the_waveform_is_the_real_one():
    audio = np.zeros(16_000, dtype=np.float32)
    audio[12_000] = 0.3
    sample = AudioSample([IN], waveforms=[Waveform(sample_rate=16_000, audio=audio)])
    envelope = audio_figure(as_batch([sample], options(return_audio_in_tokens=False))).data[0]
    assert envelope.x[np.argmin(envelope.y[:-1])] == pytest.approx(0.75 * WIDTH, abs=2)


@pytest.mark.parametrize("triplets", [False, True])
def test_hours_of_audio_make_a_small_figure(triplets):
    text = [*[5] * 50_000, 80, IN, 81, *[OUT] * 30]
    codes = [np.zeros((64, 2_000), dtype=int)] * 31
    sample = AudioSample(text, text, [Waveform(sample_rate=16_000, length=16_000 * 36_000)], codes)
    batch = as_batch([sample], options(chunk_size_seconds=1, duplicate_audio_triplet=triplets, use_delay_pattern=True))
    assert len(hovers_of(audio_figure(batch))) < 8_000
