import struct
import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.audio import read_wav
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_file, open_files
from seqviz.systems.audio.figures import audio_figure
from seqviz.systems.audio.recording import parse_recording
from tests.systems.audio.support import IDS, IN, chunk, tone, wav_bytes

TONE = tone(1_001)
PLAIN = wav_bytes(TONE)
DATA = PLAIN.index(b"data") + 4


def with_size(size):
    return PLAIN[:DATA] + struct.pack("<I", size) + PLAIN[DATA + 4 :]


FORMS = {
    "8-bit": wav_bytes(TONE, bits=8),
    "24-bit": wav_bytes(TONE, bits=24),
    "32-bit": wav_bytes(TONE, bits=32),
    "float": wav_bytes(TONE, bits=32, floats=True),
    "double": wav_bytes(TONE, bits=64, floats=True),
    "stereo": wav_bytes(np.stack([1.5 * TONE, 0.5 * TONE], axis=1)),
    "extensible 5.1": wav_bytes(np.stack([TONE] * 6, axis=1), bits=24, extensible=True),
    "extensible float": wav_bytes(TONE, bits=32, floats=True, extensible=True),
    "big-endian": wav_bytes(TONE, bits=24, order=">"),
    "tags": wav_bytes(TONE, before=chunk(b"bext", b"odd"), after=chunk(b"LIST", b"INFO") + b"id3 \xff"),
    "no pad byte": wav_bytes(TONE, before=chunk(b"bext", b"odd")[:-1]),
    "piped by ffmpeg": with_size(0xFFFFFFFF),
    "piped by sox": with_size(0x7FFFF000),
    "never closed": b"RIFF\x24\0\0\0" + with_size(0)[8:],
    "RF64": b"RF64\xff\xff\xff\xffWAVE"
    + chunk(b"ds64", struct.pack("<3QI", 0, 2_002, 1_001, 0))
    + with_size(0xFFFFFFFF)[12:]
    + chunk(b"LIST", b"INFO"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_a_plain_file(form):
    np.testing.assert_allclose(parse_recording(FORMS[form])[:], TONE, atol=1 / 255 if form == "8-bit" else 1e-4)
    batch = open_file(File("no extension", FORMS[form]), PackContext())
    assert batch.to_dict()["chunks"] == [[[0, 1_001]]]


def test_a_file_from_pythons_own_writer(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as writer:
        writer.setparams((2, 2, 44_100, 0, "NONE", ""))
        writer.writeframes(struct.pack("<4h", 16_384, 0, -32_768, -32_768))
    waveform = read_wav(tmp_path / "a.wav")
    assert (waveform.sample_rate, waveform.audio.tolist()) == (44_100, [0.25, -1])


@pytest.mark.parametrize(
    ("tag", "values"),
    [(7, {0x00: -32_124, 0x80: 32_124, 0xFF: 0, 0xEF: 132}), (6, {0xD5: 8, 0x55: -8, 0xAA: 32_256, 0xC5: 264})],
    ids=["mu-law", "A-law"],
)
def test_telephone_audio(tag, values):
    body = b"WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", tag, 1, 8_000, 8_000, 1, 8)) + chunk(b"data", bytes(values))
    assert (parse_recording(chunk(b"RIFF", body))[:] * 32_768).tolist() == list(values.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN[:-100], "cut short: it has 1,902 of its 2,002 bytes"),
        (PLAIN[:30], "damaged .*No 'data' chunk"),
        (PLAIN[:20] + b"\x55" + PLAIN[21:], "damaged .*'fmt ' chunk"),
        (PLAIN[:22] + b"\0" + PLAIN[23:], "Channel count is zero"),
        (b"ID3\x04\0\0\0\0", "no sound file"),
    ],
    ids=["samples cut", "header cut", "mp3 inside", "no channels", "mp3"],
)
def test_bad_files_are_refused_by_name(content, message):
    with pytest.raises(SeqvizError, match=f"^a.wav: .*{message}"):
        open_file(File("a.wav", content), PackContext())


@settings(max_examples=30)
@given(st.integers(12, 47), st.integers(0, 255))
def test_a_damaged_header_opens_or_is_refused(place, byte):
    try:
        batch = open_file(File("a.wav", PLAIN[:place] + bytes([byte]) + PLAIN[place + 1 :]), PackContext())
    except SeqvizError as error:
        assert error.problems[0].startswith("a.")
    else:
        assert audio_figure(batch).data


@pytest.mark.parametrize("name", ["take 1.wav", 'a: "b" #{c}.wav', "größe 🎙.wav"])
def test_a_wav_alone_gets_a_config_that_can_be_edited(name):
    opened = open_files([File(name, wav_bytes(tone(44_100 * 2 + 1), rate=44_100))], PackContext())
    (batch,) = opened.batches
    assert (batch.name, batch.to_dict()["chunks"]) == (name, [[[0, 32_001]]])
    assert [finding.rule for finding in batch.findings] == ["audio-resampled"]
    text = batch.config.source.text.replace("chunk_size_seconds: 30", "chunk_size_seconds: 1")
    assert len(open_file(File.of_text("edited.yaml", text), opened.context).to_dict()["chunks"][0]) == 3


def test_an_empty_recording_opens_with_a_warning():
    batch = open_file(File("a.wav", wav_bytes(TONE[:0])), PackContext())
    assert [finding.rule for finding in batch.findings] == ["audio-clip-dropped"]
    assert audio_figure(batch).data


def config_naming(name):
    sample = {"input_ids": [IN], "waveforms": [{"file": name}]}
    return {"layout": "audio", "options": IDS | {"return_audio_in_tokens": False}, "samples": [sample]}


@pytest.mark.parametrize("name", ["a.wav", "clips/a.wav"])
def test_a_config_finds_a_wav_that_is_opened_with_it(name):
    config = File.of_text("a.yaml", str(config_naming(name)))
    opened = open_files([File("a.wav", PLAIN), config], PackContext())
    assert (opened.batches[-1].name, opened.batches[-1].to_dict()["chunks"]) == ("a.yaml", [[[0, 1_001]]])
    (problem,) = open_files([File("a.wav", wav_bytes(TONE, rate=8_000)), config], PackContext()).problems
    assert "add `resample: true`" in problem


def test_a_config_cannot_name_a_path(tmp_path, monkeypatch):
    (tmp_path / "a.wav").write_bytes(PLAIN)
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", str(tmp_path / "a.wav")):
        with pytest.raises(SeqvizError, match="no WAV named"):
            seqviz.pack(config_naming(name))
