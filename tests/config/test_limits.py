import json
import tracemalloc

import pytest

import seqviz
from seqviz import SeqvizError, limits
from seqviz.inputs.files import File
from seqviz.inputs.opening import open_files
from seqviz.packers.batch import Context
from tests.config.support import problems
from tests.importing.support import opened

DEEP = 100_000
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1_000))
LONG_TEXT = f"samples:\n  - &a {{text: {'word ' * 20_000}}}\n" + "  - *a\n" * 20_000
ONE = "samples: [{text: 1}]\n"

PAST_A_LIMIT = {
    "yaml nesting": ("a: " + "[" * DEEP, "nesting"),
    "yaml block nesting": ("- " * DEEP + "a", "nesting"),
    "yaml nesting by aliases": (CHAIN, "nesting"),
    "json nesting": ('{"a": ' + "[" * DEEP + "]" * DEEP + "}", "nesting"),
    "json nesting just past": ('{"a": ' + "[" * 64 + "]" * 64 + "}", "nesting"),
    "json lines nesting": ('{"model_mode": "wam"}\n{"a": ' + "[" * DEEP, "nesting"),
    "toml nesting": ("a = " + "[" * DEEP, "nesting"),
    "toml dotted key": ("a." * DEEP + "a = 1", "nesting"),
    "toml dotted table": ("x = 1\n[" + "a." * DEEP + "a]", "nesting"),
    "toml dotted inline key": ("x = {" + "a." * DEEP + "a = 1}", "nesting"),
    "aliases": (ALIASES, "aliases"),
    "merge keys": (MERGES, "aliases"),
    "aliases of long text": (LONG_TEXT, "aliases"),
    "repeat": ("samples: [{text: 1, repeat: 2000000000}]", "samples is over the limit"),
    "repeat of nothing": ("layout: splits\nsamples: [{splits: [{length: 0, mode: full}], repeat: 1e9}]", "limit"),
    "repeat past a number": ("samples: [{text: 1, repeat: 1e30}]", "out of range"),
    "caption": ("samples: [{text: 2000000000}]", "tokens is over the limit"),
    "clip": ("samples: [{vision: {latent: [1e9, 1e9, 1e9], condition_frames: all}}]", "tokens is over the limit"),
    "tokens by repeat": ("samples: [{text: 1000, repeat: 1000000}]", "tokens is over the limit"),
    "request": ('{"model_mode": "text2video", "num_frames": 1e9}', "tokens is over the limit"),
    "layers": (ONE + "model: {num_layers: 1e9}", "at most 1,024"),
    "digits": ('{"samples": [{"text": ' + "9" * DEEP + "}]}", "digits"),
    "variants": (ONE + "variants:\n" + "".join(f"  v{n}:\n" for n in range(101)), "limit of 100"),
}


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("text", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_refusal_takes_little_memory(text, cause):
    opened(ONE)  # so that importing is not counted
    found, peak = peak_of(lambda: problems(text))
    assert cause in found[0]
    assert peak < 20e6


@pytest.mark.parametrize("start", [b"samples:\n", b'{"samples": [', b"[[samples]]\n"])
@pytest.mark.parametrize("size", [limits.CONFIG_BYTES + 1, limits.FILE_BYTES + 1])
def test_a_large_file_is_refused_unread(tmp_path, start, size):
    opened(ONE)
    with (tmp_path / "large").open("wb") as stream:
        stream.write(start + b" " * 70_000)
        stream.truncate(size)
    result, peak = peak_of(lambda: open_files([File.at_path(tmp_path / "large")], Context()))
    assert "over the limit" in result.problems[0]
    assert peak < 20e6


def test_too_many_samples_are_refused_before_they_are_checked():
    with pytest.raises(SeqvizError, match="over the limit of 1,000,000"):
        seqviz.pack({"samples": [{"unknown": 1}] * (limits.SAMPLES + 1)})


def test_ten_million_tokens_in_a_hundred_thousand_distinct_samples_open():
    lengths = [60 + number % 83 for number in range(100_000)]
    batch = opened(json.dumps({"samples": [{"text": length} for length in lengths]}))
    assert batch.layout.document_lens.tolist() == [length + 1 for length in lengths]
    assert batch.layout.length > 10_000_000
    assert batch.mask().count() == sum((length + 1) * (length + 2) // 2 for length in lengths)
