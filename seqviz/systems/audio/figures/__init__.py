"""One row of an audio batch: its waveforms, its text and its code streams, joined by ribbons."""

from seqviz.systems.audio.figures.figure import STREAMS_SHOWN, WAVEFORMS_SHOWN, audio_figure

__all__ = ["STREAMS_SHOWN", "WAVEFORMS_SHOWN", "audio_figure"]
