from seqviz.ui.audio_view import audio_page
from seqviz.ui.shell import page

with page(
    "Audio",
    "Read down: each waveform is cut into chunks, each chunk takes a placeholder in the text, and each clip's codes "
    "form a stream.",
) as batch:
    audio_page(batch)
