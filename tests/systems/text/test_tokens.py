import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import SeqvizError
from seqviz.core.masks.leaks import leaks
from seqviz.padding import collate, left_pad_stack
from seqviz.systems.text.figure import modes_figure, samples_at_once
from seqviz.systems.text.schema import MODES
from seqviz.systems.text.sizes import Sizes
from seqviz.systems.text.tensors import model_inputs
from tests.support import DEVICES, SAMPLES

PROMPTS, ANSWERS = [[5, 6, 7], [], [8], [9, 9, 3, 4]], [[1, 2], [3, 4, 5], [6], []]
ids = st.lists(st.integers(1, 30), max_size=4)
pairs = st.lists(st.tuples(ids, ids).filter(any), min_size=1, max_size=4)
quick = settings(max_examples=40, deadline=None, derandomize=True)


def pack(samples, **options):
    return seqviz.pack({"layout": "tokens", "options": options, "samples": samples})


@quick
@given(pairs, st.booleans())
def test_padding_free_equals_the_collator_of_transformers(samples, train_on_prompt):
    transformers = pytest.importorskip("transformers")
    features = [
        {"input_ids": prompt + answer} | ({} if train_on_prompt else {"labels": [-100] * len(prompt) + answer})
        for prompt, answer in samples
    ]
    expected = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)(features)
    options = {"mode": "padding_free", "train_on_prompt": train_on_prompt}
    batch = pack([{"prompt": prompt, "answer": answer} for prompt, answer in samples], **options)
    for inputs in (collate(*zip(*samples, strict=True), **options).model_inputs(), model_inputs(batch.outputs())):
        torch.testing.assert_close(inputs, dict(expected), rtol=0, atol=0)


def naive_rows(samples, mode, round_to, train_on_prompt):
    """Rows of (id, label, position, sample), with the sample None for padding."""
    rows = [
        [(token, token if train_on_prompt or n >= len(p) else -100, n, s) for n, token in enumerate(p + a)]
        for s, (p, a) in enumerate(samples)
    ]
    if mode == "concatenated":
        rows = [[(token, label, n, s) for n, (token, label, _, s) in enumerate(t for row in rows for t in row)]]
    rows = [[(token, label if n else -100, n, s) for token, label, n, s in row] for row in rows]
    if mode == "padding_free":
        rows = [[token for row in rows for token in row]]
    width = max(map(len, rows))
    width += -width % round_to
    for row in rows:
        positions = {"padding_free": range(width), "concatenated": range(len(row), width)}.get(mode, [0] * width)
        at = 0 if mode == "left_padded" else len(row)
        row[at:at] = [(99, -100, position, None) for position in positions[: width - len(row)]]
    return rows


@quick
@given(pairs, st.integers(1, 2), st.integers(1, 5), st.booleans())
@pytest.mark.parametrize("mode", MODES)
def test_tensors_layout_and_mask_match_naive_rows(mode, samples, repeat, round_to, train_on_prompt):
    options = {"mode": mode, "round_to": round_to, "train_on_prompt": train_on_prompt, "pad_token_id": 99}
    batch = pack([{"prompt": prompt, "answer": answer, "repeat": repeat} for prompt, answer in samples], **options)
    samples = [sample for sample in samples for _ in range(repeat)]
    rows, collated = (
        naive_rows(samples, mode, round_to, train_on_prompt),
        collate(*zip(*samples, strict=True), **options),
    )
    for field, name in enumerate(("input_ids", "labels", "position_ids")):
        assert batch.to_dict()[name] == getattr(collated, name).tolist() == [[t[field] for t in row] for row in rows]
    if mode != "padding_free":
        assert collated.attention_mask.tolist() == [[t[3] is not None for t in row] for row in rows]

    token_ids, labels, positions, sample = map(list, zip(*(token for row in rows for token in row), strict=True))
    real = [n for n, s in enumerate(sample) if s is not None]
    allowed = {(q, k) for q in real for k in real if k <= q and (mode == "concatenated" or sample[q] == sample[k])}
    leaked = sum(sample[q] != sample[k] for q, k in allowed)
    for each in (batch, collated.batch):
        layout, every = each.layout, each.layout.tokens(range(len(sample)))
        assert layout.row_lens.tolist() == list(map(len, rows))
        assert layout.token_ids(every).tolist() == token_ids
        assert layout.token_labels(every).tolist() == [*labels[1:], -100]
        assert layout.positions(every)[0].tolist() == positions
        assert set(map(tuple, each.mask().dense().nonzero().tolist())) == allowed
        assert leaks(each.mask(), layout).count() == leaked
        assert bool(each.findings) == bool(leaked)
    sizes = Sizes.of(batch.lengths, batch.options)
    assert (sizes.wasted, sizes.leaked_pairs) == (sample.count(None), leaked)


def test_only_concatenation_changes_what_a_real_model_computes():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=16, initializer_range=0.5, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    with torch.no_grad():
        loss = {
            mode: model(
                **collate(PROMPTS[::2], ANSWERS[::2], mode=mode, round_to=4).model_inputs(), use_cache=False
            ).loss.item()
            for mode in MODES
        }
    assert [loss["left_padded"], loss["padding_free"]] == pytest.approx([loss["right_padded"]] * 2, abs=1e-5)
    assert abs(loss["concatenated"] - loss["right_padded"]) > 1e-3


def test_left_padding_is_left_pad_stack():
    prompts = [torch.tensor(prompt) for prompt in PROMPTS if prompt]
    collated, (stacked, mask) = collate(prompts, mode="left_padded"), left_pad_stack(prompts)
    assert torch.equal(collated.input_ids, stacked)
    assert torch.equal(collated.attention_mask.bool(), mask)


def test_rounding_makes_the_padding_one_last_document():
    collated = collate([[1, 2], [3]], mode="padding_free", round_to=8)
    assert (collated.cu_seqlens.tolist(), collated.max_seqlen) == ([0, 2, 3, 8], 5)
    assert collated.seq_idx.tolist() == [[0, 0, 1, 2, 2, 2, 2, 2]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_results_follow_their_inputs_and_leave_them_alone(mode, device):
    prompts = [torch.tensor(prompt, dtype=torch.int32, device=device) for prompt in PROMPTS]
    found, expected = collate(prompts, ANSWERS, mode=mode), collate(PROMPTS, ANSWERS, mode=mode, device=device)
    assert found.input_ids.device.type == device
    torch.testing.assert_close(found.model_inputs(), expected.model_inputs())
    torch.testing.assert_close(found.batch.tensors()["labels"], found.labels)
    found.input_ids.zero_()
    assert [prompt.tolist() for prompt in prompts] == PROMPTS


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: collate([]), "at least one prompt"),
        (lambda: collate([[1]], [[2], [3]]), "1 prompts and 2 answers"),
        (lambda: collate([[1], []]), r"samples\[1\]: it has no tokens"),
        (lambda: collate([[1.0]]), r"prompts\[0\] is torch.float32"),
        (lambda: collate(["words"]), "cannot be read"),
        (lambda: collate([1, 2]), "rank 1"),
        (lambda: collate([[1]], mode="packed"), "padding_free"),
        (lambda: collate([[1]], round_to=0), "round_to"),
        (lambda: collate([[1]], device="nowhere"), "not available"),
        (lambda: pack([{"prompt": 0}]), "no tokens"),
        (lambda: pack([{"prompt": 1, "repeat": 2**31 - 1}]), "samples is over the limit"),
        (lambda: pack([{"prompt": 1, "repeat": 1000}, {"prompt": 10**6}]), "padding_free"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(SeqvizError, match=message):
        call()


def test_the_picture_states_the_whole_batchs_waste_and_leaks():
    batch = seqviz.pack(SAMPLES / "tokens-right-padded.yaml")
    figure = modes_figure(batch, range(1, 3))
    words = [note.text for note in figure.layout.annotations]
    assert [text.split("</b>")[0][3:] for text in words if "wasted" in text] == ["16", "16", "0", "0"]
    assert [text.split("</b>")[0][3:] for text in words if "leaked" in text] == ["0", "0", "0", "367"]
    assert sum(trace.type == "image" for trace in figure.data) == 4


def test_a_batch_too_large_to_pad_is_still_drawn_in_every_mode():
    batch = pack([{"prompt": 30_000_000}, {"prompt": 5, "repeat": 20}], mode="padding_free")
    figure = modes_figure(batch, range(samples_at_once(batch)))
    assert "21 × 30,000,000 slots" in [note.text for note in figure.layout.annotations]
