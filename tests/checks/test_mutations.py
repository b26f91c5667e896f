"""Change one value of a healthy batch so that it contradicts the rest, and require a finding at that token.

No mutation here knows of any rule. `python -m tests.checks.test_mutations` tries every mutation of every format, and
prints the tally.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch

import seqviz
from tests.checks import builders as make
from tests.checks import planted_preferences as preferences
from tests.checks.builders import changed, told, without

VOCABULARY = 100
UNUSED_ID = 91  # no builder uses it


@dataclass(frozen=True)
class Mutation:
    kind: str
    key: str
    index: tuple[int, ...]
    value: float
    row: int
    tokens: tuple[int, ...]  # a finding must hold one of them. Two tokens that contradict each other are both right

    def of(self, batch):
        return changed(batch, self.key, self.index, self.value)

    def is_found(self, findings):
        return any(
            finding.severity != "note" and finding.row == self.row and set(finding.tokens) & set(self.tokens)
            for finding in findings
        )


def places(flags):
    return [tuple(index) for index in flags.nonzero().tolist()]


def of_ids(batch, key="input_ids", first_column=0):
    for row, column in places(torch.ones_like(batch[key])):
        for value in (-7, VOCABULARY):
            yield Mutation("id", key, (row, column), value, row, (first_column + column,))


def of_labels(batch, ids="input_ids"):
    """For a model that shifts its labels. It never reads the first of a row."""
    labels = batch["labels"]
    starts_sample = batch[ids] == make.BOS
    is_first = torch.cumsum(batch[ids] != make.PAD, 1) == 1
    for row, column in places(torch.ones_like(labels)):
        if not column:
            continue
        label = Mutation("label", "labels", (row, column), UNUSED_ID, row, (column,))
        yield from (label, replace(label, value=-1), replace(label, value=VOCABULARY))
        if labels[row, column] != -100:
            yield replace(label, kind="id", key=ids)
        elif batch[ids][row, column] == make.PAD or (starts_sample[row, column] and not is_first[row, column]):
            yield replace(label, value=batch[ids][row, column])


def of_shifted_labels(batch, ids, has_loss):
    """The label of a row's last token comes from beyond the row, so only its range can be wrong."""
    for row, column in places(has_loss):
        label = Mutation("label", "labels", (row, column), UNUSED_ID, row, (column,))
        yield from (replace(label, value=-1), replace(label, value=VOCABULARY))
        if column + 1 < has_loss.shape[1]:
            yield from (label, Mutation("id", ids, (row, column + 1), UNUSED_ID, row, (column, column + 1)))


def of_positions(batch, is_real, key="position_ids"):
    positions = batch[key]
    for row, column in places(is_real):
        for axis in [()] if positions.ndim == 2 else [(number,) for number in range(len(positions))]:
            index = (*axis, row, column)
            for value in (positions[index] + 1, positions[index] + 37, -5):
                yield Mutation("position", key, index, value, row, (column,))


def of_weights(batch, key, first_column=0, values=(float("nan"), float("inf"), -1)):
    for row, column in places(torch.ones_like(batch[key])):
        for value in values:
            yield Mutation("weight", key, (row, column), value, row, (first_column + column,))


def of_key_mask(batch):
    """Hide a real token, or show a pad to the text after it."""
    mask = batch["attention_mask"]
    for row, column in places(torch.ones_like(mask)):
        if mask[row, column:].any():
            reader = column + int(mask[row, column:].argmax())
            yield Mutation("mask", "attention_mask", (row, column), 1 - mask[row, column], row, (column, reader))


def of_full_mask(batch, is_real):
    """Flip one pair of a real query. The finding may point at the query or at the key."""
    mask = batch["attention_mask"]
    for row, query in places(is_real):
        for key in range(mask.shape[-1]):
            index = (row, mask.shape[1] - 1, query, key)
            yield Mutation("mask", "attention_mask", index, ~mask[index], row, (query, key))


def of_boundaries(batch):
    """Move an offset between two samples, or give a token to another sample."""
    offsets, ids = batch["cu_seq_lens_q"], batch["input_ids"]
    for number, offset in enumerate(offsets.tolist()[:-1]):
        row, column = divmod(offset, ids.shape[1])
        if column and ids[row, column] != make.PAD:
            for key in ("cu_seq_lens_q", "cu_seq_lens_k"):
                for step in (-1, 1):
                    yield Mutation("boundary", key, (number,), offset + step, row, (column, column + step))
    for row, column in places(ids > make.EOS):
        yield Mutation("boundary", "seq_idx", (row, column), 50, row, (column,))


def of_pack(batch, prefix):
    """Cosmos and BAGEL keep lists of values, each beside a list of their tokens."""
    text_tokens, loss_tokens = batch[f"{prefix}text_indexes"].tolist(), batch["ce_loss_indexes"].tolist()
    for number, token in enumerate(text_tokens):
        for value in (-7, 10**6):
            yield Mutation("id", f"{prefix}text_ids", (number,), value, 0, (token,))
        if token - 1 in loss_tokens:
            yield Mutation("id", f"{prefix}text_ids", (number,), UNUSED_ID, 0, (token - 1, token))
        yield Mutation("boundary", f"{prefix}text_indexes", (number,), text_tokens[number - 1], 0, (token,))
    for number, token in enumerate(loss_tokens):
        for value in (UNUSED_ID, -1, 10**6):
            yield Mutation("label", f"{prefix}label_ids", (number,), value, 0, (token,))
        for value in (float("nan"), -1):
            yield Mutation("weight", "ce_loss_weights", (number,), value, 0, (token,))
    positions = batch[f"{prefix}position_ids"]
    for index in places(torch.ones_like(positions)):
        yield Mutation("position", f"{prefix}position_ids", index, positions[index] + 37, 0, (index[-1],))


def text_formats():
    rows = [[5, 4, 3], [4, 6]]
    packed, masked = make.packed(rows, 14), make.masked(rows, 14)
    is_real = packed["input_ids"] != make.PAD
    packed, masked = told(packed, model_type="llama"), told(masked, model_type="llama")
    common = [*of_ids(packed), *of_labels(packed), *of_positions(packed, is_real)]
    yield "packed by cu_seqlens", packed, [*common, *of_boundaries(packed)]
    yield "packed by positions", told(make.by_positions(rows, 14), model_type="llama"), common
    masked["attention_mask"] = masked["attention_mask"].repeat(1, 2, 1, 1)
    yield "packed under a 4D mask", masked, [*common, *of_full_mask(masked, is_real)]
    for side in ("right", "left"):
        batch = make.padded([8, 5, 6], side)
        mutations = [*of_ids(batch), *of_labels(batch), *of_positions(batch, batch["attention_mask"])]
        yield f"padded on the {side}", batch, [*mutations, *of_key_mask(batch)]
    flat = without(make.by_positions([[5, 4, 6]]), "context") | {"packed_seq_lengths": make.int32([5, 4, 6])}
    # Its forward pass overwrites the label at the start of each sample, so no value there is a fault.
    labels = [mutation for mutation in of_labels(flat) if mutation.index not in ((0, 5), (0, 9))]
    mutations = [*of_ids(flat), *labels, *of_positions(flat, flat["input_ids"])]
    yield "unsloth", told(flat, **make.IDS), mutations

    megatron = make.megatron(rows, 14)
    has_loss = megatron["loss_mask"] > 0
    common = [*of_ids(megatron, "tokens"), *of_shifted_labels(megatron, "tokens", has_loss)]
    yield "Megatron", megatron, [*common, *of_positions(megatron, is_real), *of_weights(megatron, "loss_mask")]
    labels = megatron["labels"].masked_fill(~has_loss, -100)
    torchtune = {"tokens": megatron["tokens"], "labels": labels, "input_pos": packed["position_ids"]}
    torchtune |= {"mask": make.block_causal(packed["seq_idx"])[:, 0], "context": packed["context"]}
    yield "torchtune", torchtune, [*common, *of_positions(torchtune, is_real, "input_pos")]
    text = torch.tensor([[token for length in (5, 4, 6, 3, 7) for token in make.document(length, length)]])[:, 2:-2]
    pretraining = {"tokens": text[:, :-1], "labels": text[:, 1:], "context": make.IDS | {"cp_size": 1}}
    pretraining["cu_seqlens"] = make.int32([0, 3, 7, 13, 16, 20])
    mutations = [*of_ids(pretraining, "tokens"), *of_shifted_labels(pretraining, "tokens", pretraining["labels"])]
    yield "a pretraining stream", told(pretraining, model_type="llama"), mutations
    stream = torch.tensor([make.document(13, seed) for seed in range(2)])
    titan = {"input": stream[:, :-1], "labels": stream[:, 1:], "context": make.IDS}
    yield "torchtitan", titan, [*of_ids(titan, "input"), *of_shifted_labels(titan, "input", titan["labels"])]


def preference_formats():
    pairs = preferences.labelled(preferences.PROMPTS * 2, preferences.CHOSEN + preferences.REJECTED)
    mutations = [replace(change, key=f"concatenated_{change.key}") for change in (*of_ids(pairs), *of_labels(pairs))]
    yield "DPO", preferences.pairs()["concatenated"], mutations
    trl, verl = (preferences.rollouts()[name] for name in ("trl", "verl"))
    prompt_width = trl["prompt_ids"].shape[1]
    last_column = verl["input_ids"].shape[1] - 1
    advantages = [Mutation("weight", "advantages", (row,), float("nan"), row, (last_column,)) for row in range(6)]
    yield "GRPO", trl, [*of_ids(trl, "prompt_ids"), *of_ids(trl, "completion_ids", prompt_width), *advantages]
    advantages = list(of_weights(verl, "advantages", prompt_width, [float("nan")]))
    yield "verl", verl, [*of_ids(verl), *of_positions(verl, verl["attention_mask"]), *advantages]


def media_formats():
    qwen = make.qwen([[(1, 2, 2)], [(1, 2, 3), (3, 1, 2)]])
    ids = qwen["input_ids"]
    qwen["labels"] = ids.masked_fill((ids != 12) & (ids != make.EOS) & (ids != make.CLOSE), -100)
    types = [
        Mutation(
            "side tensor", "mm_token_type_ids", index, int(not qwen["mm_token_type_ids"][index]), index[0], index[1:]
        )
        for index in places((ids >= make.IMAGE) | (ids == 12))
    ]
    yield (
        "Qwen-VL",
        told(qwen, model_type="qwen2_5_vl"),
        [*of_ids(qwen), *of_labels(qwen), *of_positions(qwen, ids != make.PAD), *types],
    )

    bagel = make.bagel([(2, 2), (2, 3)]) | {"ce_loss_weights": torch.ones(6)}
    patch_ids = [
        Mutation("position", "packed_vit_position_ids", (number,), value, 0, (token,))
        for number, token in enumerate(bagel["packed_vit_token_indexes"].tolist())
        for value in (-5, 999)
    ]
    yield "BAGEL", bagel, [*of_pack(bagel, "packed_"), *patch_ids]
    sample = {"text": {"ids": [11, 12, 13]}, "vision": {"latent": [3, 2, 2], "condition_frames": [0]}, "repeat": 2}
    cosmos = seqviz.pack({"options": {"position_embedding_type": "unified_3d_mrope"}, "samples": [sample]}).tensors()
    cosmos["ce_loss_weights"] = torch.ones(len(cosmos["ce_loss_indexes"]))
    timesteps = [
        Mutation("weight", "vision.timesteps", (number,), float("nan"), 0, (token,))
        for number, token in enumerate(cosmos["vision.mse_loss_indexes"].tolist())
    ]
    yield "Cosmos", told(cosmos, vocab_size=152_000), [*of_pack(cosmos, ""), *timesteps]

    higgs = make.higgs([3, 5])
    codes = higgs["audio_out_ids"]
    markers = [
        Mutation("id", "audio_out_ids", index, 7 if codes[index] >= 1024 else 1025, 0, index[1:])
        for index in places(torch.ones_like(codes))
    ]
    yield "Higgs audio", higgs, markers
    requests = make.fastdeploy([3, 1, 2, 4], 5)
    offsets = [
        Mutation("boundary", "cum_offsets", (number,), requests["cum_offsets"][number] + 1, 0, (next_request,))
        for number, next_request in enumerate([3, 4, 6])
    ]
    yield "FastDeploy", told(requests), offsets


FORMATS = {
    name: (told(batch, **{"vocab_size": VOCABULARY} | batch["context"]), mutations)
    for formats in (text_formats, preference_formats, media_formats)
    for name, batch, mutations in formats()
}


def missed_alone(name, mutations):
    batch = FORMATS[name][0]
    return [mutation for mutation in mutations if not mutation.is_found(seqviz.check(mutation.of(batch)))]


def pairs_of(name, count, seed=0):
    """Draw pairs of mutations that lie apart, so that neither undoes the other or takes away what it contradicts."""
    generator, pairs = random.Random(seed), []
    for _ in range(20 * count):
        first, second = generator.sample(FORMATS[name][1], 2)
        distance = min(abs(one - other) for one in first.tokens for other in second.tokens)
        if first.row != second.row or distance > 2:
            pairs.append((first, second))
    return pairs[:count]


def missed_together(name, pairs):
    missed = []
    for first, second in pairs:
        findings = seqviz.check(second.of(first.of(FORMATS[name][0])))
        if not (first.is_found(findings) and second.is_found(findings)):
            missed.append((first, second))
    return missed


@pytest.mark.parametrize("name", FORMATS)
def test_the_batch_passes_before_it_is_changed(name):
    findings = seqviz.check(FORMATS[name][0])
    assert findings.passed(strict=True), findings


@pytest.mark.parametrize("name", FORMATS)
def test_one_fault_is_found_at_its_token(name):
    mutations = FORMATS[name][1]
    assert missed_alone(name, random.Random(0).sample(mutations, min(len(mutations), 25))) == []


@pytest.mark.parametrize("name", FORMATS)
def test_each_of_two_faults_is_found_at_its_token(name):
    assert missed_together(name, pairs_of(name, 15)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_every_mutation_is_found(name):
    assert missed_alone(name, FORMATS[name][1]) == []


if __name__ == "__main__":
    totals = Counter()
    for name, (_, mutations) in FORMATS.items():
        pairs = pairs_of(name, 100)
        alone, together = missed_alone(name, mutations), missed_together(name, pairs)
        totals.update(alone=len(mutations), missed_alone=len(alone), pairs=len(pairs), missed_pairs=len(together))
        print(f"{name}: missed {len(alone)} of {len(mutations)} single faults, {len(together)} of {len(pairs)} pairs")
        for missed in (*alone, *together):
            print("   ", missed)
    print(dict(totals))
