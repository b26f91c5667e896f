import json
import tracemalloc

import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.core import limits
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_files
from tests.formats.config.oversized import ONE, PAST_A_LIMIT
from tests.formats.config.support import problems
from tests.systems.cosmos.importers.support import opened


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
    result, peak = peak_of(lambda: open_files([File.at_path(tmp_path / "large")], PackContext()))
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
