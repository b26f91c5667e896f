"""Options and WAV files for the audio tests."""

import struct

import numpy as np

from seqviz.audio import AudioOptions

IN, OUT, BOS, EOS = 90, 91, 98, 99
IDS = {
    "audio_in_token_id": IN,
    "audio_out_token_id": OUT,
    "pad_token_id": 0,
    "audio_stream_bos_id": BOS,
    "audio_stream_eos_id": EOS,
}


def options(**changes):
    return AudioOptions(**IDS | changes)


def tone(length, period=80):
    return (0.5 * np.sin(2 * np.pi * np.arange(length) / period)).astype(np.float32)


def chunk(name, body, order="<"):
    return name + struct.pack(f"{order}I", len(body)) + body + bytes(len(body) % 2)


def wav_bytes(samples, rate=16_000, bits=16, floats=False, extensible=False, order="<", before=b"", after=b""):
    """`samples` is [frames] or [frames, channels]."""
    samples = samples.reshape(len(samples), -1) if len(samples) else samples[:, None]
    if floats:
        data = samples.astype(f"{order}f{bits // 8}").tobytes()
    else:
        whole = (samples.astype(float) * 2 ** (bits - 1)).round().astype(np.int64).reshape(-1) + 128 * (bits == 8)
        data = (
            whole.astype("<i8").view(np.uint8).reshape(-1, 8)[:, : bits // 8][:, :: 1 if order == "<" else -1].tobytes()
        )
    tag, frame = 3 if floats else 1, samples.shape[1] * bits // 8
    form = struct.pack(
        f"{order}HHIIHH", 0xFFFE if extensible else tag, samples.shape[1], rate, rate * frame, frame, bits
    )
    if extensible:
        form += struct.pack(f"{order}HHII", 22, bits, 0, tag) + bytes.fromhex("00001000800000aa00389b71")
    body = b"WAVE" + before + chunk(b"fmt ", form, order) + chunk(b"data", data, order) + after
    return chunk(b"RIFF" if order == "<" else b"RIFX", body, order)
