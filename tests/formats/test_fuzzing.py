"""Whatever is wrong with a stored file, the outcome is a result that can be used, or a SeqvizError."""

import json
import shutil
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_block_mask

import seqviz
from seqviz import SeqvizError, scanning
from seqviz.core.batch import PackContext
from seqviz.figures.report.runs import run_report
from seqviz.figures.views.panes import mask_pane
from seqviz.formats.dumps import records
from seqviz.formats.dumps.fields import SNAPSHOT_KEY
from seqviz.formats.files import File
from seqviz.formats.opening import open_file, open_files
from seqviz.formats.tokenizer import MAIN_FILE, tokenizer_from_json, with_side_files
from seqviz.ui.gallery import samples
from tests.analysis.planning.test_holdings import WRITERS
from tests.figures.transcripts.support import CHATML, collated, talk, tokenizer
from tests.formats.released.test_run_folder import FOLDER
from tests.fuzzing import damaged, examples, mutated
from tests.systems.cosmos.importers.support import FILES

FAMILIES = ("multiview-tiny", "multiview-two", "multiview-camera", "multiview-edit", "qwen", "chat")
CONFIGS = [
    sample.file.source.data
    for key, sample in samples().items()
    if key.startswith((*FAMILIES, "tokens-sliding", "tokens-prefix"))
]
TRANSFER = {
    "model_mode": "video2video",
    "prompt": "A street.",
    "vision_path": "a.mp4",
    "resolution": "256",
    "seg": {"weight": 3, "control_path": "b.mp4"},
    "edge": {},
    "num_video_frames_per_chunk": 9,
    "num_first_chunk_conditional_frames": 5,
    "num_conditional_frames": 1,
    "share_vision_temporal_positions": True,
}
RIG_MODEL = {
    "diffusion_expert_config": {"patch_spatial": 2, "vision_temporal_position_mode": "uniae_source_right_edge"},
    "joint_attn_implementation": "two_way",
    "flex_attention": {"enabled": True, "backend": "flash", "mask": {"attention_scope": "same_view"}},
    "lidar_tokenizer": {"temporal_compression_factor": 1},
    "lidar_fps": 10,
    "tokenizer": {"encode_chunk_frames": {"256": 16, "720": 16}, "pad_frames": 2, "temporal_compression_factor": 4},
    "resolution": "256",
}


def use(batch):
    """What the pages ask of any batch."""
    length = batch.layout.length
    json.dumps((findings := seqviz.check(batch)).to_dict(), allow_nan=False)
    assert str(findings)
    for layer in batch.distinct_layers:
        assert 0 <= layer.mask.count() <= length**2
    assert mask_pane(batch.layout, batch.mask()).overview
    assert str(seqviz.transcript(batch))


def opens_or_is_refused(value):
    with suppress(SeqvizError):
        use(open_file(File("f", json.dumps(value).encode()), PackContext()))


def with_a_changed_array(data, text):
    arrays = {key: each.copy() for key, each in records.unpacked(text).items()}
    array = arrays[key := data.draw(st.sampled_from(sorted(arrays)))]
    if array.size and data.draw(st.integers(0, 3)):
        value = np.int64(data.draw(st.sampled_from([-1, 0, 1, 2, 7, 300, 2**31 - 1, 2**62])))
        array.flat[data.draw(st.integers(0, array.size - 1))] = value.astype(array.dtype)
    else:
        arrays[key] = data.draw(st.sampled_from([array.ravel()[:-1], array[None], array.astype(np.float32)]))
    return records.packed(arrays)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def as_json(batch):
        seqviz.save(batch, path := tmp_path_factory.mktemp("saved") / "batch.json")
        return json.loads(path.read_text())

    return as_json


@pytest.fixture(scope="module")
def snapshots(saved):
    names = ("trace-gemma-3", "trace-hybrid-leak", "multiview-tiny", "bagel-tiny", "tokens-prefix-lm")
    return [saved(seqviz.pack(samples()[name].file.path)) for name in names]


@pytest.fixture(scope="module")
def with_a_mask(saved):
    built = create_block_mask(lambda b, h, q, k: (k <= q) & ((q - k) % 3 == 0), None, None, 200, 200, "cpu")
    return saved({"input_ids": torch.arange(200)[None], "attention_mask": built})


def test_the_undamaged_files_open(snapshots, with_a_mask):
    for value in (*CONFIGS, TRANSFER, {"model": {"config": RIG_MODEL}}, *snapshots, with_a_mask):
        use(open_file(File("f", json.dumps(value).encode()), PackContext()))


@examples(60)
@given(st.data())
def test_configs_of_cameras_qwen_chat_and_stated_masks(data):
    opens_or_is_refused(mutated(data, data.draw(st.sampled_from(CONFIGS)), depth=12))


@examples(40)
@given(st.data())
def test_transfer_requests_and_the_models_of_rigs(data):
    values = [TRANSFER, {"model": {"config": RIG_MODEL}}]
    place = data.draw(st.integers(0, 1))
    values[place] = mutated(data, values[place], depth=12)
    files = [File(f"f{n}", json.dumps(each).encode()) for n, each in enumerate(values)]
    opened = open_files(files[place:] if data.draw(st.booleans()) else files, PackContext())
    assert opened.batches or opened.problems
    with suppress(SeqvizError):
        for batch in opened.batches:
            use(batch)


@examples(100)
@given(st.data())
def test_snapshots(snapshots, data):
    dump = data.draw(st.sampled_from(snapshots))
    snapshot = dump[SNAPSHOT_KEY]
    if data.draw(st.booleans()):
        snapshot = snapshot | {"arrays": with_a_changed_array(data, snapshot["arrays"])}
    else:
        snapshot = mutated(data, snapshot, depth=12)
    opens_or_is_refused(dump | {SNAPSHOT_KEY: snapshot})


@examples(60)
@given(st.data())
def test_saved_masks(with_a_mask, data):
    prefix, version, arrays, plain = with_a_mask["attention_mask"].split(":", 3)
    if data.draw(st.booleans()):
        arrays = with_a_changed_array(data, arrays)
    else:
        plain = json.dumps(mutated(data, json.loads(plain), depth=12))
    dump = {key: value for key, value in with_a_mask.items() if key != SNAPSHOT_KEY}
    opens_or_is_refused(dump | {"attention_mask": ":".join([prefix, version, arrays, plain])})


@examples(60)
@given(st.data())
def test_a_models_config_as_the_context(data):
    model = json.loads((FILES / "qwen.json").read_text()) | {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 3,
        "attention_chunk_size": 4,
        "turn_markers": {"headers": {"user": ["U:"], "assistant": ["A:"]}, "ends": {"assistant": ["."]}},
        "token_strings": {"5": "U:", "6": "A:", "7": "."},
        "keys": {"input_ids": "input_ids"},
        "num_generations": 1,
    }
    batch = {"input_ids": [[5, 9, 6, 8, 7, 5, 6, 7]], "position_ids": [[0, 1, 2, 3, 4, 0, 1, 2]]}
    opens_or_is_refused(batch | {"labels": batch["input_ids"], "context": mutated(data, model, depth=12)})


@examples(15)
@given(st.data())
def test_runs(tmp_path_factory, data):
    shutil.copytree(FOLDER, folder := tmp_path_factory.mktemp("run"), dirs_exist_ok=True)
    path = data.draw(st.sampled_from(sorted(folder.iterdir())))
    if path.suffix == ".json" and data.draw(st.integers(0, 4)):
        path.write_text(json.dumps(mutated(data, json.loads(path.read_text()), depth=20)))
    else:
        path.write_bytes(damaged(data, path.read_bytes()))
    with suppress(SeqvizError):
        run = scanning.load(folder)
        json.dumps(run.to_dict(), allow_nan=False)
        assert str(run) and not run.passed() and run_report(run, run)
        use(run.worst())


@cache
def bare_tokenizer():
    return tokenizer_from_json(MAIN_FILE, tokenizer().backend_tokenizer.to_str().encode())


@examples(60)
@given(st.data())
def test_the_files_beside_a_tokenizer(data):
    named = {"eos_token": {"content": "<|im_end|>"}, "pad_token": "<pad>", "extra_special_tokens": {"image_token": "a"}}
    settings = {
        "tokenizer_config.json": named | {"chat_template": [{"name": "default", "template": CHATML}]},
        "generation_config.json": {"eos_token_id": [2, 0]},
        "chat_template.json": {"chat_template": CHATML},
    }
    name = data.draw(st.sampled_from([*settings, "chat_template.jinja"]))
    files = {key: json.dumps(value).encode() for key, value in settings.items()}
    if name in settings and data.draw(st.booleans()):
        files[name] = json.dumps(mutated(data, settings[name], depth=12)).encode()
    else:
        files[name] = damaged(data, files.get(name, CHATML.encode()))
    for batch in (collated([talk("Hi", "Paris.")]), {"layout": "tokens", "samples": [{"messages": talk("a", "b")}]}):
        with suppress(SeqvizError):
            use(seqviz.pack(batch, tokenizer=with_side_files(bare_tokenizer(), files)))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name, write in WRITERS.items():
        write(folder / name)
    return {path.name: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


@examples(200)
@given(st.data())
def test_datasets(tables, tmp_path_factory, data):
    name = data.draw(st.sampled_from(list(tables)))
    (path := tmp_path_factory.mktemp("table") / name).write_bytes(damaged(data, tables[name]))
    with suppress(SeqvizError):
        assert seqviz.plan(path).dataset.tokens >= 0
    with suppress(SeqvizError):
        assert str(seqviz.scan(path))
