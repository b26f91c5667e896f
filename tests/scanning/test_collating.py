"""The real collators of transformers and TRL, on rows whose prompts have no loss."""

import pytest
import transformers
from tokenizers import Tokenizer, models
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling as TrlCollator

import seqviz
from tests.scanning.test_training import tiny_model

IDS = [[1, *range(10 + row, 15 + 2 * row), 2] for row in range(4)]
LABELLED = [{"input_ids": ids, "labels": [-100] * 4 + ids[4:]} for ids in IDS]
MASKED = [{"input_ids": ids, "completion_mask": [0] * 4 + [1] * (len(ids) - 4)} for ids in IDS]


def tokenizer():
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(32)}, "w3"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", padding_side="left")


def trainer_of(rows, collator, folder):
    options = {"per_device_train_batch_size": 2, "use_cpu": True, "remove_unused_columns": False}
    return transformers.Trainer(tiny_model(), transformers.TrainingArguments(folder, **options), collator, rows)


def severities(result):
    return [each["severity"] for each in result.to_dict()["findings"] if each["rule"] == "collator-drops-loss-mask"]


@pytest.mark.parametrize("judge", [seqviz.check, seqviz.scan])
def test_a_collator_that_makes_labels_from_the_ids(judge, tmp_path):
    rows = [{key: values[:7] for key, values in row.items()} for row in LABELLED]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    assert severities(judge(trainer_of(rows, collator, tmp_path))) == ["error"]


def test_a_mask_that_the_collator_does_not_read(tmp_path):
    assert severities(seqviz.check(trainer_of(MASKED, TrlCollator(pad_token_id=0), tmp_path))) == ["warning"]


def test_collators_that_keep_the_labels(tmp_path):
    for collator in (transformers.DataCollatorForSeq2Seq(tokenizer()), transformers.DataCollatorWithFlattening()):
        assert severities(seqviz.check(trainer_of(LABELLED, collator, tmp_path))) == []
