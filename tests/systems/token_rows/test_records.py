import hashlib
import struct
from dataclasses import replace

import pytest
import torch

from seqviz import SeqvizError
from seqviz import token_rows as tr

PAIRS = [([3, 10, 17], [24, 31]), ([38], [45]), ([52], [59, 66, 73])]
SOURCE = {
    **dict.fromkeys(("component_sha256", "payload_work_id", "object_sha256"), "ab" * 32),
    "object_path": "/corpus/part-0.zst",
    "object_byte_count": 500,
    "object_compressed_byte_start": 13,
    "object_compressed_byte_end": 301,
    "source_uncompressed_byte_start": 400,
    "source_uncompressed_byte_end": 420,
    "packet_byte_start": 8,
    "packet_byte_end": 28,
    "global_cursor": 40,
}


@pytest.fixture
def rows():
    return tr.TokenRows.from_pairs(PAIRS)


def code_of(call):
    with pytest.raises(SeqvizError) as caught:
        call()
    return caught.value.code


def test_prompts_and_answers_are_views(rows):
    assert [(rows.prompt_ids(r).tolist(), rows.answer_ids(r).tolist()) for r in range(3)] == PAIRS
    assert rows.answer_ids(2).data_ptr() == rows.token_ids[8:].data_ptr()
    assert rows.geometry().token_offsets.tolist() == [0, 5, 7, 11]


def test_negative_tokens_are_refused(rows):
    tokens = rows.token_ids.clone()
    tokens[4] = -100
    with pytest.raises(SeqvizError, match=r"token_ids\[4\]") as caught:
        replace(rows, token_ids=tokens)
    assert caught.value.code == "tokens"


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.long, torch.Tensor.tolist, lambda t: t.repeat_interleave(2)[::2], lambda t: t.to("meta")],
    ids=["int64", "list", "strided", "not on the CPU"],
)
def test_only_contiguous_cpu_tensors_of_the_right_type_are_taken(rows, change):
    assert code_of(lambda: replace(rows, token_ids=change(rows.token_ids))) == "tokens"
    assert code_of(lambda: replace(rows, prompt_lengths=change(rows.prompt_lengths))) == "prompt_lengths"


@pytest.mark.parametrize("ids", [[2**31], [1.5], [-1], [[1]], "text"])
def test_pairs_that_int32_would_change_are_refused(ids):
    assert code_of(lambda: tr.TokenRows.from_pairs([([1], ids)])) == "tokens"


def test_lists_and_tensors_hold_equal_values_and_share_nothing_with_the_batch(rows):
    metadata = {"topic": "maths", "input_ids": "replaced"}
    row = tr.training_row(rows, 0, corrected_prompt_ids=torch.tensor([9]), metadata=metadata)
    assert {name: tensor.tolist() for name, tensor in row.tensors.items()} | {"topic": "maths"} == dict(row)
    assert {tensor.dtype for tensor in row.tensors.values()} == {torch.int64}
    for tensor in row.tensors.values():
        tensor.zero_()
    assert rows.row_ids(0).tolist() == [3, 10, 17, 24, 31]
    assert metadata == {"topic": "maths", "input_ids": "replaced"}


def test_inequality_is_the_negation_of_equality(rows):
    def named(row, name):
        return tr.training_row(rows, row, source_row_sha256=name)

    for a, b, equal in [
        (named(0, "a"), named(1, "a"), True),
        (named(0, "a"), named(0, "b"), False),
        (named(0, None), named(0, None), True),
        (named(0, None), named(1, None), False),
        (named(0, "a"), dict(named(0, "b")), True),
        (named(0, "a"), dict(named(1, "a")), False),
        (named(0, "a"), 7, False),
    ]:
        assert (a == b, a != b, b == a, b != a) == (equal, not equal, equal, not equal)


def test_a_link_needs_both_its_batch_and_a_valid_row(rows):
    row = tr.training_row(rows, 1)
    assert replace(row, batch=None, row=None) == row
    for change in ({"batch": None}, {"row": None}, {"row": 3}):
        assert code_of(lambda change=change: replace(row, **change)) == "row_index"


@pytest.mark.parametrize("digest", ["ab" * 31 + "  ", " ".join(["ab"] * 32), "ab" * 32 + "\n"])
def test_source_digests_with_spaces_are_refused(digest):
    assert tr.SourceRange(**SOURCE).tokens == range(2, 7)
    assert code_of(lambda: tr.SourceRange(**SOURCE | {"object_sha256": digest})) == "object_digest"


def test_a_type_that_numpy_lacks_is_hashed_by_its_bytes():
    message = b"d\0" + struct.pack("<Q", 14) + b"torch.bfloat16" + struct.pack("<2Q", 1, 2) + bytes.fromhex("803f00c0")
    assert tr.tensor_hash(b"d\0", torch.tensor([1, -2], dtype=torch.bfloat16)) == hashlib.sha256(message).digest()


def test_a_sealed_prompt_notices_a_change_in_place_and_other_domains():
    ids, digest = torch.tensor([[5, 6]]), bytes(32)
    names = dict.fromkeys(("prompt_sha256", "window_sha256", "source_ranges_sha256"), digest)
    sealed = tr.seal_prompt(ids, ids > 0, global_cursor=0, row_authority_sha256=[digest, digest], **names)
    sealed.verify()
    assert code_of(lambda: sealed.verify(tr.HashDomains(packet=b"other\0"))) == "bad_packet"
    ids[0, 1] = 7
    assert code_of(sealed.verify) == "bad_packet"
