"""The batch collator of Boson AI's Higgs-Audio.

A sample's text holds one placeholder token for every audio clip. The audio travels beside the text in two forms: as
waveform chunks for an encoder, and as streams of discrete codes. Start reading at collation.py, which plans a batch.
"""

from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="audio",
    findings=("audio-clip-dropped", "audio-resampled", "dpo-scores-tie"),
    packers={"audio": Packer(f"{__name__}.schema:Schema", f"{__name__}.configured:pack")},
    samples={"audio-": "Audio"},
    pages=(
        Page(
            title="Audio",
            about="clips and codes",
            hint="Read down: each waveform is cut into chunks, each chunk takes a placeholder in the text, and each "
            "clip's codes form a stream.",
            draw=f"{__name__}.page:audio_page",
            applies=lambda batch: batch.system == "audio",
            otherwise="This batch has no audio clips. Drop in a WAV, FLAC or MP3 file, or open a sample.",
            sample="audio-speech-to-speech",
            instead=f"{__name__}.page:sound_uploader",
        ),
    ),
    conventions=(f"{__name__}.dump:HIGGS_AUDIO",),
    rules=(f"{__name__}.rules",),
    formats=(f"{__name__}.opening:FORMAT",),
)
