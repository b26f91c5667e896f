import json

import pytest
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import seqviz
from seqviz import SeqvizError
from seqviz.core.batch import PackContext
from seqviz.formats.files import File
from seqviz.formats.opening import open_files
from seqviz.formats.tokenizer import SIDE_FILES
from tests.formats.config.support import problems

CONFIG = {"special_tokens": {"eos_token_id": 9}, "samples": [{"text": "pour the tea slowly"}]}
IDS = [2, 3, 4, 0, 9]


@pytest.fixture
def path(tmp_path):
    """It would also add a BOS, truncate and pad, none of which belongs in a caption."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "<s>": 1, "pour": 2, "the": 3, "tea": 4}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=16)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


@pytest.fixture(autouse=True)
def downloads(monkeypatch, path):
    asked = []

    def download(name, file):
        asked.append((name, file))
        if name != "example/tiny":
            raise OSError("no such model")
        if file != "tokenizer.json":
            raise EntryNotFoundError(file)
        return str(path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked


def test_a_file_or_its_folder(path, downloads):
    for given in (path, path.parent):
        batch = seqviz.pack(CONFIG, tokenizer=given)
        assert (batch.to_dict()["text_ids"], batch.estimated) == (IDS, False)
    assert downloads == []


def test_a_hub_name(downloads):
    assert seqviz.pack(CONFIG, tokenizer="example/tiny").to_dict()["text_ids"] == IDS
    assert downloads == [("example/tiny", file) for file in ("tokenizer.json", *SIDE_FILES)]
    with pytest.raises(SeqvizError, match="could not be fetched"):
        seqviz.pack(CONFIG, tokenizer="example/absent")


@pytest.mark.parametrize("name", ["https://example.com/a", "a/b/c", "absent.json", "x" * 5_000])
def test_what_is_no_hub_name_is_not_fetched(name, downloads):
    with pytest.raises(SeqvizError):
        seqviz.pack(CONFIG, tokenizer=name)
    assert downloads == []


def test_without_one_captions_are_estimated_and_say_so():
    batch = seqviz.pack(CONFIG)
    assert (batch.layout.length, batch.estimated) == (5, True)
    assert "caption-length-estimated" in [finding.rule for finding in batch.findings]


@pytest.mark.parametrize(("text", "ids"), [(2, [0, 1]), ({"length": 2}, [0, 1]), ({"ids": [7, 5]}, [7, 5]), (None, [])])
def test_lengths_and_ids_need_none(text, ids):
    batch = seqviz.pack(CONFIG | {"samples": [{"text": text}]})
    assert (batch.to_dict()["text_ids"], batch.estimated) == ([*ids, 9], False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_one_dropped_in_beside_a_config_is_used(path, encoding):
    files = [File("a", json.dumps(CONFIG).encode()), File("b", path.read_text().encode(encoding))]
    (batch,) = open_files(files, PackContext()).batches
    assert batch.to_dict()["text_ids"] == IDS


def test_the_wrong_file_in_either_place(path):
    assert "this is a tokenizer" in problems(path.read_bytes())[0]
    path.write_text('{"model_max_length": 5}')
    with pytest.raises(SeqvizError, match=r"not a tokenizer\.json"):
        seqviz.pack(CONFIG, tokenizer=path)
