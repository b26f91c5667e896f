"""A batch passes only if everything that must hold of it was evaluated, and the verdict says what was expected."""

import json

import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.cli import main
from tests.checks import builders as make
from tests.checks.builders import changed, told, without
from tests.formats.chat.support import SMOLLM2

PADDED = without(make.padded([8, 5, 6]), "context", "position_ids")
IDS = PADDED["input_ids"]
RANDOM = torch.randint(100, 900, IDS.shape, generator=torch.Generator().manual_seed(0))
TAGGED = PADDED | {"input_ids": IDS * 10, "labels": (IDS % 3).masked_fill(IDS == make.PAD, -100)}


def alarms(findings):
    return {finding.rule for finding in findings if finding.severity != "note"}


def test_a_padded_batch_passes_with_no_context():
    findings = seqviz.check(PADDED)
    assert (findings.verdict, findings.exit_code(), findings.missing) == ("passed", 0, ())
    assert str(findings).startswith("Passed. No findings")


def test_the_expectation_says_where_each_field_came_from():
    expectation = seqviz.check(PADDED).to_dict()["expectation"]
    assert expectation["objective"] == {"value": "next-token", "source": "the labels"}
    assert expectation["ignore_index"]["value"] == -100 and "positions" not in expectation

    stated = {"objective": "next-token", "label_convention": "shifted-by-model", "ignore_index": 0}
    findings = seqviz.check(make.padded([8, 5, 6]) | {"labels": IDS}, stated | {"position_scheme": "custom"})
    sources = {name: field.source for name, field in findings.expectation}
    assert {sources[name] for name in ("objective", "label_shift", "ignore_index", "positions")} == {"the context"}
    assert findings == [] and "expected: objective next-token (from the context)" in str(findings)


@pytest.mark.parametrize(
    ("batch", "missing", "settled_by"),
    [
        (TAGGED, "objective", {"objective": "token-classes"}),
        (PADDED | {"labels": RANDOM[:, :5]}, "objective", {"is_encoder_decoder": True}),
        (changed(without(PADDED, "labels"), "input_ids", (0, 3), 2**21), "vocab_size", {"vocab_size": 2**22}),
        (without(PADDED, "labels") | {"y": PADDED["labels"]}, "the role of `y`", {"keys": {"y": "labels"}}),
        (
            changed(make.padded([8, 5]), "position_ids", 1, range(5, 13)),
            "position_embedding",
            {"position_embedding": "rotary"},
        ),
        (told(make.qwen([[(1, 2, 2)]]), spatial_merge_size=None), "spatial_merge_size", {"spatial_merge_size": 2}),
    ],
)
def test_an_incomplete_verdict_names_what_settles_it(batch, missing, settled_by):
    findings = seqviz.check(batch)
    assert (findings.verdict, findings.passed(), findings.exit_code()) == ("incomplete", False, 2)
    assert not alarms(findings) and missing in str(findings).splitlines()[0]
    assert seqviz.check(batch, settled_by).passed(strict=True)


def test_the_kernel_is_asked_for_only_where_kernels_differ():
    context = {"model_type": "llama", "use_cache": False}
    one_row, two_rows = (without(make.by_positions(rows), "context") for rows in ([[6, 4]], [[6, 4], [3, 7]]))
    assert seqviz.check(one_row, context).passed(strict=True)
    # Flash attention reads the positions only in a batch of one row, and the others only without a cache.
    assert seqviz.check(two_rows, context).missing == ("attn_implementation",)
    assert seqviz.check(one_row, context | {"use_cache": True}).missing == ("attn_implementation",)
    assert seqviz.check(one_row, {"use_cache": False}).missing == ("model_type",)


def test_the_command_exits_with_2_when_incomplete(tmp_path, capsys):
    path = tmp_path / "batch.json"
    path.write_text(json.dumps({key: value.tolist() for key, value in TAGGED.items()}))
    with pytest.raises(SystemExit) as stopped:
        main(["check", str(path)])
    assert stopped.value.code == 2
    assert "Incomplete: needs objective" in capsys.readouterr().out.splitlines()[0]


def test_a_scan_is_incomplete_if_a_batch_is(tmp_path):
    run = seqviz.scan([PADDED, TAGGED, PADDED], progress=False)
    run.save(tmp_path / "run")
    for result in (run, seqviz.scanning.load(tmp_path / "run")):
        assert not result.passed() and result.to_dict()["verdict"] == "incomplete"
        assert "Incomplete: needs objective" in str(result).splitlines()[0]
    assert seqviz.scan([PADDED, PADDED], progress=False).to_dict()["verdict"] == "passed"


def test_labels_that_fit_no_objective_are_said_to():
    batch = PADDED | {"labels": RANDOM}
    findings = seqviz.check(batch)
    assert findings.verdict == "incomplete" and "the labels fit none" in findings[0].message
    for context in ({"objective": "next-token"}, {"model_type": "llama"}):
        assert alarms(seqviz.check(batch, context)) == {"label-wrong"}


def test_labels_of_other_rows_are_wrong_with_no_context():
    batch = without(make.padded([8, 8, 8]), "context")
    findings = seqviz.check(batch | {"labels": batch["labels"].roll(1, 0)})
    assert [(finding.rule, finding.row) for finding in findings] == [("label-wrong", row) for row in range(3)]
    assert "The label at token 1 (and 5 more) is 24, and not 10" in findings[0].message


@pytest.mark.parametrize("labels", [RANDOM[:1], IDS[:1].roll(-1, 1)], ids=["random", "shifted"])
def test_wrong_labels_do_not_excuse_a_mask_that_is_not_causal(labels):
    batch = {"input_ids": IDS[:1], "labels": labels, "attention_mask": torch.ones(1, 1, 8, 8, dtype=torch.bool)}
    assert "attention-to-future" in alarms(seqviz.check(batch))


def test_masked_labels_are_wrong_for_a_causal_model():
    """This is what `DataCollatorForLanguageModeling` gives by default."""
    is_masked = (torch.arange(8) % 2 == 1) & (IDS > make.EOS)
    batch = PADDED | {"input_ids": IDS.masked_fill(is_masked, 4), "labels": IDS.masked_fill(~is_masked, -100)}
    assert seqviz.check(batch).passed(strict=True)
    assert "label-wrong" in alarms(seqviz.check(batch, {"model_type": "gpt2"}))


@pytest.mark.parametrize("labels", [["yes", "no", "yes"], "yes", [["a"] * 8] * 3])
def test_labels_given_as_text_are_refused(labels):
    with pytest.raises(SeqvizError, match="labels"):
        seqviz.check(PADDED | {"labels": labels})


def test_one_row_without_labels_is_a_warning():
    one_row = seqviz.check(changed(PADDED, "labels", 1, -100))
    assert [(finding.rule, finding.severity) for finding in one_row] == [("all-labels-ignored", "warning")]
    assert one_row.passed() and not seqviz.check(changed(PADDED, "labels", ..., -100)).passed()


def test_a_batch_without_labels_lists_no_rule_about_them():
    findings = seqviz.check(without(PADDED, "labels"), make.IDS)
    assert findings.passed() and not any("labels" in not_run.needs for not_run in findings.not_run)


def test_left_padding_without_positions_matters_only_to_absolute_embeddings():
    prompts = without(make.padded([8, 5], "left"), "labels", "position_ids")
    assert alarms(seqviz.check(prompts, {"model_type": "gpt2"})) == {"left-pad-positions"}
    assert seqviz.check(prompts, {"model_type": "llama"}) == []


@pytest.mark.parametrize(("positions", "is_right"), [([5, 3], True), ([5, 5], True), ([4, 3], False), ([5, 6], False)])
def test_a_decoding_step_goes_on_from_its_cache(positions, is_right):
    step = {"input_ids": [[7], [8]], "attention_mask": [[1] * 6, [0, 0, 1, 1, 1, 1]], "cache_position": [5]}
    assert seqviz.check(step | {"position_ids": torch.tensor(positions)[:, None]}).passed() == is_right


def test_one_rank_of_context_parallelism_passes():
    tokens = torch.tensor([make.document(17)])
    kept = [0, 1, 2, 3, 12, 13, 14, 15]
    batch = {"tokens": tokens[:, kept], "labels": tokens[:, 1:][:, kept], "position_ids": torch.tensor([kept])}
    assert not alarms(seqviz.check(batch, {"cp_size": 2})) & {"label-wrong", "position-wrong"}
    assert alarms(seqviz.check(batch, {"cp_size": 1})) >= {"label-wrong", "position-wrong"}


@pytest.mark.parametrize("grid", [(1, 1, 2), (1, 2, 2), (2, 1, 2), (3, 3, 3)])
def test_three_identical_rows_of_mrope_are_read_either_way(grid):
    batch = make.qwen([[grid]] * 3)
    positions = batch["position_ids"][1:]
    for given in (positions, positions.transpose(0, 1)):
        assert seqviz.check(batch | {"position_ids": given}) == []
    assert alarms(seqviz.check(batch | {"position_ids": positions}, {"framework": "verl"}))


class TestWithATokenizer:
    NAME = SMOLLM2
    TEXT = "### Instruction:\nName the river that runs through the old town, and its length.\n### Response:\nThe Exe."

    def batch(self, ids):
        return {"input_ids": [[*ids, 2]], "labels": [[*ids, 2]]}

    @pytest.fixture(scope="class")
    def ids(self):
        from seqviz.formats.opening import make_context

        return make_context(tokenizer=self.NAME).tokenizer.encode(self.TEXT)

    def test_a_template_that_does_not_fit_matters_if_loss_is_meant_for_answers(self, ids):
        assert seqviz.check(self.batch(ids), tokenizer=self.NAME).passed(strict=True)
        findings = seqviz.check(self.batch(ids), {"assistant_only_loss": True}, tokenizer=self.NAME)
        assert findings.verdict == "incomplete" and "chat_template" in findings.summary()

    def test_ids_of_another_tokenizer(self, ids, tmp_path):
        of_a_small_vocabulary = self.batch([token_id % 2000 + 20 for token_id in ids * 4])
        for batch, context in ((of_a_small_vocabulary, {}), (self.batch(ids), {"eos_token_id": 40_000})):
            findings = seqviz.check(batch, context, tokenizer=self.NAME)
            assert (findings.verdict, alarms(findings)) == ("incomplete", {"tokenizer-does-not-fit"})
            seqviz.save(batch, tmp_path / "saved.json", context, tokenizer=self.NAME)
            assert list(seqviz.check(tmp_path / "saved.json")) == list(findings)
            assert seqviz.check(tmp_path / "saved.json").verdict == "incomplete"
        assert alarms(seqviz.check(self.batch([*ids, 128_000]), tokenizer=self.NAME)) == {"id-out-of-range"}
