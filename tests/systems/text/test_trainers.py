"""What TRL's real trainers give their models, against the rows that seqviz makes of their batches."""

import pytest

import seqviz
from seqviz.core.layout.completions import Completions
from tests.checks.test_trl_trainers import PAIRS, TALKS, collated, dpo, trainer
from tests.formats.chat.support import TEMPLATES, alarms, smollm2

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["GRPO", "RLOO"])
def test_rollouts_before_and_after_the_trainer_shuffles_them(kind):
    def rewards(model):
        return {"reward_funcs": lambda completions, **_: [float(len(each[0]["content"])) for each in completions]}

    options = {"num_generations": 4, "per_device_train_batch_size": 12, "max_completion_length": 6, "beta": 0}
    own = trainer(kind, [{"prompt": talk[:1]} for talk in TALKS], more=rewards, gradient_checkpointing=False, **options)
    prompts, given = next(iter(own.get_train_dataloader())), {}
    whole = own._generate_and_score_completions(prompts)
    own.model.train()
    own.current_gradient_accumulation_steps = 1  # the training loop sets it
    shuffled = own._prepare_inputs(prompts)
    own.model.register_forward_pre_hook(lambda _, __, inputs: given.update(inputs), with_kwargs=True)
    own.compute_loss(own.model, shuffled)
    view = seqviz.pack(shuffled).view
    assert view.ids.tolist() == given["input_ids"].ravel().tolist()
    assert (~view.padding).tolist() == given["attention_mask"].bool().ravel().tolist()
    for batch in (whole, shuffled):
        findings = seqviz.check(batch, {"num_generations": 4}, tokenizer=smollm2())
        assert alarms(findings) == set() and "group-prompts-differ" in findings.ran
    tiled = whole | {
        key: whole[key].view(3, 4, -1).transpose(0, 1).flatten(0, 1) for key in ("prompt_ids", "prompt_mask")
    }
    assert alarms(seqviz.check(tiled, {"num_generations": 4})) == {"group-prompts-differ"}


def test_dpo_and_reward_batches_are_pairs_with_no_context(tmp_path):
    import transformers
    import trl
    from datasets import Dataset

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(smollm2()), num_labels=1, **sizes)
    args = trl.RewardConfig(str(tmp_path), use_cpu=True, bf16=False, report_to=[])
    model = transformers.LlamaForSequenceClassification(config)
    rewards = collated(
        trl.RewardTrainer(model, args, train_dataset=Dataset.from_list(PAIRS), processing_class=smollm2())
    )
    for batch in (dpo(), rewards):
        assert seqviz.pack(batch).part(Completions).chosen.tolist() == [True] * 4 + [False] * 4
        findings = seqviz.check(batch, tokenizer=smollm2())
        assert alarms(findings) == set() and {"pair-identical", "pair-prompts-differ"} <= set(findings.ran)
        assert str(seqviz.transcript(batch, smollm2())).count("capital of France") == 1


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name.endswith("_training")])
def test_a_config_trains_what_each_templates_generation_marks_say(name):
    template = TEMPLATES[name].read_text()
    try:
        asked = {"chat_template": template, "return_dict": True, "return_assistant_tokens_mask": True}
        theirs = smollm2().apply_chat_template(TALKS[1][1:], **asked)
    except Exception as error:  # each template refuses in its own way
        pytest.skip(f"transformers cannot render it: {error}")
    data = {"layout": "tokens", "options": {"chat_template": template}, "samples": [{"messages": TALKS[1][1:]}]}
    ours = seqviz.pack(data, tokenizer=smollm2()).tensors()
    assert ours["input_ids"][0].tolist() == theirs["input_ids"]
    assert (ours["labels"][0] != -100).tolist()[1:] == [*map(bool, theirs["assistant_masks"])][1:]
