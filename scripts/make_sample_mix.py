"""Write samples/datasets/video-mix.csv: made-up images and clips, with captions of varied length."""

from pathlib import Path

import numpy as np

SAMPLES = 6_000
# Share of the samples; height and width; frame counts and their shares.
KINDS = (
    (0.30, (960, 960), {1: 1.0}),
    (0.15, (640, 640), {1: 1.0}),
    (0.33, (192, 320), {61: 0.15, 93: 0.2, 121: 0.2, 189: 0.45}),
    (0.22, (480, 832), {61: 0.15, 93: 0.2, 121: 0.2, 189: 0.45}),
)


def mix(count: int = SAMPLES, seed: int = 0) -> str:
    random = np.random.default_rng(seed)
    lines = ["frames,height,width,text_length"]
    for kind in random.choice(len(KINDS), count, p=[share for share, _, _ in KINDS]):
        _, (height, width), shares = KINDS[kind]
        frames = random.choice(list(shares), p=list(shares.values()))
        caption = np.clip(random.lognormal(np.log(60 if frames == 1 else 160), 0.7), 4, 1024)
        lines.append(f"{frames},{height},{width},{caption:.0f}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent.parent / "samples" / "datasets" / "video-mix.csv").write_text(mix(), encoding="utf-8")
