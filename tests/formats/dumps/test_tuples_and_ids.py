"""`(inputs, targets)` tuples, and `.bin` files of ids."""

import pickle

import numpy as np
import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.core.batch import PackContext
from seqviz.formats.dumps import id_files
from seqviz.formats.files import File
from seqviz.formats.opening import open_files

IDS = torch.randint(3, 50_000, (3, 17), generator=torch.Generator().manual_seed(0))
X, Y = IDS[:, :-1], IDS[:, 1:]


def alarms(batch, context=None):
    return [finding.rule for finding in seqviz.check(batch, context) if finding.severity != "note"]


@pytest.mark.parametrize("pair", [(X, Y), [X, Y], (X.numpy(), Y.numpy()), (X.tolist(), Y.tolist())])
def test_a_tuple_opens_with_its_shift(pair, tmp_path):
    seqviz.save(pair, tmp_path / "pair.json")
    torch.save((X, Y), tmp_path / "pair.pt")
    for given in (pair, tmp_path / "pair.json", tmp_path / "pair.pt"):
        assert seqviz.pack(given).view.targets.tolist() == Y.flatten().tolist()
        assert seqviz.check(given).passed(strict=True)


def test_the_shift_is_read_from_the_values():
    assert not seqviz.pack((X, X)).traits.pre_shifted
    assert [finding.rule for finding in seqviz.check((X, X))] == ["label-shift-assumed"]
    assert set(alarms((X, X), {"label_convention": "pre-shifted"})) == {"labels-not-shifted"}
    assert set(alarms((IDS[:, :-2], IDS[:, 2:]))) == {"labels-shifted-twice"}


def test_a_loader_of_tuples_is_scanned():
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y))
    assert seqviz.scan(loader).passed() and seqviz.scan((X, Y)).passed()
    assert not seqviz.scan([(X, Y), (IDS[:, :-2], IDS[:, 2:])]).passed()


@pytest.mark.parametrize(
    ("dtype", "vocabulary"), [("u2", 50_257), ("u2", 65), ("u2", 4), ("u4", 50_257), ("i4", 152_000), ("i8", 152_000)]
)
def test_a_file_of_ids_opens_by_path_and_as_an_upload(dtype, vocabulary, tmp_path):
    ids = np.random.default_rng(0).integers(0, vocabulary, 200)
    ids[0] = 640 % vocabulary  # its bytes are those that a pickle starts with
    ids.astype(dtype).tofile(path := tmp_path / "train.bin")
    (uploaded,) = open_files([File("train.bin", path.read_bytes())], PackContext()).batches
    for batch in (seqviz.pack(path), uploaded):
        assert (batch.view.ids.tolist(), batch.view.targets.tolist()) == (ids[:-1].tolist(), ids[1:].tolist())


def test_the_header_of_llm_c_is_read(tmp_path):
    content = np.array([20240520, 1, 17, *[0] * 253], "i4").tobytes() + IDS[0].numpy().astype("u2").tobytes()
    (path := tmp_path / "shard.bin").write_bytes(content)
    assert seqviz.pack(path).view.ids.tolist() == X[0].tolist()
    path.write_bytes(content[:-4])
    with pytest.raises(SeqvizError, match="promises 17 tokens, but it holds 15"):
        seqviz.pack(path)


@pytest.mark.parametrize("content", [b"", b"\x05\x01", b"\x05\x01\x07\x20\x09", pickle.dumps({"input_ids": [1]})])
def test_a_bin_file_without_ids_is_refused(content, tmp_path):
    (tmp_path / "train.bin").write_bytes(content)
    with pytest.raises(SeqvizError, match=r"train\.bin: (its|this is a pickle)"):
        seqviz.pack(tmp_path / "train.bin")


def test_a_long_file_is_scanned_whole_and_never_passed_in_part(tmp_path, monkeypatch):
    np.random.default_rng(0).integers(3, 50_000, 70_000).astype("u2").tofile(path := tmp_path / "train.bin")
    run = seqviz.scan(path)
    assert run.passed() and "2 batches" in str(run)
    monkeypatch.setattr(id_files, "OPENED_TOKENS", 1000)
    findings = seqviz.check(path)
    assert not findings.passed() and "68,999" in str(findings)
