"""Files that serve another file, and are no batch of their own."""

import io
import json
import wave

import seqviz
from seqviz.formats.files import File
from tests.systems.cosmos.importers.support import together


def sound(name, samples):
    stream = io.BytesIO()
    with wave.open(stream, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(2 * samples))
    return File(name, stream.getvalue())


def test_a_wav_that_a_config_names_is_no_batch_of_its_own(tmp_path):
    (tmp_path / "named.wav").write_bytes(sound("named.wav", 8_000).content)
    config = seqviz.pack(tmp_path / "named.wav").config.source.text.replace('name: "named.wav"', "name: mine")
    batches = together(sound("named.wav", 8_000), File("mine.yaml", config.encode()), sound("other.wav", 4_000))
    assert [batch.name for batch in batches] == ["mine", "other.wav"]


def test_a_qwen_config_is_the_context_of_a_dump():
    dump = File("dump.json", json.dumps({"input_ids": [[1, 905, 905, 2]]}).encode())
    (alone,) = together(dump)
    assert alone.model_config.image_token_id is None
    for (batch,) in (together(dump, "qwen.json"), together("qwen.json", current=alone)):
        assert (batch.model_config.image_token_id, batch.model_config.spatial_merge_size) == (905, 2)
