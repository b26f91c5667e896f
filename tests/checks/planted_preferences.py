"""Healthy pairs and rollouts in each form, built with no help from seqviz, and the faults planted in them."""

import torch

from tests.checks.builders import BOS, EOS, IDS, PAD, changed, told

PROMPTS = [[BOS, 11, 12, 13, 14], [BOS, 15, 16]]
CHOSEN, REJECTED = [[21, 22, EOS], [23, 24, 25, EOS]], [[31, EOS], [32, 33, EOS]]
COMPLETIONS = [[21, 22, 23, EOS], [24, EOS], [25, 26, EOS], [27, EOS], [28, 29, 30, EOS], [31, 32, EOS]]
ADVANTAGES = [1.0, -0.25, -0.75, 0.5, 0.625, -1.125]


def stacked(rows, fill=PAD, left=False):
    width = max(map(len, rows))
    return torch.tensor([[fill] * (width - len(r)) + r if left else r + [fill] * (width - len(r)) for r in rows])


def padded(rows, ids="input_ids", mask="attention_mask", left=False):
    return {ids: stacked(rows, left=left), mask: stacked([[1] * len(row) for row in rows], 0, left)}


def labelled(prompts, answers):
    pairs = list(zip(prompts, answers, strict=True))
    return padded([p + a for p, a in pairs]) | {"labels": stacked([[-100] * len(p) + a for p, a in pairs], -100)}


def named(form, batch):
    return {form.format(key): value for key, value in batch.items()}


def pairs(chosen=CHOSEN, rejected=REJECTED, other_prompts=PROMPTS):
    """By form. `other_prompts` are those of the rejected side, in the forms that have its own."""
    both, sides = labelled(PROMPTS + other_prompts, chosen + rejected), {}
    sides["chosen"], sides["rejected"] = labelled(PROMPTS, chosen), labelled(other_prompts, rejected)
    plain = {side: {k: v for k, v in own.items() if k != "labels"} for side, own in sides.items()}
    rows = {key: both[key] for key in ("input_ids", "attention_mask")}
    prompts = named("prompt_{}", padded(PROMPTS, left=True))
    forms = {
        "stacked": rows | {"completion_mask": (both["labels"] != -100).long()},
        "concatenated": named("concatenated_{}", both),
        "whole": named("chosen_{}", sides["chosen"]) | named("rejected_{}", sides["rejected"]) | prompts,
        "unlabelled": named("chosen_{}", plain["chosen"]) | named("rejected_{}", plain["rejected"]) | prompts,
        "maps": sides,
        "apart": named("chosen_{}", padded(chosen)) | named("rejected_{}", padded(rejected)) | prompts,
        "lists": {"prompt_ids": PROMPTS, "chosen_ids": chosen, "rejected_ids": rejected},
        "rewards": rows | {"margin": torch.ones(2)},
        "older rewards": named("{}_chosen", plain["chosen"]) | named("{}_rejected", plain["rejected"]),
    }
    return {name: batch | {"context": IDS} for name, batch in forms.items()}


def rollouts(prompts=None, advantages=ADVANTAGES):
    prompts = prompts or [prompt for prompt in PROMPTS for _ in range(3)]
    trl = padded(prompts, "prompt_ids", "prompt_mask", True) | padded(COMPLETIONS, "completion_ids", "completion_mask")
    ids = torch.cat([trl["prompt_ids"], trl["completion_ids"]], 1)
    kept, learnt = torch.cat([trl["prompt_mask"], trl["completion_mask"]], 1), trl["completion_mask"]
    advantages = torch.tensor(advantages)
    each_token = {"attention_mask": kept, "advantages": advantages[:, None] * learnt}
    verl = {"prompts": trl["prompt_ids"], "responses": trl["completion_ids"], "input_ids": ids, "response_mask": learnt}
    wide = torch.cat([0 * trl["prompt_mask"], learnt], 1)[:, 1:]
    forms = {
        "trl": trl | {"advantages": advantages},
        "verl": verl | each_token | {"position_ids": (kept.cumsum(1) - 1).clamp(min=0)},
        "openrlhf": each_token | {"sequences": ids, "action_mask": learnt.bool()},
        "later openrlhf": each_token
        | {"sequences": ids, "action_mask": wide, "advantages": advantages[:, None] * wide},
    }
    return {name: batch | {"context": IDS | {"num_generations": 3}} for name, batch in forms.items()}


ODD_PROMPT = [PROMPTS[0]] * 3 + [PROMPTS[1], [BOS, 15, 17], PROMPTS[1]]
OWN_PROMPTS = ("stacked", "concatenated", "whole", "unlabelled", "maps")

FAULTS = [
    *(("pair-identical", batch, 1, [3, 6]) for batch in pairs(rejected=[REJECTED[0], CHOSEN[1]]).values()),
    *(("pair-prompts-differ", pairs(other_prompts=[PROMPTS[0], [BOS, 17, 16]])[n], 3, [1]) for n in OWN_PROMPTS),
    ("pair-prompts-differ", pairs(other_prompts=[[BOS, 13, 14], PROMPTS[1]])["stacked"], 2, [1]),
    *(("group-prompts-differ", batch, 4, [4]) for batch in rollouts(ODD_PROMPT).values()),
    ("group-prompts-differ", rollouts(ODD_PROMPT, [1, 0, 1, 0, 1, 1])["trl"], 4, [4]),
    ("group-prompts-differ", told(rollouts(ODD_PROMPT)["verl"], num_generations=None) | {"uid": [*"aaabbb"]}, 4, [4]),
    ("group-prompts-differ", changed(rollouts()["trl"], "prompt_ids", (0, 2), 40), 0, [2]),
]
