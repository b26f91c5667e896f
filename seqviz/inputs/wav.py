"""A WAV file alone, which opens as the audio-in clip of a small config."""

import json
from dataclasses import replace

from seqviz.errors import at
from seqviz.inputs.files import File
from seqviz.layout.naming import counted
from seqviz.packers.batch import Batch, Context
from seqviz.packers.registry import config_of, pack_config

_CONFIG = """\
version: 1
name: {name}
description: {description}
layout: audio
options:
  # These ids are stand-ins, as are those of the text. Put in your tokenizer's.
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  chunk_size_seconds: 30
  vad_cut: true
  split_vads: false
  duplicate_audio_triplet: false
  use_delay_pattern: true
  return_audio_in_tokens: false
samples:
  # A question, the recording, and a spoken answer.
  - input_ids: [1, 2, 80, 90, 81, 82, 91, 81]
    label_ids: [-100, -100, -100, -100, -100, 82, 91, 81]
    waveforms:
      - file: {name}
        resample: true
        cuts: []  # voice-activity ranges, in samples at the encoder's rate: [[0, 8000], [12000, 16000]]
    codes:
      - {{codebooks: 8, frames: {frames}}}
      - {{codebooks: 8, frames: 12}}
"""
_CODES_A_SECOND = 25


def recognises(file: File) -> bool:
    """By its name too, so that an MP3 named .wav is not read as a config."""
    signed = file.head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64") and file.head[8:12] == b"WAVE"
    return signed or (file.name.lower().endswith(".wav") and (b"\0" in file.head or not file.head))


def open_file(file: File, context: Context) -> Batch:
    # Imported late, because its package loads torch.
    from seqviz.packers.audio.wav import parse_wav

    content = file.read()
    with at(file.name):
        wav = parse_wav(content)
    seconds = len(wav) / wav.sample_rate
    text = _CONFIG.format(
        name=_quoted(file.name),
        description=_quoted(
            f"{seconds:,.1f} s at {wav.sample_rate:,} Hz in {counted(wav.channels, 'channel')}, set in stand-in text. "
            "The Audio page shows its chunks."
        ),
        frames=min(round(seconds * _CODES_A_SECOND), 2**31 - 1),
    )
    source = File.of_text(f"{file.name.rpartition('.')[0] or file.name}.yaml", text).source
    attachments = {**context.attachments, file.name: content}
    return pack_config(config_of(source.data, source), replace(context, attachments=attachments))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
