"""Install seqviz from a wheel and from a git URL, each in a clean environment, and visit every page.

Run it from a checkout, with the test tools installed: `python -m scripts.check_install`.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import psutil
from playwright.sync_api import Browser

from tests.ui.browser.driver import ROOT, App, chromium, server

_PAGES = ["", *sorted(path.stem for path in (ROOT / "pages").glob("*.py"))]
_WITHOUT_TRANSFORMERS = """
import importlib.util, torch, seqviz
from seqviz.ui.resources import SAMPLES_FOLDER

assert importlib.util.find_spec("transformers") is None
batch = {"input_ids": torch.tensor([[1, 5, 2, 1, 6, 2]]), "position_ids": torch.tensor([[0, 1, 2] * 2])}


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = torch.nn.Embedding(8, 4), torch.nn.GRU(4, 4, batch_first=True)

    def forward(self, input_ids, position_ids):
        return self.mix(self.embed(input_ids))[0]


for findings in (seqviz.check(batch, model=Recurrent()), seqviz.check(batch, {"model_type": "mamba"})):
    assert "cross-document-leak" in {each.rule for each in findings}, findings
assert seqviz.scan([batch] * 3, progress=False).to_dict()["batches"] == 3
assert "assistant" in str(seqviz.transcript(SAMPLES_FOLDER / "chat-fine-tuning.yaml"))
try:
    seqviz.trace({"model_type": "llama"}, batch)
except seqviz.SeqvizError as error:
    assert "pip install" in str(error)
else:
    raise AssertionError("a miniature was built without transformers")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        folder = Path(temporary)
        _run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
        for name, source in (("wheel", next(folder.glob("*.whl"))), ("git", f"git+{ROOT.as_uri()}")):
            venv.create(folder / name, with_pip=True)
            programs = folder / name / "bin"
            _run(programs / "pip", "install", "--quiet", "--no-compile", "torch==2.13.0")
            _run(programs / "pip", "install", "--quiet", "--no-compile", source)
            _run(programs / "python", "-I", "-c", _WITHOUT_TRANSFORMERS)
            _visit(browser, programs / "seqviz", folder)
            print(f"Installed from {name}: {len(_PAGES)} pages served.")


def _run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True)


def _visit(browser: Browser, program: Path, folder: Path) -> None:
    (folder / "mine.yaml").write_text(
        "name: Mine\npreset: cosmos3-nano\nsamples: [{vision: {latent: [2, 4, 4]}}]", encoding="utf-8"
    )
    with server(lambda port: [program, "app", "mine.yaml", "--port", str(port)], cwd=folder) as (url, process):
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        app = App(browser, url)
        assert "Mine" in app.open().page.locator(".sv-batch").inner_text()
        for page in _PAGES:
            app.open(page, sample="cosmos-policy")
            subject = {"Plan": "video-mix.csv", "Run": "batches"}.get(page, "Robot policy")
            assert subject in app.page.locator(".sv-batch").inner_text(), page
        assert app.open("Mask", sample="tiny-noise-mask").drawn() == [[0, 37], [0, 37]]
        assert not app.script_errors and not app.outside_requests
        app.context.close()


if __name__ == "__main__":
    main()
