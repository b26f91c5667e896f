"""The batches that each framework's own collator or class makes. A test skips where its package is absent."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import seqviz
from tests.formats.chat.support import smollm2
from tests.systems.text import framework_batches as make
from tests.systems.text.framework_batches import EOS, IDS, LABELS, LLAMA, PAD, QWEN_VL, TEXTS
from tests.systems.text.test_frameworks import LEAK, alarms, detection, results

pytestmark = pytest.mark.slow


def module(name):
    return pytest.importorskip(name, exc_type=ImportError)


@pytest.fixture
def healthy(tmp_path):
    def check(batch, context):
        findings = results(batch, context, tmp_path / "batch.safetensors")
        assert findings.passed(strict=True), str(findings)
        return findings

    return check


def test_verl(healthy):
    proto = module("verl.protocol").DataProto.from_dict(make.verl_tensors(), make.verl_extras(), {"temperature": 1.0})
    assert detection(healthy(proto, LLAMA)) == ["verl, since the batch has its class or its form"]
    worker = module("verl.workers.utils.padding").left_right_2_no_padding(proto.to_tensordict())
    assert worker["input_ids"].is_nested and "group-prompts-differ" in healthy(worker, LLAMA).ran
    worker["input_ids"].values()[9] = 19
    assert alarms(seqviz.check(worker, LLAMA)) == {"group-prompts-differ"}


def test_verl_with_qwen_vl(healthy):
    collator = module("verl.utils.dataset.dataset_utils").SFTTensorCollator("no_padding")
    batch = collator(make.verl_vision_rows())
    as_worker_has_it = module("verl.utils.tensordict_utils").get_tensordict(batch)
    for given in (batch, as_worker_has_it, pickle.loads(pickle.dumps(as_worker_has_it.consolidate()))):
        assert "image-token-count-mismatch" in healthy(given, QWEN_VL).ran
    batch["input_ids"].values()[2] = 19
    assert "image-token-count-mismatch" in alarms(seqviz.check(batch, QWEN_VL))


def test_openrlhf(healthy):
    healthy(module("openrlhf.trainer.ppo_utils.experience").Experience(**make.openrlhf_fields()), LLAMA)
    tokenizer = smollm2()
    rows = module("datasets").Dataset.from_list(
        [{"q": "Name a colour.", "a": "Blue"}, {"q": "Hi", "a": "Hello to you"}]
    )
    data = SimpleNamespace(input_key="q", output_key="a", apply_chat_template=False)
    strategy = SimpleNamespace(args=SimpleNamespace(data=data, **vars(data)))
    dataset = module("openrlhf.datasets.sft_dataset").SFTDataset(rows, tokenizer, 64, strategy, num_processors=None)
    loader = DataLoader(dataset, 2, collate_fn=dataset.collate_fn)
    context = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    batch = next(iter(loader))
    assert seqviz.scan(loader, context).passed() and seqviz.scan(dataset, context).passed()
    # Apart from its loader, a tuple of [batch, tokens] could be anyone's.
    assert seqviz.check(batch, context).missing == ("framework",)
    context["framework"] = "openrlhf"
    healthy(batch, context)
    batch[2][0, batch[1][0].sum() - 2] = 0
    assert alarms(seqviz.check(batch, context)) & {"stop-token-untrained", "eos-masked-as-pad"}


def test_llama_factory(healthy):
    collators, transformers = module("llamafactory.data.collator"), module("transformers")
    tokenizer = smollm2()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|image_pad|>"]})
    image_id = tokenizer.convert_tokens_to_ids("<|image_pad|>")
    # The plugin stands in for a processor, which would need the model's files.
    plugin = SimpleNamespace(
        image_token="<|image_pad|>",
        audio_token=None,
        process_messages=lambda *_: [{"content": "<|im_start|>" + "<|image_pad|>" * 4 + "<|im_end|>"}],
        process_token_ids=lambda ids, labels, *_: (ids, labels),
        get_mm_inputs=lambda *_: {"image_grid_thw": torch.tensor([[1, 4, 4]]), "pixel_values": torch.zeros(16, 3)},
    )
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Qwen2VLConfig(text_config=text, vision_config={"depth": 1}, image_token_id=image_id)
    with torch.device("meta"):
        model = transformers.Qwen2VLForConditionalGeneration(config)
    collator = collators.MultiModalDataCollatorForSeq2Seq(tokenizer, model, template=SimpleNamespace(mm_plugin=plugin))
    rows = [{"input_ids": a, "labels": b, "attention_mask": [1] * len(a)} for a, b in zip(TEXTS, LABELS, strict=True)]
    batch = dict(collator(rows))
    context = QWEN_VL | {"image_token_id": image_id, "pad_token_id": tokenizer.pad_token_id}
    assert (batch["input_ids"] == image_id).sum() == 4
    healthy(batch, context)
    batch["image_grid_thw"][0, 2] = 6
    assert alarms(seqviz.check(batch, context)) == {"image-token-count-mismatch"}


@pytest.mark.parametrize("padding_free", [False, True])
def test_ms_swift_on_megatron(padding_free, healthy):
    template = object.__new__(module("swift.template.base").Template)
    settings = {"padding_side": "right", "mode": "train", "use_megatron": True, "sequence_parallel_size": 1}
    vars(template).update(settings, padding_free=padding_free, processor=SimpleNamespace(pad_token_id=PAD))
    rows = [{"input_ids": [*a], "labels": [*b], "length": len(a)} for a, b in zip(TEXTS, LABELS, strict=True)]
    batch, context = template._data_collator(rows), LLAMA | {"framework": "megatron-swift"}
    healthy(batch, context)
    # What its trainer does next, in `prepare_batch`, which needs process groups.
    batch = {key: value for key, value in batch.items() if key not in ("seq_lens", "attention_mask_2d")}
    if padding_free:
        fields = vars(make.packed_seq_params(TEXTS)) | {"cp_group": None, "total_tokens": sum(map(len, TEXTS))}
        batch["packed_seq_params"] = module("megatron.core.packed_seq_params").PackedSeqParams(**fields)
    assert alarms(seqviz.check(batch, context)) == {"labels-not-shifted"}
    healthy(batch | {"labels": batch["labels"].roll(-1, -1)}, context)


def test_torchtitan(healthy):
    collators, data = module("torchtitan.components.data.collators"), module("torchtitan.components.data.dataset")
    sizes = SimpleNamespace(num_tokens_per_microbatch=32, max_context_length=16, num_mtp_layers=0)
    rows = [data.TextSequence(input_ids=np.array(text[:-1]), labels=np.array(text[1:])) for text in TEXTS]
    batch = collators.TextCollator(None, context=sizes)(rows)
    healthy(batch, LLAMA)
    healthy(batch.as_input_dict(), LLAMA)
    batch.positions[7:15] += 1
    assert LEAK in alarms(seqviz.check(batch, LLAMA))


def test_axolotl(healthy):
    collator = module("axolotl.utils.collators.batching").V2BatchSamplerDataCollatorForSeq2Seq(smollm2())
    rows = [
        {"input_ids": ids, "labels": labels, "attention_mask": [1] * len(ids), "position_ids": [*range(len(ids))]}
        for ids, labels in zip(TEXTS, LABELS, strict=True)
    ]
    batch, context = collator([rows]), LLAMA | {"framework": "axolotl"}
    assert batch["attention_mask"].max() == len(TEXTS) and seqviz.check(batch, LLAMA).missing == ("framework",)
    healthy(batch, context)
    healthy({key: value for key, value in batch.items() if key != "attention_mask"}, context)
    batch["attention_mask"][:] = 1
    assert LEAK in alarms(seqviz.check(batch, context))


def test_torchtune(healthy):
    collators, row = module("torchtune.data._collate"), make.torchtune_row()
    transform = module("torchtune.datasets._sft").SFTTransform(model_transform=dict)
    healthy(transform({"tokens": row["tokens"], "mask": row["mask"]}), LLAMA)
    ids, labels = make.torchtune_pairs()
    sides = [
        {"input_ids": a[a != PAD].tolist(), "labels": b[a != PAD].tolist()} for a, b in zip(ids, labels, strict=True)
    ]
    pairs = [
        {f"{name}_{key}": side[key] for name, side in (("chosen", a), ("rejected", b)) for key in side}
        for a, b in zip(sides[:2], sides[2:], strict=True)
    ]
    loader = DataLoader(pairs, 2, collate_fn=partial(collators.padded_collate_dpo, padding_idx=PAD))
    assert "pair-identical" in healthy(next(iter(loader)), LLAMA).ran
    for pair in pairs:
        pair["rejected_input_ids"][1] = 99
    assert "pair-prompts-differ" in str(seqviz.scan(loader, LLAMA))


def test_megatron(healthy):
    gpt = module("megatron.core.datasets.gpt_dataset")
    documents = [text[1:] for text in TEXTS]
    stream = np.concatenate(documents)
    dataset = object.__new__(gpt.GPTDataset)
    flags = dict.fromkeys(
        ("reset_position_ids", "reset_attention_mask", "eod_mask_loss", "create_attention_mask"), False
    )
    dataset.config = SimpleNamespace(
        add_extra_token_to_sequence=True,
        inter_document_masking=True,
        sequence_length=len(stream) - 1,
        tokenizer=SimpleNamespace(eod=EOS),
        **flags,
    )
    dataset.masks_and_position_ids_are_cacheable, dataset._pad_token_id = False, -1
    # This stands in for the indexed files on disk.
    dataset._query_document_sample_shuffle_indices = lambda _: (stream, None, [*map(len, documents)])
    batch = torch.utils.data.default_collate([dataset[0], dataset[1]])
    healthy(batch, IDS)
    healthy(batch, {})
    flat = module("megatron.core.utils").flatten_batch_for_packed_sequences(batch)
    more = ("attention_mask", "cu_seqlens_padded", "hybrid_cp_group", "local_cp_size")
    listed = [flat.get(key) for key in sorted([*flat, *more])]
    healthy(listed, IDS)
    flat["labels"][0, 2] = 9
    assert alarms(seqviz.check(listed, IDS)) == {"label-wrong"}


def test_litgpt(healthy):
    counts = {"token_counts": {"raw": 1, "raw_plus_prompt_template": 2}}
    rows = [
        {"input_ids": torch.tensor(a), "labels": torch.tensor(b)} | counts for a, b in zip(TEXTS, LABELS, strict=True)
    ]
    healthy(module("litgpt.data.base").get_sft_collate_fn()(rows), IDS)
