"""Whatever a file holds, the outcome is a batch or a SeqvizError."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from seqviz import SeqvizError
from seqviz.core.batch import PackContext
from seqviz.formats.config.editing import REMOVE, apply_edits, as_yaml
from seqviz.formats.config.source import read_source
from seqviz.formats.files import File
from seqviz.formats.opening import open_files
from seqviz.systems.cosmos.importers.explaining import origin_lines, origin_notes
from tests.formats.config.support import CLEAN
from tests.fuzzing import examples
from tests.systems.cosmos.importers.support import FILES, opened

EVERYTHING = """\
version: 1
layout: cosmos
preset: cosmos3-nano
options: {video_temporal_causal: false, initial_mrope_temporal_offset: 0.5, temporal_compression_factor: 4}
special_tokens: {bos_token_id: 1}
model: {num_layers: 2, mrope_section: [24, 20, 20], spatial_compression: 16}
attention: {implementation: three_way, cp_world_size: 2, natten_parameter_list: [null, {window_size: [2, 2, 2]}]}
samples:
  - text: {ids: [1, 2]}
    vision: {pixels: [9, 96, 96], fps: 8, condition_frames: [0]}
    timestep: [0.1, 0.2, 0.3]
    repeat: 2
variants:
  other:
    attention: {natten_parameter_list: null}
    samples:
      - {action: {steps: 4, fps: 2}, sound: {frames: 3}, vision: {latent: [2, 2, 2], context: [{latent: [1, 2, 2]}]}}
"""
SPLITS = "layout: splits\nsamples: [{splits: [{length: 2, mode: causal, name: a}, {length: 3, mode: noise}]}]\n"
TEXTS = [*CLEAN.values(), EVERYTHING, SPLITS, *(path.read_text(encoding="utf-8") for path in sorted(FILES.iterdir()))]
DATA = [read_source("f", text.splitlines()[0] if text.startswith('{"') else text).data for text in TEXTS]

SYNTAX = [*"{}[],:=\"'#&*!|>-?%@`\\\t\n\r\x00\x85\ufeff ", "<<", "---", "/*", "//", "1e999", "\\ud800", "&a ", "*a"]
PIECES = st.sampled_from(SYNTAX).map(str.encode) | st.binary(max_size=3)
LEAVES = st.sampled_from(
    [None, True, 0, 1, -1, 3, 0.5, 1e-9, 2**31 - 1, 2**70, 1e300, float("nan"), "", "all", "7", "²", "${x}", "a\nb"]
)
KEYS = st.sampled_from(["samples", "text", "config", "model", "length", "window_size", "2d", "x", ""])
VALUES = LEAVES | st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=4
)


def survives(*contents):
    result = open_files([File(f"f{n}", content) for n, content in enumerate(contents)], PackContext())
    assert result.batches or result.problems
    "".join(result.problems).encode()
    for batch in result.batches:
        assert 0 <= batch.mask().count() <= batch.layout.length**2
        origin_lines(batch), origin_notes(batch)
        if config := batch.config:
            assert opened(config.source.text).layout.length == batch.layout.length
            for name in config.variants:
                with suppress(SeqvizError):
                    opened(as_yaml(config.variant(name).data))


def paths_in(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield (*path, key)
        yield from paths_in(value, (*path, key))


@st.composite
def damaged_bytes(draw):
    data = draw(st.sampled_from(TEXTS)).encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-16"])))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(PIECES) + data[start + draw(st.sampled_from([0, 1, 5, 10_000])) :]
    return data


@st.composite
def changed_values(draw):
    data = draw(st.sampled_from(DATA))
    for _ in range(draw(st.integers(1, 2))):
        if paths := list(paths_in(data)):
            data = apply_edits(data, {draw(st.sampled_from(paths)): draw(VALUES | st.just(REMOVE))})
    return as_yaml(data).encode()


@given(st.binary(max_size=64) | st.lists(PIECES, max_size=12).map(b"".join))
@examples(300)
def test_any_bytes(data):
    survives(data)


@given(damaged_bytes())
@examples(200)
def test_damaged_files(data):
    survives(data)


@given(changed_values())
@examples(200)
def test_changed_values(data):
    survives(data)


@given(st.lists(changed_values() | st.sampled_from(TEXTS).map(str.encode), min_size=2, max_size=3))
@examples(50)
def test_files_opened_together(contents):
    survives(*contents)
