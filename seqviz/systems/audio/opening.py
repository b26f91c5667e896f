"""Opens a sound file on its own, by writing a small config that has the file as its audio-in clip."""

import json
import re
from dataclasses import replace

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import error_location
from seqviz.core.layout.naming import pluralize
from seqviz.formats.configs import config_of, pack_config
from seqviz.formats.extensions import FileFormat
from seqviz.formats.files import File

_CONFIG_TEMPLATE = """\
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
_CODE_FRAMES_PER_SECOND = 25
# The first bytes of a WAV file, a FLAC file, and an MP3 file with or without tags.
_SIGNATURE = re.compile(rb"(RIFF|RIFX|RF64|BW64)....WAVE|fLaC|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.DOTALL)


def recognises(file: File) -> bool:
    """Recognise a sound file by its first bytes or its name. The name gets a damaged one the right message."""
    has_sound_suffix = file.name.lower().endswith((".wav", ".flac", ".mp3"))
    if not file.head:
        return has_sound_suffix
    is_binary = b"\0" in file.head
    return is_binary and (has_sound_suffix or bool(_SIGNATURE.match(file.head)))


def open_file(file: File, context: PackContext) -> Batch:
    # Imported late, so that other files do not wait for libsndfile.
    from seqviz.systems.audio.recording import parse_recording

    content = file.read()
    with error_location(file.name):
        recording = parse_recording(content)
    seconds = len(recording) / recording.sample_rate
    description = (
        f"{seconds:,.1f} s at {recording.sample_rate:,} Hz in {pluralize(recording.channels, 'channel')}, "
        "set in stand-in text. The Audio page shows its chunks."
    )
    text = _CONFIG_TEMPLATE.format(
        name=_quoted(file.name),
        description=_quoted(description),
        frames=min(round(seconds * _CODE_FRAMES_PER_SECOND), 2**31 - 1),
    )
    stem = file.name.rpartition(".")[0] or file.name
    source = File.of_text(f"{stem}.yaml", text).source
    attachments = {**context.attachments, file.name: content}
    return pack_config(config_of(source.data, source), replace(context, attachments=attachments))


def _quoted(text: str) -> str:
    """Quote text for YAML, in which a JSON string is valid."""
    return json.dumps(text, ensure_ascii=False)


FORMAT = FileFormat(recognises, open_file, attachable=True)
