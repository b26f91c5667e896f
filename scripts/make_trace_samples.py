"""Writes the two traces in samples/ anew, from miniatures."""

import json
from pathlib import Path
from typing import Any

import torch

import seqviz

SAMPLES = Path(__file__).parent.parent / "samples"
BOS, EOS, START_OF_IMAGE, END_OF_IMAGE, IMAGE = 2, 1, 255_999, 256_000, 262_144


def flattened(documents: list[list[int]], unscored: tuple[int, ...] = ()) -> dict[str, Any]:
    ids = torch.tensor([each for document in documents for each in document])
    positions = torch.cat([torch.arange(len(document)) for document in documents])
    labels = ids.masked_fill((positions == 0) | torch.isin(ids, torch.tensor(unscored)), -100)
    return {"input_ids": ids[None], "position_ids": positions[None], "labels": labels[None]}


def words(count: int, first: int) -> list[int]:
    return [first + 37 * number % 900 for number in range(count)]


def write(key: str, name: str, description: str, config: dict[str, Any], batch: dict[str, Any]) -> None:
    context = {"pad_token_id": 0, "bos_token_id": BOS, "eos_token_id": EOS, "use_cache": False}
    path = SAMPLES / f"{key}.json"
    seqviz.save(seqviz.trace(config, batch, context | {"attn_implementation": "sdpa"}), path)
    own = {"name": name, "description": description}
    path.write_text(json.dumps(own | json.loads(path.read_text(encoding="utf-8")) | own) + "\n", encoding="utf-8")


def main() -> None:
    write(
        "trace-hybrid-leak",
        "A hybrid that leaks through its state",
        "Three documents, flattened correctly, in a miniature of Bamba. Its attention (layers 2 and 5) keeps them "
        "apart, but its Mamba layers carry their state on. Step through the layers on Mask.",
        {"model_type": "bamba", "num_hidden_layers": 6, "attn_layer_indices": [2, 5]},
        flattened([[BOS, *words(count, 1000 * count), EOS] for count in (18, 11, 22)]),
    )
    image = [START_OF_IMAGE, *[IMAGE] * 16, END_OF_IMAGE]
    batch = flattened([[BOS, *words(9, 1000), *image, *words(14, 2000), *image, *words(19, 3000), EOS]], tuple(image))
    batch |= {"token_type_ids": (batch["input_ids"] == IMAGE).long(), "pixel_values": torch.ones(2, 3, 224, 224)}
    write(
        "trace-gemma-3",
        "Gemma 3's sliding and image layers",
        "Text and two images in a miniature of Gemma 3, with a window of 12 tokens. Five layers slide and the sixth "
        "sees all that came before; on all six, each image sees itself both ways.",
        {
            "model_type": "gemma3",
            "mm_tokens_per_image": 16,
            "text_config": {"num_hidden_layers": 6, "sliding_window": 12},
            "vision_config": {"image_size": 224, "patch_size": 14},
        },
        batch,
    )


if __name__ == "__main__":
    main()
