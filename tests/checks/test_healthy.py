"""A false alarm is a fault."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz.checks.against import differences
from seqviz.formats.dumps.fields import dump_of
from seqviz.formats.dumps.opened import dump_batch
from seqviz.ui.gallery import samples
from tests.checks import builders as make
from tests.checks.builders import EOS, IDS, PAD, told, without

LENS = st.lists(st.integers(3, 9), min_size=1, max_size=4)
ROWS = st.lists(LENS, min_size=1, max_size=5)
GRIDS = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
few = settings(max_examples=30)


def alarms(batch, context=None):
    return [(each.rule, each.message) for each in seqviz.check(batch, context) if each.severity != "note"]


def assert_healthy(batch):
    assert alarms(batch) == []
    assert alarms(without(batch, "context")) == []


@few
@given(ROWS, st.integers(0, 5))
@pytest.mark.slow
def test_packed_rows(rows, spare):
    width = max(map(sum, rows)) + spare
    masked, megatron = make.masked(rows, width), make.megatron(rows, width)
    keeps = masked["attention_mask"]
    for batch in (make.packed(rows, width), make.by_positions(rows, width), masked, megatron):
        assert_healthy(batch)
        assert_healthy(batch | {"position_ids": batch["position_ids"].bfloat16()})
    assert_healthy(masked | {"attention_mask": make.additive(keeps, torch.float16)})
    assert_healthy(masked | {"attention_mask": keeps & ~keeps.tril(-3), "sliding_window": 3})
    assert_healthy(without(megatron, "cu_seqlens", "max_seqlen") | {"attention_mask": ~keeps})
    assert_healthy(megatron | {"position_ids": megatron["position_ids"] + 100, "max_seqlen": 4096})
    shared = {key: megatron[key].masked_fill(megatron[key] == PAD, EOS) for key in ("tokens", "labels")}
    assert alarms(told(megatron | shared, pad_token_id=EOS)) == []


@few
@given(LENS, st.sampled_from(["left", "right"]), st.sampled_from([PAD, EOS, make.BOS]))
@pytest.mark.slow
def test_padded_rows(lens, side, pad):
    batch = told(make.padded(lens, side, pad), position_embedding="absolute")
    kept, width = batch["attention_mask"].bool(), max(lens)
    full = (kept[:, None, None, :] & torch.ones(width, width, dtype=torch.bool).tril()) | torch.eye(
        width, dtype=torch.bool
    )
    for mask in (kept, kept.long(), kept.float(), full, make.additive(full), make.additive(kept[:, None, None])):
        assert_healthy(batch | {"attention_mask": mask})
    # transformers lets the queries of left padding see everything.
    assert_healthy(batch | {"attention_mask": full | (~kept & (side == "left"))[:, None, :, None]})
    assert_healthy(batch | {"position_ids": kept.cumsum(1) * kept + 1})  # RoBERTa's


@few
@given(st.lists(st.lists(GRIDS, min_size=1, max_size=3), min_size=1, max_size=4), st.sampled_from([0.1, 0.5, 1 / 3, 2]))
def test_qwen_vl(rows, seconds):
    batch = make.qwen(rows, seconds)
    assert_healthy(batch)
    assert_healthy(batch | {"position_ids": batch["position_ids"].transpose(0, 1)})
    alone = make.qwen([row[:1] for row in rows], seconds)
    assert_healthy(alone | {"position_ids": alone["position_ids"][1:], "attention_mask": alone["input_ids"] != PAD})


@few
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=4), st.integers(0, 4))
def test_bagel_higgs_and_fastdeploy(sizes, spare):
    assert_healthy(make.bagel(sizes, spare))
    assert_healthy(make.higgs([frames - 1 for frames, _ in sizes], spare + 1))
    assert_healthy(make.fastdeploy([0, *(length for length, _ in sizes)], 4 + spare))


def test_a_prefix_that_sees_itself_is_only_a_note():
    batch = make.masked([[8]])
    batch["attention_mask"][..., :3] = True
    batch["labels"][:, :3] = -100
    assert [(each.rule, each.severity) for each in seqviz.check(batch)] == [("attention-to-future", "note")]


def test_a_mask_that_also_covers_a_kv_cache():
    step = {"input_ids": [[5, 6]], "position_ids": [[3, 4]], "cache_position": [3, 4]}
    assert_healthy(step | {"attention_mask": torch.ones(1, 5)})
    assert_healthy(step | {"attention_mask": torch.ones(1, 1, 2, 9, dtype=torch.bool).tril(3)})


EXAMPLES = [{"input_ids": make.document(length, length)} for length in (5, 9, 3, 12)]


def tokenizer(side, pad):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models

    backend = Tokenizer(models.WordLevel({f"t{n}": n for n in range(100)}, "t3"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token=f"t{pad}", mask_token="t4", padding_side=side
    )


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_padding_collators_of_transformers(side):
    transformers, own = pytest.importorskip("transformers"), tokenizer(side, PAD)
    labelled = [each | {"labels": [-100, -100, *each["input_ids"][2:]]} for each in EXAMPLES]
    for batch in (
        transformers.DataCollatorWithPadding(own, pad_to_multiple_of=8)([each | {"label": 1} for each in EXAMPLES]),
        transformers.DataCollatorForLanguageModeling(own, mlm=False)(EXAMPLES),
        transformers.DataCollatorForLanguageModeling(own, mlm_probability=0.9, seed=1)(EXAMPLES),
        transformers.DataCollatorForSeq2Seq(own, pad_to_multiple_of=8)(labelled),
        transformers.DataCollatorForSeq2Seq(own)([each | {"labels": [7, 8, EOS]} for each in EXAMPLES]),
        own.pad(EXAMPLES),
    ):
        assert alarms(batch) == alarms(batch, IDS) == []


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_collators_of_each_objective_pass(side):
    """With no context at all, but for the two objectives that nothing in a batch shows."""
    transformers, own = pytest.importorskip("transformers"), tokenizer(side, PAD)
    tagged = [each | {"labels": [token % 3 for token in each["input_ids"]]} for each in EXAMPLES]
    translated = [each | {"labels": [7, 8, EOS]} for each in EXAMPLES]
    for batch, objective in (
        (transformers.DataCollatorForLanguageModeling(own, mlm=False)(EXAMPLES), None),
        (transformers.DataCollatorForLanguageModeling(own, mlm_probability=0.9, seed=1)(EXAMPLES), None),
        (transformers.DataCollatorWithPadding(own)([each | {"label": 1} for each in EXAMPLES]), None),
        (transformers.DataCollatorWithPadding(own)([each | {"label": -0.5} for each in EXAMPLES]), None),
        (transformers.DataCollatorForTokenClassification(own)(tagged), "token-classes"),
        (transformers.DataCollatorForSeq2Seq(own)(translated), "sequence-to-sequence"),
    ):
        assert alarms(batch) == []
        findings = seqviz.check(batch, {"objective": objective})
        assert findings.passed(strict=True), str(findings)


def test_the_real_collator_does_mask_an_eos_that_is_also_the_pad():
    collator = pytest.importorskip("transformers").DataCollatorForLanguageModeling(tokenizer("right", EOS), mlm=False)
    findings = seqviz.check(collator(EXAMPLES), IDS | {"pad_token_id": EOS})
    assert [(each.rule, each.tokens) for each in findings] == [("eos-masked-as-pad", (n,)) for n in (4, 8, 2, 11)]


@pytest.mark.parametrize("start", [0, 2])
@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("form", ["pt", "np"])
def test_the_flattening_collator(start, everything, form):
    collator = pytest.importorskip("transformers").DataCollatorWithFlattening(
        return_flash_attn_kwargs=everything, return_seq_idx=everything, position_ids_start=start, return_tensors=form
    )
    batch = collator([*EXAMPLES, {"input_ids": [7]}, {"input_ids": [8]}, *EXAMPLES])
    assert alarms(batch) == alarms(batch, IDS | {"attn_implementation": "sdpa", "use_cache": False}) == []


@pytest.mark.parametrize("pad", [PAD, EOS])
@pytest.mark.parametrize("multiple", [None, 16])
@pytest.mark.parametrize("options", [{}, {"padding_free": True}, {"return_position_ids": True}])
def test_the_collators_of_trl(pad, multiple, options):
    sft, dpo = (pytest.importorskip(f"trl.trainer.{name}_trainer") for name in ("sft", "dpo"))
    collator = sft.DataCollatorForLanguageModeling(pad_token_id=pad, pad_to_multiple_of=multiple, **options)
    joined = [
        {"input_ids": [token for length in lens for token in make.document(length)], "seq_lengths": lens}
        for lens in ([4, 5], [3, 3, 7], [6])
    ]
    pairs = [{"prompt_ids": [1, 11], "chosen_ids": [12, 13, EOS], "rejected_ids": [14, EOS]}] * 2
    for batch in (collator(EXAMPLES), collator(joined), dpo.DataCollatorForPreference(pad)(pairs)):
        assert alarms(batch) == alarms(batch, IDS | {"pad_token_id": pad}) == []


CONFIGS = [
    key
    for key in samples()
    if not key.startswith(("faults/", "trace-", "token-rows-", "chat-truncated", "chat-dpo", "chat-grpo"))
]


@pytest.mark.parametrize("key", CONFIGS)
def test_a_sample_and_its_own_tensors(key):
    """The bare tensors, as another program would give them: with no layout saved beside them."""
    batch = seqviz.pack(samples()[key].file.path)
    own = {(each.rule, each.message) for each in batch.findings if each.severity != "note"}
    if not own:
        assert alarms(batch) == []
    plain = {name: json.loads(text) for name, text in batch.metadata().items()}
    context = batch.model_config.model_dump(exclude_defaults=True)
    # Sinks, a bidirectional prompt and a rule reach a model only as a 4D mask, which the collator does not make.
    if key in ("tokens-sliding-and-full", "tokens-prefix-lm") or key.startswith("rule-"):
        plain["attention_mask"] = batch.mask().dense()[None, None]
    if key.startswith("rule-"):
        context["intended_mask"] = "custom"
    dump = seqviz.pack(plain | batch.tensors() | {"context": context})
    found = {rule for rule, _ in alarms(dump)}
    if key == "attention-grid-leak":
        assert found == {"cross-document-leak", "grids-do-not-tile"}
    elif key == "bagel-image-too-wide":
        assert found == {"bagel-patch-id-wrong"}
    else:
        # Labels that are all ignored are a fault in a dump, whatever the config meant.
        assert found <= ({"all-labels-ignored"} if not batch.layout.loss_count else set())
    if batch.traits.streams:
        return  # a recording has no config to compare with, and its masks are in none of its tensors
    if not own:
        assert differences(dump, batch) == []
    if batch.layers:
        assert dump.mask().count() == batch.mask().count()


@few
@given(ROWS, st.integers(0, 3))
def test_the_layout_and_mask_are_the_dumps_own(rows, spare):
    tensors = make.masked(rows, max(map(sum, rows)) + spare)
    batch = dump_batch(dump_of(tensors))
    layout, tokens = batch.layout, batch.layout.tokens(range(batch.layout.length))
    assert layout.sample_count == sum(map(len, rows))
    assert layout.token_ids(tokens).tolist() == tensors["input_ids"].flatten().tolist()
    assert layout.token_labels(tokens)[:-1].tolist() == tensors["labels"].flatten()[1:].tolist()
    assert layout.positions(tokens)[0].tolist() == tensors["position_ids"].flatten().tolist()
    assert batch.mask().dense().equal(torch.block_diag(*tensors["attention_mask"][:, 0]))


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("with_mask", [False, True])
def test_the_applied_mask_is_what_a_real_model_does(use_cache, with_mask):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=100, attn_implementation="sdpa", **sizes))
    batch = without(make.by_positions([[4, 3]]), "labels", "context")
    batch |= {"attention_mask": torch.ones(1, 7, dtype=torch.long)} if with_mask else {}
    inputs = model.embed_tokens(batch["input_ids"]).detach()

    def outputs(embeddings):
        return model(inputs_embeds=embeddings, use_cache=use_cache, **without(batch, "input_ids")).last_hidden_state

    reads = torch.autograd.functional.jacobian(outputs, inputs)[0, :, :, 0].abs().sum((1, 3)) > 0
    context = {"attn_implementation": "sdpa", "use_cache": use_cache}
    assert dump_batch(dump_of(batch), context).mask().dense().equal(reads)
