"""Each trainer's batch opens as the rows that its model is given."""

from collections import namedtuple

import pytest
import torch

import seqviz
from seqviz import SeqvizError
from seqviz.core.layout.completions import Completions
from seqviz.formats.dumps.keys import DumpInputs
from tests.checks import builders as make
from tests.checks import planted_preferences as planted
from tests.checks.builders import EOS, IDS, PAD, changed, told, without
from tests.checks.planted_preferences import ADVANTAGES, CHOSEN, COMPLETIONS, PROMPTS, REJECTED

PAIRS, ROLLOUTS = planted.pairs(), planted.rollouts()


def alarms(batch):
    return [(each.rule, each.row, each.severity) for each in seqviz.check(batch) if each.severity != "note"]


def not_run(batch):
    return {each.rule: each.needs for each in seqviz.check(batch).not_run}


def rows_of(batch):
    """Each row's real ids, and the ids that it is trained to predict."""
    view = batch.view
    spans = [slice(*span) for span in zip(view.row_edges, view.row_edges[1:], strict=False)]
    learnt = [[] if view.targets is None else view.targets[s][view.loss_mask[s]].tolist() for s in spans]
    return [view.ids[s][~view.padding[s]].tolist() for s in spans], learnt


def reopened(batch, tmp_path):
    for suffix in ("safetensors", "json"):
        seqviz.save(batch, tmp_path / f"batch.{suffix}")
        yield seqviz.pack(tmp_path / f"batch.{suffix}")


@pytest.mark.parametrize("form", PAIRS)
def test_pairs_open_as_chosen_rows_then_rejected(form, tmp_path):
    answers = CHOSEN + REJECTED
    for batch in (seqviz.pack(PAIRS[form]), *reopened(PAIRS[form], tmp_path)):
        ids, learnt = rows_of(batch)
        assert ids == [prompt + answer for prompt, answer in zip(PROMPTS * 2, answers, strict=True)]
        assert learnt == ([[]] * 4 if "rewards" in form else answers)
        pairs = batch.part(Completions)
        assert ([*map(list, pairs.members)], pairs.chosen.tolist()) == ([[0, 2], [1, 3]], [True, True, False, False])
        assert "rewards" in form or [*map(list, pairs.prompts(batch.view))] == PROMPTS * 2
        findings = seqviz.check(batch)
        assert (list(findings), findings.unread) == ([], ()) and "pair-identical" in findings.ran


@pytest.mark.parametrize("form", ROLLOUTS)
def test_rollouts_open_as_a_prompt_then_its_completion(form, tmp_path):
    prompts = [prompt for prompt in PROMPTS for _ in range(3)]
    for batch in (seqviz.pack(ROLLOUTS[form]), *reopened(ROLLOUTS[form], tmp_path)):
        assert rows_of(batch) == ([p + c for p, c in zip(prompts, COMPLETIONS, strict=True)], COMPLETIONS)
        groups = batch.part(Completions)
        assert (groups.group.tolist(), groups.advantages.tolist()) == ([0, 0, 0, 1, 1, 1], ADVANTAGES)
        assert [*map(list, groups.prompts(batch.view))] == prompts
        findings = seqviz.check(batch)
        assert (list(findings), findings.unread) == ([], ()) and "group-prompts-differ" in findings.ran


@pytest.mark.parametrize("form", ["maps", "whole"])
def test_a_finding_in_a_pair_names_its_side(form):
    batch = dict(PAIRS[form])
    if form == "maps":
        batch["rejected"] = changed(batch["rejected"], "labels", 1, -100)
    else:
        batch = changed(batch, "rejected_labels", 1, -100)
    (finding,) = seqviz.check(batch)
    assert (finding.rule, finding.message[:17]) == ("all-labels-ignored", "Row 3 (rejected):")


def test_packed_sides_stay_two_batches_and_say_that_pairs_were_not_compared():
    side = without(make.by_positions([[6, 4]]), "context")
    assert "pair-identical" in not_run({"chosen": side, "rejected": side})


def test_shuffled_rollouts_are_grouped_by_prompt_and_are_no_fault():
    def rows(*order):
        return {key: value if key == "context" else value[list(order)] for key, value in ROLLOUTS["trl"].items()}

    shuffled = rows(3, 0, 4, 1, 2, 5)
    assert seqviz.pack(shuffled).part(Completions).group.tolist() == [0, 1, 0, 1, 1, 0]
    assert alarms(shuffled) == [] and "group-prompts-differ" in seqviz.check(shuffled).ran
    for part in (rows(3, 0, 4), rows(3, 0)):
        assert alarms(part) == [] and "group-prompts-differ" in not_run(part)
    assert not_run(told(shuffled, num_generations=None))["group-prompts-differ"] == ("num_generations",)


def test_prompts_that_were_tiled_are_found_and_only_a_warning_where_a_shuffle_would_look_the_same():
    assert alarms(planted.rollouts(PROMPTS * 3)["trl"]) == [("group-prompts-differ", row, "error") for row in (1, 4)]
    level = planted.rollouts(PROMPTS * 3, [0.0] * 6)["trl"]
    assert alarms(level) == [("group-prompts-differ", row, "warning") for row in (1, 4)]


def test_tool_results_and_truncated_completions_have_no_loss():
    batch = ROLLOUTS["trl"] | {"tool_mask": torch.tensor([[1, 0, 0, 1]] + [[1] * 4] * 5)}
    assert rows_of(seqviz.pack(batch))[1][0] == [21, EOS]
    masked = changed(ROLLOUTS["trl"], "completion_mask", 4, 0)
    assert ("all-labels-ignored", 4, "warning") in alarms(masked)
    assert alarms(changed(masked, "completion_ids", (4, 3), 33)) == []


def test_rows_that_only_look_like_pairs_are_not_paired():
    rows = planted.labelled([[1, 11, 12], [1, 13, 14], [1, 15, 16], [1, 17, 18]], CHOSEN + REJECTED)
    bare = without(rows, "labels")
    for batch in (rows, bare, bare | {"completion_mask": (rows["labels"] != -100).long()}):
        assert seqviz.pack(batch).part(Completions) is None


def test_trl_collators_with_no_context():
    from trl.trainer.dpo_trainer import DataCollatorForPreference
    from trl.trainer.reward_trainer import DataCollatorForPreference as ForRewards

    examples = [
        {"prompt_ids": p, "chosen_ids": c, "rejected_ids": r} for p, c, r in zip(PROMPTS, CHOSEN, REJECTED, strict=True)
    ]
    whole = [{side: e["prompt_ids"] + e[side] for side in ("chosen_ids", "rejected_ids")} for e in examples]
    for batch in (DataCollatorForPreference(PAD)(examples), ForRewards(PAD)(whole)):
        assert alarms(batch) == [] and "pair-identical" in seqviz.check(batch).ran
    cut = DataCollatorForPreference(PAD, max_length=6, truncation_mode="keep_end")(examples)
    assert {rule for rule, *_ in alarms(cut)} == {"pair-prompts-differ"}
    assert ("pair-identical", 0, "error") in alarms(DataCollatorForPreference(PAD, max_length=5)(examples))


ROWS = [[5, 4, 3], [4, 8]]
PLAIN = without(make.by_positions(ROWS), "context")
SHIFTED, KEEPS = PLAIN["labels"].roll(-1, 1), make.masked(ROWS)["attention_mask"]
Varlen = namedtuple("Varlen", "cu_seq_q cu_seq_k max_q max_k")
OFFSETS = make.int32([0, 5, 9, 12, 16, 24])
TITAN = {"input": PLAIN["input_ids"], "positions": PLAIN["position_ids"]}
TUNE = {"tokens": PLAIN["input_ids"], "input_pos": PLAIN["position_ids"], "mask": KEEPS[:, 0]}
SUPERVISED = [
    ("torchtitan", TITAN | {"labels": SHIFTED, "attention_masks": KEEPS}),
    ("torchtitan", (TITAN | {"attention_masks": Varlen(OFFSETS, OFFSETS, 8, 8)}, SHIFTED)),
    ("torchtune", TUNE | {"labels": PLAIN["labels"]}),
    ("torchtune", TUNE | {"labels": SHIFTED}),
    ("unsloth", PLAIN | {"packed_seq_lengths": make.int32([5, 4, 3, 4, 8])}),
    ("unsloth", without(PLAIN, "position_ids") | {"packed_seq_lengths": [5, 4, 3, 4, 8]}),
]


@pytest.mark.parametrize(("name", "tensors"), SUPERVISED)
def test_supervised_rows_read_as_the_same_rows_of_transformers(name, tensors):
    batch, expected = seqviz.pack(tensors).with_context(IDS), seqviz.pack(make.by_positions(ROWS))
    assert batch.part(DumpInputs).convention.name == name
    assert rows_of(batch) == rows_of(expected)
    assert batch.mask().count() == expected.mask().count()
    assert alarms(batch) == [] and seqviz.check(batch).unread == ()


def test_torchtune_states_an_inferred_shift_and_obeys_a_stated_one():
    batch = TUNE | {"labels": SHIFTED}
    assert [each.rule for each in seqviz.check(batch)] == ["label-shift-assumed"]
    assert seqviz.check(batch, {"label_convention": "shifted-by-model"})[0].rule == "labels-shifted-twice"


def test_nemo_gives_each_prompt_its_length():
    batch = seqviz.pack(make.megatron(ROWS) | {"context_lengths": [2, 3, 1, 2, 4]})
    assert batch.part(Completions).first.tolist() == [2, 8, 10, 14, 20]


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (ROLLOUTS["trl"] | {"completion_mask": torch.ones(6, 2)}, "completion_mask: its shape"),
        (without(ROLLOUTS["trl"], "prompt_mask") | {"prompt_ids": torch.ones(2, 3)}, "6 rows, but `prompt_ids` has 2"),
        (ROLLOUTS["trl"] | {"advantages": [1.0, 2.0]}, "advantages: there are"),
        (ROLLOUTS["trl"] | {"completion_ids": 3}, "completion_ids: this has no rows"),
        (ROLLOUTS["verl"] | {"response_mask": torch.ones(6, 20)}, "response_mask: its rows are longer"),
        (without(PAIRS["whole"], "rejected_labels"), "only one of chosen and rejected has `labels`"),
        (told(make.padded([4, 5, 6]), convention="trl-pairs"), "there are 3 rows"),
        (told(make.padded([4, 5]), convention="pairs"), "no `chosen_input_ids`"),
        (told(make.padded([4, 5]), convention="verl"), "no `response_mask`"),
        (make.megatron(ROWS) | {"context_lengths": [2]}, "context_lengths: there are 1 for 2 rows"),
        (PLAIN | {"packed_seq_lengths": [5, -1]}, "these are no lengths"),
    ],
)
def test_tensors_that_do_not_fit_are_refused_by_name(batch, words):
    with pytest.raises(SeqvizError, match=words):
        seqviz.pack(batch)
