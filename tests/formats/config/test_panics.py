"""A tokenizer.json that makes `tokenizers` panic gets a message."""

import json
import os

import pytest
import tokenizers

import seqviz
from seqviz import SeqvizError
from seqviz.core.tokenizer import refusing_failures
from seqviz.formats.tokenizer_panics import without_panic_report

SOUND = json.loads(tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "tea": 1}, "?")).to_str())
# Each with the call of the library that panics on it, and seqviz's message.
DAMAGE = {
    "load": (
        {"normalizer": {"type": "Precompiled", "precompiled_charsmap": None}},
        lambda backend: None,
        "this is not a tokenizer.json",
    ),
    "encode": (
        {"pre_tokenizer": {"type": "FixedLength", "length": 0}},
        lambda backend: backend.encode("tea"),
        "cannot encode",
    ),
    "decode": (
        {"decoder": {"type": "Strip", "content": "a", "start": 1, "stop": 2}},
        lambda backend: backend.decoder.decode(["a", "tea"]),
        "cannot decode",
    ),
}


@pytest.mark.parametrize("stage", DAMAGE)
def test_a_panic_becomes_a_message(stage, tmp_path):
    change, call, message = DAMAGE[stage]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(SOUND | change), encoding="utf-8")
    with pytest.raises(BaseException, match=r".") as panic:
        call(tokenizers.Tokenizer.from_file(str(path)))
    assert panic.typename == "PanicException"
    with pytest.raises(SeqvizError, match=message):
        seqviz.pack({"samples": [{"text": "tea"}]}, tokenizer=path)


def test_loading_prints_nothing_of_the_panic(tmp_path, capfd):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(SOUND | DAMAGE["load"][0]), encoding="utf-8")
    with pytest.raises(SeqvizError):
        seqviz.check({"input_ids": [[1]]}, tokenizer=path)
    assert capfd.readouterr().err == ""


def test_other_output_is_passed_on(capfd):
    with without_panic_report():
        os.write(2, b"during ")
    os.write(2, b"after")
    assert capfd.readouterr().err == "during after"


def test_ctrl_c_stays_an_interruption():
    with pytest.raises(KeyboardInterrupt), refusing_failures("problem", "Remedy."):
        raise KeyboardInterrupt
