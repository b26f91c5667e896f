"""Tokenizers from every source, and the text of their tokens."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import decoders, models, pre_tokenizers

import seqviz
from seqviz import SeqvizError
from seqviz.core.escaping import visible
from seqviz.formats.chat.words import TokenDecoder
from seqviz.formats.tokenizer import load_tokenizer
from tests.formats.chat.support import smollm2

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"


def byte_level():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(models.BPE({each: n for n, each in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>", "<pad>", "<|image_pad|>"])  # 256 to 259
    return backend


def byte_fallback():
    """As Llama 2's and Gemma's."""
    vocabulary = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "b", "▁a"]
    model = models.BPE({each: n for n, each in enumerate(vocabulary)}, [("▁", "a")], byte_fallback=True)
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return backend


TOKENIZERS = [load_tokenizer(byte_level()), load_tokenizer(byte_fallback())]


@settings(max_examples=60)
@given(st.text(st.characters(codec="utf-8", exclude_characters="▁"), max_size=20), st.sampled_from(TOKENIZERS))
def test_any_text_reads_back_with_the_tokenizer_and_from_its_strings_alone(text, tokenizer):
    text = f"{text} a 你好 👩‍🔬 שלום"
    ids, own = tokenizer.encode(text), TokenDecoder({}, tokenizer)
    saved = TokenDecoder(json.loads(json.dumps(dict(zip(ids, own.pieces(ids), strict=True))), object_hook=by_number))
    for words in (own, saved):
        assert words.text(ids) == "".join(words.running(ids)) == words.decode_all(np.array(ids)).data.decode() == text


def by_number(strings):
    return {int(key): text for key, text in strings.items()}


def test_a_split_character_goes_to_its_last_token():
    words, ids = TokenDecoder({}, TOKENIZERS[0]), TOKENIZERS[0].encode("é!")
    assert (words.pieces(ids), words.running(ids)) == (["<0xC3>", "<0xA9>", "!"], ["", "é", "!"])
    assert words.running(ids[:1]) == ["\ufffd"]
    assert words.pieces([10**12, -5]) == ["⟨1000000000000⟩", "⟨-5⟩"]


def test_word_pieces_keep_their_spaces():
    backend = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0, "pack": 1, "##ing": 2, "rows": 3}, unk_token="[UNK]"))
    backend.decoder = decoders.WordPiece()
    assert TokenDecoder({}, load_tokenizer(backend)).text([1, 2, 3]) == " packing rows"


def test_no_control_code_reaches_a_message():
    assert visible("a\n\x1b[2J\u202eb\t你\u200d") == "a↵\\x1b[2J\\u202eb⇥你\u200d"
    assert len(TokenDecoder({1: "long " * 100}).quoted([1])) < 70


@pytest.fixture
def folder(tmp_path):
    byte_level().save(str(tmp_path / "tokenizer.json"))
    named = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": "<pad>", "add_bos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(named | {"chat_template": "older"}))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [257, 7]}')
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8-sig")
    return tmp_path


def test_a_folder_gives_the_facts_and_the_context_wins(folder):
    batch = {"input_ids": [[256, 259, 64, 257, 258]]}
    for source in (folder, folder / "tokenizer.json"):
        model_config = seqviz.pack(batch, tokenizer=source).model_config
        assert (model_config.bos_token_id, model_config.eos_token_id, model_config.pad_token_id) == (256, (257, 7), 258)
        assert model_config.image_token_id == 259
        seqviz.save(batch, folder / "saved.json", tokenizer=source)
        strings = seqviz.pack(folder / "saved.json").model_config.token_strings
        assert (strings[64], strings[257]) == ("a", "</s>")
        assert model_config.turn_markers.headers["assistant"] == ("<assistant>",)
    told = seqviz.pack(batch | {"context": {"eos_token_id": 64, "token_strings": {"64": "b"}}}, tokenizer=folder)
    assert (told.model_config.eos_token_id, TokenDecoder.of(told).text([64, 257])) == ((64,), "b</s>")


def test_without_a_tokenizer_or_strings_there_are_no_words():
    assert TokenDecoder.of(seqviz.pack({"input_ids": [[1, 2]]})) is None


@pytest.mark.parametrize("content", [b"[1]", b"{", b"\xff\x00\xfe\x00\x00"])
def test_a_broken_side_file_is_named(folder, content):
    (folder / "tokenizer_config.json").write_bytes(content)
    with pytest.raises(SeqvizError, match=r"tokenizer_config\.json: this is not"):
        load_tokenizer(folder)


def test_what_is_no_tokenizer_is_refused():
    with pytest.raises(SeqvizError, match=r"no tokenizer\.json behind it"):
        load_tokenizer(object())


def test_a_transformers_tokenizer_and_a_processor(tmp_path):
    real, text = smollm2(), "<|im_start|>user\nWhat of 東京, or naïve 🙂?"
    ids = real(text, truncation=True, max_length=99)["input_ids"]
    real.save_pretrained(tmp_path)
    processor = SimpleNamespace(tokenizer=real, chat_template={"default": TEMPLATE}, image_token="<filename>")
    for source in (real, tmp_path, processor):
        own = load_tokenizer(source)
        assert (own.encode(text), TokenDecoder({}, own).text(ids)) == (ids, text)
        assert own.id_of("eos_token") == real.eos_token_id
        assert own.chat_template == (TEMPLATE if source is processor else real.chat_template)
    assert own.id_of("image_token") == real.convert_tokens_to_ids("<filename>")
    assert real.backend_tokenizer.truncation["max_length"] == 99


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-1, 262), max_size=30))
def test_a_whole_batch_decodes_as_its_tokens_do_one_by_one(ids):
    """The vocabulary has a zero byte, the byte 0xFF and a token of 40 bytes, and 261 and 262 are not in it."""
    backend = byte_level()
    backend.add_tokens([" " * 40])
    words = TokenDecoder({}, load_tokenizer(backend))
    for some in (ids, [*range(261), *(token_id for token_id in ids if token_id < 261)]):
        decoded = words.decode_all(np.array(some, dtype=np.int64))
        pieces = [words._bytes(token_id) for token_id in some]
        assert decoded.data == b"".join(pieces) and np.diff(decoded.edges).tolist() == list(map(len, pieces))
        assert decoded.blank.tolist() == [piece.isspace() for piece in pieces]
