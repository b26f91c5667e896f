"""Saving and reading dumps, and refusing what is none."""

import copy
import io
import json
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.core.batch import PackContext
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.tracks import tracks_picture
from seqviz.figures.views.values import values_figure
from seqviz.formats.dumps import bounds, readers
from seqviz.formats.files import File
from seqviz.formats.opening import is_config, open_file
from seqviz.ui.gallery import samples
from tests.checks import builders as make
from tests.fuzzing import damaged, examples, mutated
from tests.support import DEVICES, ROOT

SUFFIXES = [".safetensors", ".pt", ".npz", ".json"]
FAULTS = {key.removeprefix("faults/"): sample for key, sample in samples().items() if key.startswith("faults/")}
SHARED = ROOT.parent / "shared"


def faulty():
    batch = make.packed([[5, 300], [4]])
    return batch | {"position_ids": batch["position_ids"].bfloat16(), "cu_seq_lens_q": batch["cu_seq_lens_q"].long()}


def opened(content, name="dump"):
    return open_file(File(name, content), PackContext())


def is_dump(file):
    if readers.is_binary(file):
        return True
    with suppress(SeqvizError):
        data = file.source.data
        return not is_config(data) and (readers.is_dump(data) or readers.has_matrix(data))
    return False


def written(save, *arguments, **keywords):
    stream = io.BytesIO()
    save(stream, *arguments, **keywords)
    return stream.getvalue()


def torch_bytes(value):
    return written(lambda stream: torch.save(value, stream))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_saved_batch_has_the_same_findings(suffix, device, tmp_path):
    batch = {key: value.to(device) if torch.is_tensor(value) else value for key, value in faulty().items()}
    before = copy.deepcopy(batch)
    batch |= {"pixel_values": torch.zeros(400, 400), "cache": object()}
    seqviz.save(batch, tmp_path / f"batch{suffix}")
    misnamed = (tmp_path / f"batch{suffix}").rename(tmp_path / "batch.txt")
    assert {each.rule for each in seqviz.check(batch)} == {"low-precision-positions", "cu-seqlens-not-int32"}
    assert seqviz.check(misnamed).to_dict() == seqviz.check(batch).to_dict()
    assert "pixel_values" not in seqviz.pack(misnamed).tensors()
    assert all(batch[key].equal(value) for key, value in before.items() if torch.is_tensor(value))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_packed_sequence(suffix, device, tmp_path):
    batch = seqviz.pack(samples()["supertokens-training"].file.path, device)
    seqviz.save(batch.sequence(), tmp_path / f"pack{suffix}", {"max_num_tokens": 8})
    assert seqviz.check(batch.sequence()) == []
    assert [each.rule for each in seqviz.check(tmp_path / f"pack{suffix}")] == ["over-budget"]
    assert seqviz.pack(tmp_path / f"pack{suffix}").mask().count() == batch.mask().count()


def test_files_that_torch_and_numpy_wrote():
    batch = make.without(make.megatron([[4, 5], [6]]), "context")
    batch["loss_mask"][1] = 0
    arrays = {key: value.numpy() for key, value in batch.items()}
    for content in (torch_bytes({"batch": batch}), written(np.savez_compressed, **arrays)):
        assert [(each.rule, each.row) for each in seqviz.check(opened(content))] == [("all-labels-ignored", 1)]


def test_json_as_people_save_it():
    text = '// a batch\r\n{"Input_IDs": [["1", "1", "7"]], "labels": [[1.0, 1, 7e0],], "mask": null,\r\n'
    text += '"context": {"bos_token_id": "1", "label_convention": "Shifted_By_Model", "cp_size": ""}}'
    assert [each.tokens for each in seqviz.check(opened(text.encode("utf-16")))] == [(1,)]


def test_uneven_rows_that_were_never_padded():
    findings = seqviz.check({"input_ids": [[1, 5], [1, 1, 6]], "attention_mask": [[1, 1], [1, 1, 1]]}, make.IDS)
    assert [(each.rule, each.row, each.tokens) for each in findings] == [("double-bos", 1, (1,))]


def test_unknown_keys_are_guessed_aloud_and_can_be_corrected():
    batch = opened(torch_bytes({"x": torch.tensor([[5, 6, 7]]), "y": torch.tensor([[-100] * 3])}))
    assert [each.rule for each in seqviz.check(batch)] == ["keys-unknown"]
    assert [each.rule for each in seqviz.check(batch, {"keys": {"x": "input_ids", "y": "labels"}})] == [
        "all-labels-ignored"
    ]


def test_a_misspelt_fact_is_pointed_out():
    (finding,) = seqviz.check({"input_ids": [[1, 2]]}, {"bos_tokenid": 1})
    assert "bos_token_id" in finding.fix


class Runs:
    def __init__(self, call, *arguments):
        self.reduced = call, arguments

    def __reduce__(self):
        return self.reduced


def test_python_objects_are_refused_with_the_line_that_saves_a_readable_file(tmp_path):
    payload = {"input_ids": Runs(open, str(tmp_path / "ran"), "w")}
    objects = written(np.savez, input_ids=np.array([payload], dtype=object))
    for content in (torch_bytes(payload), torch_bytes({"a": Runs(bytearray, 2**40)}), pickle.dumps(payload), objects):
        with pytest.raises(SeqvizError, match=r'seqviz\.save\(batch, "batch\.safetensors"\)'):
            opened(content)
    assert not (tmp_path / "ran").exists()


def archive(name, content):
    def write(stream):
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as zipped:
            zipped.writestr(name, content)

    return written(write)


def doubled(times):
    value = [1, 2]
    for _ in range(times):
        value = [value, value]
    return value


HUGE_HEADER = written(
    np.lib.format.write_array_header_1_0, {"descr": "<i8", "fortran_order": False, "shape": (10**12,)}
)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (archive("input_ids.npy", HUGE_HEADER), "declares more values than it holds"),
        (torch_bytes({"input_ids": torch.zeros(1, dtype=torch.long).expand(10**6, 10**6)}), "over the limit"),
        (torch_bytes({"input_ids": doubled(50)}), "over the limit"),
        (b'{"sample_lens": [4000000000000]}', "over the limit"),
        (b'{"cu_seqlens": [0, 4000000000000]}', "over the limit"),
        (b'{"input_ids": [[1]], "seqviz_format": 3}', "version 3"),
        (b'{"input_ids": [[1, 2.5]]}', "input_ids: 2.5 is no whole number"),
        (b'{"input_ids": [[1, 2]], "position_ids": [[0]]}', r"position_ids: its shape is \[1, 1\]"),
        (b'{"input_ids": [[1, 2]], "context": {"use_cache": "maybe"}}', "context: use_cache"),
        (b'{"input_ids": [[]]}', "holds no tokens"),
        (archive("notes.txt", b"hello"), "neither a .pt nor a .npz"),
        (torch_bytes({"weight": torch.ones(3)}), "no batch here"),
        (torch_bytes(torch.ones(3)), "not a batch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(content, problem):
    with pytest.raises(SeqvizError, match=problem):
        opened(content)


def test_an_archive_is_refused_by_its_unpacked_size(monkeypatch):
    monkeypatch.setattr(bounds, "UNPACKED_BYTES", 10**6)
    with pytest.raises(SeqvizError, match="bytes unpacked is over the limit"):
        opened(written(np.savez_compressed, input_ids=np.zeros(10**6)))


def test_configs_and_other_peoples_files_are_not_claimed():
    files = [sample.file for sample in samples().values() if sample.file.path.suffix != ".json"]
    files += map(File.at_path, SHARED.glob("real-files/*"))
    assert [file.name for file in files if is_dump(file)] == []


@pytest.mark.parametrize("key", FAULTS)
def test_each_faulty_sample_shows_its_fault_alone(key):
    rules = {each.rule for each in seqviz.check(FAULTS[key].file.path)}
    assert rules == {"cross-document-leak" if key == "use-cache-leak" else key}


@pytest.mark.skipif(not (SHARED / "dumps").exists(), reason="the outside examples are absent")
def test_the_outside_examples():
    for rule, expected in json.loads((SHARED / "dumps" / "expected.json").read_text()).items():
        (finding,) = seqviz.check(SHARED / "dumps" / f"{rule}.faulty.json")
        assert finding.rule == rule
        assert set(finding.tokens) & set(expected["tokens"])
        assert seqviz.check(SHARED / "dumps" / f"{rule}.healthy.json") == []


def use(content):
    """All that the app does with a dump gives a result or a SeqvizError."""
    with suppress(SeqvizError):
        if is_dump(File("dump", content)):
            batch = opened(content)
            layout = batch.layout
            assert layout.segments.length.sum() == layout.splits.length.sum() == layout.length
            json.dumps(seqviz.check(batch).to_dict(), allow_nan=False)
            assert mask_pane(layout, batch.mask()).overview
            return batch
    return None


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("dumps") / f"batch{suffix}" for suffix in SUFFIXES]
    for path in paths:
        seqviz.save(make.packed([[3, 4]]), path)
    return [path.read_bytes() for path in paths]


@examples(300)
@given(st.data())
def test_damaged_bytes(saved, data):
    use(damaged(data, data.draw(st.sampled_from(saved))))


SEEDS = [sample.file.source.data for sample in FAULTS.values()]
SEEDS.append(seqviz.pack(samples()["supertokens-training"].file.path).to_dict())


@examples(400)
@given(st.data())
def test_damaged_values(data):
    dump = data.draw(st.sampled_from(SEEDS))
    for _ in range(data.draw(st.integers(1, 3))):
        dump = mutated(data, dump)
    if batch := use(json.dumps(dump).encode()):
        assert tracks_picture([batch.layout], (0, batch.layout.length), 600).data


def test_the_grid_of_values_marks_the_findings_tokens():
    layout = seqviz.pack(FAULTS["double-bos"].file.path).layout
    grid, numbers = values_figure(layout, 7, [7]).data
    column = list(grid.x).index("7")
    assert [n for n, faulty in enumerate(grid.z[0]) if faulty] == [column]
    assert numbers.text[len(grid.x) + column] == str(make.BOS)
