"""Rules as a user meets them: in configs, messages, clicks, checks and saved files."""

from pathlib import Path

import numpy as np
import pytest

import seqviz
from seqviz import SeqvizError
from seqviz.analysis.attention.explain import explain
from seqviz.analysis.attention.reach import reach, sources
from seqviz.core.batch import PackContext
from seqviz.core.rules.named import NAMED_RULES
from seqviz.formats.configs import repacked
from seqviz.formats.storing import tensor_file

CLIP = {
    "preset": "cosmos3-nano",
    "samples": [{"text": 2, "vision": {"latent": [4, 4, 6], "fps": 24, "condition_frames": [0]}}],
}
WARNINGS = {"query-without-keys", "clean-reads-noisy"}


def first_token(batch, condition):
    return int(batch.tokens().query(condition).index[0])


def test_the_fields_of_a_clip():
    table = seqviz.pack(CLIP | {"samples": CLIP["samples"] * 2}).tokens()
    second = table[table["sample"] == 1]
    assert second["index"].tolist() == list(range(len(second)))
    text, vision = second[second.modality == "text"], second[second.modality == "vision"]
    assert (text[["frame", "row", "column", "camera"]] == -1).all(axis=None)
    assert vision[["frame", "row", "column"]].to_numpy().tolist() == [list(place) for place in np.ndindex(4, 2, 3)]
    assert vision.noisy.tolist() == [False] * 6 + [True] * 18
    assert (set(text.split), set(vision.split)) == ({0}, {1})
    assert vision.position_w.tolist() == vision.column.tolist()


def test_cameras_are_numbered_and_left_padding_is_not_counted():
    assert {-1, 0, 1} <= set(seqviz.pack("samples/multiview-tiny.yaml").tokens().camera)
    table = seqviz.pack({"input_ids": [[0, 0, 7, 8]], "attention_mask": [[0, 0, 1, 1]]}).tokens()
    assert table["index"].tolist() == [-1, -1, 0, 1]


@pytest.mark.parametrize(
    "sample",
    [
        "audio-dpo",
        "bagel-tiny",
        "qwen-packed",
        "speculative-mixed-step",
        "tiny-noise-mask",
        "tiny-video-with-actions",
        "token-rows-prompts-and-answers",
        "tokens-concatenated-leak",
        "tokens-left-padded",
    ],
)
def test_every_layout_takes_a_rule_and_saves_it(sample, tmp_path):
    config = seqviz.read_config(f"samples/{sample}.yaml")
    batch = seqviz.pack(config.overridden({"attention": {"rule": "0 <= q.index - k.index <= 1"}}))
    real = batch.tokens().query("sample >= 0")
    assert batch.mask().count() == 2 * len(real) - real["sample"].nunique()
    assert batch.basis() == "specified"
    assert "cross-document-leak" not in [finding.rule for finding in seqviz.check(batch)]
    seqviz.save(batch, tmp_path / "batch.safetensors")
    (tmp_path / "packed.safetensors").write_bytes(tensor_file(batch))  # as `seqviz pack -o` does
    for name in ("batch", "packed"):
        reopened = seqviz.pack(tmp_path / f"{name}.safetensors")
        assert reopened.mask().count() == batch.mask().count()
        assert reopened.mask().rule.text == batch.mask().rule.text


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("q.frame >= k.frmae", "character 12, `k.frmae`: there is no such field. Did you mean `frame`"),
        ("q.frame = k.frame", "Write `==`"),
        ("q.frame >=", "character 10"),
        ('q.modality == "video"', "no such modality"),
        ("q.modality == text", "needs quotes"),
        ("q.modality > 1", "compare a modality only"),
        ("q.frame and base", "a condition is needed"),
        ("(q.frame > 0) & base", "Write `and`"),
        ("q.frame in (1, 2)", "join the choices with `or`"),
        ("base && q.noisy", "Write `and`"),
        ("len(q.frame) > 0", "character 1, `len(q.frame)`: a rule cannot hold this"),
        ("q.frame.real > 0", "cannot hold this"),
        ("base # or more", "comments"),
        ("q.frame ≤ 1", "character 9"),
        ("q.index // (2 - 2) > 0", "divides by zero"),
        ("9 ** 9 ** 9 > q.index", "exponent"),
        ("2 ** q.index > 0", "exponent"),
        ("(q.index - k.index) ** 50 > 0", "2**53"),
        ("-" * 3000 + "1 > 0", "nested"),
        (" or ".join(["q.row>1"] * 200), "500 terms"),
        ("base or " * 600 + "base", "4,000"),
        ("q.index > layer * 1000 + k.index // (layer - 3)", "divides by zero"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_rule_gets_a_message_with_its_place(rule, message):
    with pytest.raises(SeqvizError, match=r"attention\.rule") as error:
        seqviz.pack(CLIP | {"attention": {"rule": rule}})
    assert message in str(error.value)


def test_a_variant_is_checked_with_its_line(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("samples: [{text: 4}]\nvariants:\n  mine:\n    attention:\n      rule: q.idx > 0\n")
    with pytest.raises(SeqvizError, match=r"line 5: variants\.mine\.attention\.rule: at character 1"):
        seqviz.pack(path)


def test_too_much_work_is_refused_at_the_costly_clause(monkeypatch):
    monkeypatch.setattr("seqviz.core.limits.RULE_STEPS", 2**28)
    batch = seqviz.pack({"layout": "tokens", "samples": [{"prompt": 50_000, "answer": 50_000}]})
    with pytest.raises(SeqvizError, match=r"`q.index \* k.index % 1009 < 500`: .* limit of work"):
        batch.with_mask("q.item >= 0 and q.index * k.index % 1009 < 500")


def test_layer_needs_a_number_of_layers():
    with pytest.raises(SeqvizError, match="num_layers"):
        seqviz.pack({"input_ids": [[5, 6]]}).with_mask("layer > 0")


def test_a_second_rule_replaces_the_first_and_both_kinds_survive_repacking():
    batch = seqviz.pack(CLIP)
    assert batch.with_mask("False").with_mask("base").mask().count() == batch.mask().count()
    for rule in ("q.index == k.index", lambda q, k: np.equal(q.index, k.index)):
        assert repacked(batch.with_mask(rule), PackContext()).mask().count() == batch.layout.length


def test_a_click_names_the_clause_and_a_saved_batch_is_unchanged(tmp_path):
    batch = seqviz.pack(CLIP).with_mask("base and (k.frame <= 0 or layer % 2 == 1 or 0 <= q.frame - k.frame <= 1)")
    seqviz.save(batch, tmp_path / "batch.safetensors")
    frame = [first_token(batch, f"frame == {number}") for number in range(4)]
    for opened in (batch, seqviz.pack(tmp_path / "batch.safetensors")):
        allowed = explain(opened.layout, opened.mask(), frame[3], frame[0])
        assert allowed.allowed
        assert allowed.reason == "the rule's “base” and “k.frame <= 0” hold (base = True, k.frame = 0)"
        blocked = explain(opened.layout, opened.mask(), frame[3], frame[1])
        assert not blocked.allowed
        assert "“0 <= q.frame - k.frame <= 1” fail (k.frame = 1, q.frame = 3)" in blocked.reason
        assert "“layer % 2 == 1” hold" in explain(opened.layout, opened.mask(3), frame[3], frame[1]).reason
        assert [opened.mask(layer).count() for layer in range(4)] == [batch.mask(n).count() for n in range(4)]
        assert "clean-reads-noisy" in [finding.rule for finding in seqviz.check(opened)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("k.index < q.index", {"query-without-keys"}),
        ("base", {"clean-reads-noisy"}),
        ("base and (q.noisy or not k.noisy)", set()),
        ("base and layer != 7 and (q.noisy or not k.noisy)", {"query-without-keys"}),
    ],
)
def test_the_warnings(rule, expected):
    assert {finding.rule for finding in seqviz.check(seqviz.pack(CLIP).with_mask(rule))} & WARNINGS == expected


def test_reach_finds_a_later_frame_in_the_clean_copy():
    batch = seqviz.pack("samples/rule-teacher-forcing.yaml")
    token = first_token(batch, "noisy and frame == 2")
    faulty = batch.with_mask(batch.mask().rule.text + " or not q.noisy and not k.noisy and k.frame == q.frame + 1 > 0")

    def later_frames(ruled):
        reached = reach([ruled.mask()] * 4, token).within(4)
        return set(batch.tokens().frame[sources(batch.layout, token, reached).later_frames])

    assert later_frames(batch) == set()
    assert later_frames(faulty) == {3, 4}


@pytest.mark.parametrize("path", sorted(Path("samples").glob("rule-*.yaml")), ids=lambda path: path.stem)
def test_the_samples_are_sound_and_so_are_the_named_rules_on_them(path):
    batch = seqviz.pack(path)
    assert [finding.rule for finding in seqviz.check(batch) if finding.severity != "note"] == []
    applying = [named for named in NAMED_RULES if named.applies(batch.layout)]
    assert applying
    for named in applying:
        assert "query-without-keys" not in [finding.rule for finding in seqviz.check(batch.with_mask(named.text()))]
