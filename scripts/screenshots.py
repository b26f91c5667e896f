"""Make the manual's pictures: `python -m scripts.screenshots [name …]`, with the test tools installed."""

import io
import json
import sys
from typing import Any

from PIL import Image

from tests.ui.browser.driver import ROOT, App, chromium, server

_MODES = [
    "Variant: temporal causal",
    "Rule: chunk-causal with a sink frame",
    "Rule: sliding tiles",
    "System: qwen2.5-vl",
    "System: qwen3-vl",
    "Flip: patch size",
    "Flip: window",
]
# File name: page, theme, and the address's parameters.
_PICTURES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mask": ("Mask", "light", {"sample": "cosmos-temporal-causal", "query": 3000, "key": 4200}),
    "segments": ("Mask", "light", {"sample": "cosmos-video-with-sound"}),
    "home": ("", "light", {"sample": "tiny-video-with-actions"}),
    "layout": ("Layout", "light", {"sample": "large-mixed-training-pack"}),
    "positions": ("Positions", "light", {"sample": "cosmos-video-with-sound", "positions": "Clocks"}),
    "supertokens": ("Supertokens", "light", {"sample": "supertokens-training"}),
    "compare": ("Compare", "light", {"sample": "tiny-video-with-actions", "compare": "Two in detail"}),
    "modes": ("Compare", "light", {"sample": "cosmos-text-to-video-720p", "modes": json.dumps(_MODES)}),
    "doctor": ("Doctor", "light", {"sample": "faults/cross-document-leak"}),
    "plan": ("Plan", "light", {}),
    "reach": ("Reach", "dark", {"sample": "attention-strided-dilated", "layers": 5}),
    "runtime": ("Runtime", "light", {"sample": "attention-context-parallel"}),
    "probe": ("Probe", "dark", {"sample": "attention-grid-leak"}),
}


def main() -> None:
    folder = ROOT / "docs" / "pictures"
    folder.mkdir(exist_ok=True)
    with server() as (url, _), chromium() as browser:
        for name in sys.argv[1:] or _PICTURES:
            page, theme, parameters = _PICTURES[name]
            app = App(browser, url, theme).open(page, **parameters)
            if page == "Probe":
                app.main.get_by_role("button", name="Run the test").click()
            picture = Image.open(io.BytesIO(app.settle().page.screenshot())).convert("RGB")
            picture.save(folder / f"{name}.png", optimize=True)
            app.context.close()


if __name__ == "__main__":
    main()
