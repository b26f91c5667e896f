"""Each kind of fault, planted in a later row of each convention that can show it, gives its finding and no other."""

from importlib import import_module
from pathlib import Path

import pytest
import torch

import seqviz
from tests.checks import builders as make
from tests.checks.builders import BOS, EOS, changed, int32, told, without

ROWS = [[5, 4, 3], [4, 6]]
PACKED, PLAIN, MASKED, MEGATRON = (
    each(ROWS, 14) for each in (make.packed, make.by_positions, make.masked, make.megatron)
)
KEEPS, ONES = MASKED["attention_mask"], torch.ones(2, 14, dtype=torch.long)
MEGATRON_MASKED = without(MEGATRON, "cu_seqlens", "max_seqlen") | {"attention_mask": ~KEEPS}
LEFT, RIGHT, SHARED = make.padded([8, 5], "left"), make.padded([8, 5]), make.padded([8, 5], pad=EOS)
QWEN = make.qwen([[(1, 2, 2)], [(1, 2, 3), (3, 1, 2)]])
BAGEL, HIGGS, REQUESTS = make.bagel([(2, 2), (2, 3)]), make.higgs([3, 5]), make.fastdeploy([3, 0, 2, 4], 5)
LONG = make.by_positions([[4], [2100]])
SAMPLE = {"text": {"ids": [11, 12]}, "vision": {"latent": [3, 2, 2], "condition_frames": [0]}, "repeat": 2}
COSMOS = seqviz.pack({"options": {"position_embedding_type": "unified_3d_mrope"}, "samples": [SAMPLE]}).tensors()
OFFSETS = ("cu_seq_lens_q", "cu_seq_lens_k")


def at(row, start, stop=None):
    return row, slice(start, stop)


def offsets(*values):
    return PACKED | dict.fromkeys(OFFSETS, int32(values))


def renamed(batch, **names):
    return {names.get(key, key): value for key, value in batch.items()}


def mask(batch, *where, to):
    return changed(batch, "attention_mask", (1, 0, *where), to)


def cast(batch, dtype, key="position_ids"):
    return batch | {key: batch[key].to(dtype)}


def qwen_video_time(times):
    return changed(QWEN, "position_ids", (1, 1, slice(13, 19)), times)


# rule, batch, row, and tokens that the finding must hold
FAULTS = [
    ("cross-document-leak", mask(MASKED, 6, 1, to=True), 1, [6]),
    ("cross-document-leak", mask(MASKED | {"attention_mask": make.additive(KEEPS)}, 6, 1, to=-999), 1, [6]),
    ("cross-document-leak", mask(MEGATRON_MASKED, 6, 1, to=False), 1, [6]),
    ("cross-document-leak", make.by_positions([[10], [4, 6]]) | {"attention_mask": ONES[:, :10]}, 1, [4, 9]),
    ("cross-document-leak", told(make.by_positions([[10], [4, 6]]), use_cache=True), 1, [4, 9]),
    (
        "cross-document-leak",
        without(offsets(0, 5, 9, 12, 14, 24, 28), "seq_idx") | {"max_length_q": 10, "max_length_k": 10},
        1,
        [4],
    ),
    ("cross-document-leak", without(BAGEL, "sample_lens") | {"sample_lens": [28, 3]}, 0, [13, 27]),
    ("positions-not-reset", changed(PACKED, "position_ids", at(1, 4, 10), range(4, 10)), 1, [4]),
    ("positions-not-reset", changed(without(PACKED, *OFFSETS, "context"), "position_ids", 1, range(14)), 1, [4]),
    ("positions-not-reset", changed(MEGATRON, "position_ids", 1, range(14)), 1, [4]),
    (
        "positions-not-reset",
        changed(BAGEL, "packed_position_ids", slice(13, None), BAGEL["packed_position_ids"][13:] + 8),
        0,
        [13],
    ),
    (
        "positions-not-reset",
        changed(COSMOS, "position_ids", (..., slice(16, None)), COSMOS["position_ids"][:, 16:] + 7),
        0,
        [16],
    ),
    ("label-crosses-boundary", changed(PACKED, "labels", (1, 4), BOS), 1, [4]),
    ("label-crosses-boundary", renamed(changed(PLAIN, "labels", (1, 4), BOS), labels="label_ids"), 1, [4]),
    ("label-crosses-boundary", changed(MEGATRON, "loss_mask", (1, 3), 1), 1, [3, 4]),
    ("label-crosses-boundary", changed(changed(BAGEL, "ce_loss_indexes", 2, 12), "packed_label_ids", 2, BOS), 0, [13]),
    ("cu-seqlens-short-of-total", offsets(0, 5, 9, 12, 14, 18, 24, 24), 1, [10, 13]),
    ("cu-seqlens-short-of-total", changed(MEGATRON, "cu_seqlens", at(1, 2), 10), 1, [10, 13]),
    ("cu-seqlens-unsorted", offsets(0, 5, 9, 12, 14, 24, 18, 28), 1, [4]),
    ("cu-seqlens-unsorted", changed(MEGATRON, "cu_seqlens", at(1, 5), 0), 1, [0]),
    ("cu-seqlens-out-of-range", offsets(0, 5, 9, 12, 14, 18, 24, 30), 1, [13]),
    ("cu-seqlens-out-of-range", offsets(5, 9, 12, 14, 18, 24, 28), 0, [5]),
    ("cu-seqlens-not-int32", cast(PACKED, torch.int64, "cu_seq_lens_k"), 0, []),
    ("cu-seqlens-not-int32", cast(MEGATRON, torch.int64, "cu_seqlens"), 0, []),
    ("cu-seqlens-disagree", changed(PACKED, "seq_idx", (1, 4), 4), 1, [4, 5]),
    ("cu-seqlens-disagree", changed(PACKED, "cu_seq_lens_k", 5, 19), 1, [4, 5]),
    ("max-seqlen-too-small", PACKED | {"max_length_k": 5}, 1, [9]),
    (
        "max-seqlen-too-small",
        renamed(PACKED | {"max_length_q": 5}, cu_seq_lens_q="cu_seqlens", max_length_q="max_seqlen"),
        1,
        [9],
    ),
    ("max-seqlen-too-small", changed(MEGATRON, "max_seqlen", 1, 6), 1, [10, 13]),
    ("padding-as-many-documents", without(offsets(0, 5, 9, 12, 14, 18, 24, 25, 26, 27, 28), "seq_idx"), 1, [10, 13]),
    ("padding-as-many-documents", changed(PACKED, "seq_idx", at(1, 10), range(6, 10)), 1, [10, 13]),
    ("padding-as-many-documents", changed(PLAIN, "position_ids", at(1, 10), 0), 1, [10, 13]),
    ("padding-as-many-documents", changed(MEGATRON, "cu_seqlens", at(1, 2, 6), range(10, 14)), 1, [10, 13]),
    ("left-pad-positions", told(changed(LEFT, "position_ids", 1, range(8)), position_embedding="absolute"), 1, [3]),
    ("left-pad-positions", told(without(LEFT, "position_ids"), position_embedding="absolute"), 1, [3]),
    (
        "cross-document-leak",
        told(
            renamed(make.by_positions([[10], [4, 6]]), input_ids="tokens"),
            label_convention="shifted-by-model",
            use_cache=True,
        ),
        1,
        [4],
    ),
    (
        "context-parallel-indivisible",
        told(
            renamed(make.megatron([[4, 8], [6, 6]]), tokens="input_ids", cu_seqlens="cu_seq_lens_q"),
            cp_size=2,
            label_convention="pre-shifted",
        ),
        1,
        [0],
    ),
    ("fully-masked-rows", mask(MASKED, slice(10, None), to=False), 1, [10, 13]),
    ("fully-masked-rows", mask(MASKED | {"attention_mask": make.additive(KEEPS, torch.bfloat16)}, 5, to=-1e4), 1, [5]),
    ("fully-masked-rows", mask(MEGATRON_MASKED, 12, to=True), 1, [12]),
    ("float-mask-not-additive", mask(MASKED | {"attention_mask": make.additive(KEEPS)}, to=KEEPS[1, 0]), 1, [0, 13]),
    (
        "float-mask-not-additive",
        make.by_positions([[6]]) | {"attention_mask": torch.ones(6, 6).tril()[None].half()},
        0,
        [0],
    ),
    ("mask-inverted", mask(MASKED, to=~KEEPS[1, 0]), 1, [0]),
    ("mask-inverted", mask(MEGATRON_MASKED, to=KEEPS[1, 0]), 1, [0]),
    ("mask-inverted", changed(RIGHT, "attention_mask", 1, 1 - RIGHT["attention_mask"][1]), 1, [0, 4]),
    ("attention-to-future", mask(MASKED, 5, 7, to=True), 1, [5]),
    ("attention-to-future", mask(without(MASKED, "labels"), 5, 7, to=True), 1, [5]),
    ("attention-to-future", mask(MEGATRON_MASKED, 5, 7, to=False), 1, [5]),
    ("attention-to-future", BAGEL | {"attn_modes": [*BAGEL["attn_modes"][:5], "full", "causal"]}, 0, [24]),
    ("all-labels-ignored", changed(RIGHT, "labels", at(1, 1), -100), 1, [0, 7]),
    ("all-labels-ignored", changed(MEGATRON, "loss_mask", 1, 0), 1, [0, 13]),
    (
        "all-labels-ignored",
        without(RIGHT, "labels") | {"completion_mask": torch.tensor([[0] * 6 + [1] * 2, [0] * 8])},
        1,
        [0],
    ),
    ("all-labels-ignored", BAGEL | {"ce_loss_indexes": [], "packed_label_ids": []}, 0, [0]),
    ("eos-masked-as-pad", changed(SHARED, "labels", (1, 4), -100), 1, [4]),
    ("eos-masked-as-pad", without(changed(SHARED, "labels", (1, 4), -100), "attention_mask", "position_ids"), 1, [4]),
    ("eos-masked-as-pad", changed(make.padded([8, 5], "left", EOS), "labels", (1, 7), -100), 1, [7]),
    (
        "eos-masked-as-pad",
        told(changed(make.megatron([[8], [4, 4]]), "loss_mask", (1, 2), 0), pad_token_id=EOS),
        1,
        [3],
    ),
    ("padding-has-loss", RIGHT | {"labels": RIGHT["input_ids"]}, 1, [5, 7]),
    ("double-bos", changed(without(PLAIN, "labels"), "input_ids", (1, 5), BOS), 1, [5]),
    ("double-bos", changed(without(LEFT, "labels"), "input_ids", (1, 4), BOS), 1, [4]),
    ("double-bos", changed(changed(MEGATRON, "tokens", (1, 5), BOS), "labels", (1, 4), BOS), 1, [5]),
    ("double-bos", changed(BAGEL, "packed_text_ids", 10, BOS), 0, [14]),
    ("labels-shifted-twice", changed(PLAIN, "labels", 1, PLAIN["labels"][1].roll(-1)), 1, [4]),
    ("labels-shifted-twice", changed(MEGATRON, "labels", 1, MEGATRON["labels"][1].roll(-1)), 1, [4]),
    ("labels-not-shifted", changed(MEGATRON, "labels", 1, MEGATRON["tokens"][1]), 1, [4]),
    ("labels-not-shifted", told(make.padded([6]), label_convention="pre-shifted"), 0, [1]),
    ("labels-not-shifted", COSMOS | {"label_ids": torch.tensor([11, 12, 11, 12])}, 0, [16]),
    ("low-precision-positions", changed(cast(LONG, torch.bfloat16), "position_ids", at(0, 4), 4), 1, [257]),
    ("low-precision-positions", changed(cast(LONG, torch.float16), "position_ids", at(0, 4), 4), 1, [2049]),
    ("low-precision-positions", cast(cast(LONG, torch.bfloat16), torch.int64), 1, [257]),
    (
        "low-precision-positions",
        cast(COSMOS | {"position_ids": COSMOS["position_ids"] + 1024 * (COSMOS["position_ids"] > 3)}, torch.bfloat16),
        0,
        [12],
    ),
    ("mrope-missing-text-row", QWEN | {"position_ids": QWEN["position_ids"][1:]}, 1, [11]),
    ("mrope-missing-text-row", QWEN | {"position_ids": QWEN["position_ids"][1:].transpose(0, 1)}, 1, [11]),
    ("mrope-flat-positions", changed(QWEN, "position_ids", (slice(None), 1), QWEN["position_ids"][0, 1]), 1, [2, 13]),
    (
        "mrope-flat-positions",
        without(make.qwen([[(2, 2, 2)]]), "context") | {"position_ids": torch.arange(13)[None]},
        0,
        [2],
    ),
    ("mrope-flat-positions", COSMOS | {"position_ids": torch.arange(16).repeat(2)}, 0, [5]),
    ("video-time-truncated", qwen_video_time([2, 2, 2, 2, 4, 4]), 1, [15, 16]),
    ("image-token-count-mismatch", changed(QWEN, "image_grid_thw", (1, 2), 8), 1, [2, 7]),
    ("image-token-count-mismatch", changed(QWEN, "video_grid_thw", (0, 0), 4), 1, [13]),
    ("image-token-count-mismatch", BAGEL | {"vit_token_seqlens": [4, 8]}, 0, [17]),
    ("image-token-count-mismatch", changed(COSMOS, "vision.token_shapes", (1, 0), 4), 0, [20]),
    ("context-parallel-indivisible", told(make.megatron([[4, 8], [6, 6]]), cp_size=2), 1, [0, 11]),
    ("bagel-image-positions-advance", changed(BAGEL, "packed_position_ids", 23, 4), 0, [23]),
    ("bagel-image-positions-advance", changed(BAGEL, "packed_position_ids", 19, 4), 0, [19]),
    ("audio-eos-inside-frames", changed(HIGGS, "audio_out_ids", (2, 13), 1025), 0, [13]),
    ("audio-eos-inside-frames", changed(HIGGS, "audio_out_ids", (3, 11), 7), 0, [11]),
    ("audio-clips-misassigned", told(RIGHT | HIGGS, audio_out_token_id=13) | {"audio_out_ids_start": [0, 8]}, 0, [2]),
    ("rewards-misaligned", RIGHT | HIGGS | {"reward": [0.5]}, 0, []),
    ("offsets-disagree-with-lengths", changed(REQUESTS, "cum_offsets", 2, 9), 0, [5]),
    ("offsets-disagree-with-lengths", REQUESTS | {"token_num": 7}, 0, [7, 8]),
    ("request-too-long", REQUESTS | {"seq_lens_encoder": [3, 0, 0, 0], "draft_tokens": [[5, 6]] * 4}, 0, [7, 8]),
    ("lengths-do-not-add-up", COSMOS | {"split_lens": [4, 12, 4, 10]}, 0, [30, 31]),
    ("indexes-do-not-tile", changed(BAGEL, "packed_text_indexes", 9, 0), 0, [0]),
    ("label-count-mismatch", COSMOS | {"label_ids": COSMOS["label_ids"][1:]}, 0, [0]),
    ("value-count-mismatch", COSMOS | {"vision.timesteps": torch.ones(3)}, 0, [8]),
    ("loss-on-wrong-tokens", changed(COSMOS, "vision.mse_loss_indexes", 0, 4), 0, [4, 8]),
    ("over-budget", told(BAGEL, max_num_tokens=26), 0, [26, 27]),
]


for path in sorted(Path(__file__).parent.glob("planted_*.py")):
    FAULTS += import_module(f"tests.checks.{path.stem}").FAULTS


@pytest.mark.parametrize(("rule", "batch", "row", "tokens"), FAULTS, ids=[f"{n}-{f[0]}" for n, f in enumerate(FAULTS)])
def test_a_fault_gives_its_finding_alone(rule, batch, row, tokens):
    findings = [each for each in seqviz.check(batch) if each.severity != "note"]
    assert {(each.rule, each.row) for each in findings} == {(rule, row)}
    assert set(tokens) <= set(findings[0].tokens)
    assert findings[0].message and findings[0].fix


# These leave the verdict incomplete, so test_verdicts.py has their cases.
IN_TEST_VERDICTS = {"objective-unknown", "tokenizer-does-not-fit"}


def test_every_rule_is_planted_above_and_documented():
    from seqviz.checks.catalog import all_rules
    from tests.support import ROOT

    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert all_rules().keys() == {fault[0] for fault in FAULTS} | IN_TEST_VERDICTS
    assert [name for name in all_rules() if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("batch", "rule", "needs"),
    [
        (changed(without(PLAIN, "context", "labels"), "input_ids", (1, 5), BOS), "double-bos", ("bos_token_id",)),
        (without(PLAIN, "context"), "eos-masked-as-pad", ("pad_token_id", "eos_token_id")),
        (without(PLAIN, "context"), "padding-as-many-documents", ("pad_token_id",)),
        (told(PLAIN, use_cache=None), "cross-document-leak", ("use_cache",)),
        (told(MEGATRON, cp_size=None), "context-parallel-indivisible", ("cp_size",)),
        (told(QWEN, tokens_per_second=None), "video-time-truncated", ("tokens_per_second",)),
        (told(QWEN, spatial_merge_size=None), "image-token-count-mismatch", ("spatial_merge_size",)),
        (without(HIGGS, "context"), "audio-eos-inside-frames", ("audio_stream_bos_id", "audio_stream_eos_id")),
        (
            PACKED | dict.fromkeys(OFFSETS, PACKED["cu_seq_lens_q"].tolist()),
            "cu-seqlens-not-int32",
            ("dtypes.cu_seq_lens_q", "dtypes.cu_seq_lens_k"),
        ),
    ],
)
def test_a_check_that_lacks_a_fact_is_listed(batch, rule, needs):
    findings = seqviz.check(batch)
    assert findings == []
    assert {each.rule: each.needs for each in findings.not_run}[rule] == needs


def test_left_padding_is_a_note_for_rotary_positions():
    findings = seqviz.check(changed(LEFT, "position_ids", 1, range(8)), {"position_embedding": "rotary"})
    assert [(each.rule, each.severity) for each in findings] == [("left-pad-positions", "note")]


def test_many_faulty_rows_and_long_runs_are_cut_short():
    batch = make.padded([600] * 100)
    findings = seqviz.check(batch | {"labels": torch.full((100, 600), -100)})
    assert [each.row for each in findings] == list(range(64))
    assert findings[-1].message.endswith("Later rows with this fault: 36.")
    assert (len(findings[0].tokens), findings[0].tokens[-1]) == (256, 599)
