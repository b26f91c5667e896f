"""Packs from a later Cosmos, written out here with the fields that its `PackedSequence` has."""

import pytest
import torch

import seqviz
from seqviz.core.layout.naming import describe_token

EOS, OPENING = 151645, 151652
MULTIVIEW = {"attention_scope": "same_view"}


def newer_pack(streams=None, captions=(3,), starts=(0, 0), **more):
    """Each sample has its captions, a clip of two cameras, and one item of each further stream."""
    shapes = {"vision": (4, 1, 2)} | (streams or {})
    pack = {name: [] for name in ("sample_lens", "split_lens", "text_ids", "text_indexes", "text_caption_lens")}
    pack |= {name: [] for name in ("label_ids", "ce_loss_indexes", "text_caption_view_ids")}
    indexes, positions = {name: [] for name in shapes}, []
    for start in starts:
        first = len(positions)
        for length in captions:
            ids, places = [*range(10, 8 + length), EOS, OPENING], range(len(positions), len(positions) + length)
            pack["text_ids"] += ids
            pack["text_indexes"] += places
            pack["label_ids"] += ids[1:-1]
            pack["ce_loss_indexes"] += places[:-2]
            positions += [[start + step] * 3 for step in range(length)]
        for name, shape in shapes.items():
            grid = torch.cartesian_prod(*(torch.arange(side) for side in (*shape, 1, 1)[:3]))
            indexes[name] += range(len(positions), len(positions) + len(grid))
            positions += (grid + torch.tensor([start + max(captions), 0, 0])).tolist()
        pack["sample_lens"].append(len(positions) - first)
        pack["split_lens"] += [sum(captions), len(positions) - first - sum(captions)]
        pack["text_caption_lens"].append(list(captions))
        pack["text_caption_view_ids"].append([-1] if len(captions) == 1 else list(range(len(captions))))
    for name, shape in shapes.items():
        places = torch.tensor(indexes[name])
        pack[name] = {"sequence_indexes": places, "mse_loss_indexes": places, "timesteps": torch.ones(len(places))}
        pack[name] |= {"token_shapes": [shape] * len(starts), "tokens": [torch.randn(1, 4, *shape)] * len(starts)}
        pack[name] |= {"condition_mask": [torch.zeros(shape[0], 1, 1)] * len(starts)}
        pack[name] |= {"seconds_per_frame": [0.1] * len(starts), "seconds_per_frame_known": [True] * len(starts)}
        pack[f"num_{name}_items_per_sample"] = [1] * len(starts)
    pack |= {"attn_modes": ["causal", "full"] * len(starts), "position_ids": torch.tensor(positions).T}
    pack |= {"num_views_per_vision_item": [2] * len(starts), "vision_is_image": [False] * len(starts)}
    return pack | {"modality_sample_ids": {"vision": list(range(len(starts)))}, "is_image_batch": False} | more


def alarms(findings):
    return {finding.rule for finding in findings if finding.severity != "note"}


def assert_points_to_record(batch, cause):
    findings = seqviz.check(batch)
    assert findings.verdict == "incomplete" and not alarms(findings) and batch.basis() == "assumed"
    assert "seqviz.record" in findings.summary() and cause in findings.summary()


@pytest.mark.parametrize("context", [{}, MULTIVIEW])
def test_the_new_fields_of_a_plain_pack_change_nothing(context):
    pack = newer_pack(iteration=7, fps=torch.tensor([24.0]), dataset="clips", control_attends_sensor=False)
    assert seqviz.check(pack, context).verdict == "passed"


def test_streams_that_we_do_not_know_are_drawn_under_their_own_names(tmp_path):
    pack = newer_pack({"radar": (2, 2, 2), "touch": (3,)})
    seqviz.save(pack, tmp_path / "pack.safetensors")
    for batch in (seqviz.pack(pack), seqviz.pack(tmp_path / "pack.safetensors")):
        assert describe_token(batch.layout, 11 + 5).endswith("radar frame 1 · row 0, column 1")
        assert "touch" in describe_token(batch.layout, 21) and "step 2" in describe_token(batch.layout, 21)
        findings = seqviz.check(batch)
        assert findings.verdict == "passed" and not alarms(findings)
        assert batch.mask().dense()[11:22, :22].all()
    for figure in (seqviz.figures.mask_figure, seqviz.figures.layout_figure):
        assert "radar" in figure(batch).to_json()
    assert seqviz.figures.positions_figure(batch).data


@pytest.mark.parametrize(
    ("part", "change", "rule"),
    [
        ("sequence_indexes", lambda indexes: indexes - 1, "indexes-do-not-tile"),
        ("timesteps", lambda timesteps: timesteps[1:], "value-count-mismatch"),
        ("condition_mask", lambda masks: [1 - mask for mask in masks], "loss-on-wrong-tokens"),
    ],
)
def test_a_fault_in_such_a_stream_is_found(part, change, rule):
    pack = newer_pack({"radar": (2, 2, 2)})
    pack["radar"][part] = change(pack["radar"][part])
    assert rule in alarms(seqviz.check(pack))


@pytest.mark.parametrize(
    ("pack", "context", "cause"),
    [
        (newer_pack({"radar": (2, 2, 2)}), MULTIVIEW, "`radar`"),
        (newer_pack({"radar": (2, 2, 2)}), {"video_temporal_causal": True}, "`radar`"),
        (newer_pack(), {"attention_scope": "decomposed"}, "attention_scope: decomposed"),
        (newer_pack(), MULTIVIEW | {"control_attends_sensor": True}, "control_attends_sensor"),
        (newer_pack(control_attends_sensor=True), MULTIVIEW, "control_attends_sensor"),
        (newer_pack({"action": (4,)}, num_views_per_action_item=[2, 2]), MULTIVIEW, "num_views_per_action_item"),
        (newer_pack(neighbours=torch.tensor([[1, 0]])), {}, "neighbours"),
        (newer_pack(text_caption_lens=[[2], [3]]), {}, "text_caption_lens"),
    ],
)
def test_what_may_change_the_mask_leaves_the_verdict_incomplete(pack, context, cause, tmp_path):
    batch = seqviz.pack(pack).with_context(context)
    assert_points_to_record(batch, cause)
    seqviz.save(batch, tmp_path / "pack.json")
    assert_points_to_record(seqviz.pack(tmp_path / "pack.json"), cause)


def test_a_key_that_is_said_to_be_unused_changes_nothing():
    assert seqviz.check(newer_pack(clip_ids=[4, 9]), {"keys": {"clip_ids": "unused"}}).verdict == "passed"


@pytest.mark.parametrize("context", [{}, MULTIVIEW, {"attention_scope": "decomposed"}])
def test_no_caption_reads_another(context):
    batch = seqviz.pack(newer_pack(captions=(4, 3))).with_context(context)
    apart = torch.block_diag(torch.ones(4, 4).tril(), torch.ones(3, 3).tril()).bool()
    dense = batch.mask().dense()
    assert dense[:7, :7].equal(apart) and dense[15:22, 15:22].equal(apart) and dense[7:15, :7].all()
    assert_points_to_record(batch, "text_caption_lens")
    # A context that is given later still counts.
    assert dense[7, 14] == (context != MULTIVIEW)
    assert ("decomposed" in batch.layer().assumption) == ("decomposed" in context.values())


def test_a_wrong_position_within_a_caption_is_still_found():
    pack = newer_pack(captions=(4, 5))
    pack["position_ids"][:, 7] += 2
    assert alarms(seqviz.check(pack)) == {"position-wrong"}


@pytest.mark.parametrize("starts", [(0, 2), (40, 0, 3), (5, 900)])
def test_each_sample_may_have_its_own_time_offset(starts):
    assert not alarms(seqviz.check(newer_pack(starts=starts)))


def test_positions_that_run_on_into_the_next_sample_are_still_found():
    assert alarms(seqviz.check(newer_pack(starts=(0, 7)))) == {"positions-not-reset"}


def test_a_given_mask_under_an_unknown_scope_is_only_checked_for_leaks():
    pack, context = newer_pack(), {"attention_scope": "decomposed"}
    mask = seqviz.pack(pack).with_context(MULTIVIEW).mask().dense()[None, None]
    findings = seqviz.check(pack | {"attention_mask": mask}, context)
    assert findings.verdict == "incomplete" and not alarms(findings)
    mask[..., 15, 4] = True
    assert alarms(seqviz.check(pack | {"attention_mask": mask}, context)) == {"cross-document-leak"}


def test_an_unknown_scope_in_a_model_file_opens_but_a_misspelt_one_is_refused(tmp_path):
    path = tmp_path / "model.yaml"
    text = "model: {config: {flex_attention: {enabled: true, mask: {attention_scope: SCOPE}}}}"
    path.write_text(text.replace("SCOPE", "decomposed"), encoding="utf-8")
    assert_points_to_record(seqviz.pack(path), "attention_scope: decomposed")
    with pytest.raises(seqviz.SeqvizError, match="same_view"):
        seqviz.check(newer_pack(), {"attention_scope": "same_veiw"})
