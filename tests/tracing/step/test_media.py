"""A step that leaves out the batch's images, on a real LLaVA."""

import torch
import transformers

import seqviz

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
IDS = torch.tensor([[1, 60, 60, 60, 60, 10, 11, 12, 13, 2]])


def rules_found(forward):
    torch.manual_seed(0)
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(vocab_size=64, pad_token_id=0, **SIZES),
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **SIZES),
        image_token_id=60,
    )
    labels = torch.where(torch.arange(10) > 5, IDS, -100)
    batch = {"input_ids": IDS, "labels": labels, "pixel_values": torch.randn(1, 3, 8, 8)}
    findings = seqviz.check(batch, model=transformers.LlavaForConditionalGeneration(config), forward=forward)
    return [finding.rule for finding in findings]


def test_log_probabilities_without_the_image():
    assert rules_found(lambda model, batch: model(batch["input_ids"], labels=batch["labels"]).loss) == [
        "media-not-passed"
    ]
    assert rules_found(lambda model, batch: model(**batch).loss) == []


def test_a_step_may_encode_the_image_itself():
    def forward(model, batch):
        embeddings = model.get_input_embeddings()(batch["input_ids"]).clone()
        embeddings[0, 1:5] = batch["pixel_values"].reshape(4, -1)[:, :16]
        return model(inputs_embeds=embeddings, labels=batch["labels"]).loss

    assert "media-not-passed" not in rules_found(forward)
