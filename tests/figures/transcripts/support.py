"""A small byte-level tokenizer that needs no network, and batches made with it."""

from functools import cache
from html.parser import HTMLParser

import torch

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content + '<|im_end|>' }}{% endgeneration %}{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\n' }}"
    "{% endfor %}"
)
AWKWARD = [
    "你好，世界 🌍",
    "שלום עולם and صباح الخير",
    "<img src=x onerror=alert(1)> **bold** $x$ </script> &amp;",
    "two  spaces\n\nand a\ttab ",
]


@cache
def tokenizer():
    """It knows a few English words, so every other character is split into its bytes."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    backend = ByteLevelBPETokenizer()
    words = ["user assistant system", "assistant", "system", "What is the capital of France? It is Paris."] * 3
    backend.train_from_iterator(words, 400, show_progress=False, special_tokens=["<pad>", "<|im_start|>", "<|im_end|>"])
    named = {"pad_token": "<pad>", "eos_token": "<|im_end|>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, chat_template=CHATML, **named)


def talk(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]


def collated(talks, own=None, **options):
    """By transformers alone."""
    asked = {"return_dict": True, "return_assistant_tokens_mask": True, "padding": True, "return_tensors": "pt"}
    batch = dict((own or tokenizer()).apply_chat_template(talks, **asked, **options))
    learnt = batch.pop("assistant_masks").bool()
    return batch | {"labels": torch.where(learnt, batch["input_ids"], -100)}


class Spans(HTMLParser):
    """The pieces of a transcript's HTML as a browser would read them: classes, first token and text."""

    def __init__(self, html):
        super().__init__()
        self.found, self.tags, self._open = [], set(), False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tokens := (own := dict(attributes)).get("data-tokens"):
            self.found.append({"look": own["class"].split(), "tokens": [*map(int, tokens.split())], "text": ""} | own)
            self._open = True

    def handle_endtag(self, tag):
        self._open &= tag != "span"

    def handle_data(self, data):
        if self._open:
            self.found[-1]["text"] += data

    def text(self, look=None):
        return "".join(each["text"] for each in self.found if look is None or look in each["look"])
