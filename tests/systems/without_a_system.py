"""Uses a copy of seqviz from which one system was deleted. test_systems.py runs it in that copy's folder."""

import json
import sys
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import seqviz
from seqviz.cli import main
from seqviz.core.registry import SYSTEMS


def use_python(config, context):
    assert seqviz.plan([5, 6, 7], budget=16).packs == 2
    batch = seqviz.pack(config)
    assert batch.layout.length == 3
    assert seqviz.plan(batch, budget=16).packs == 1
    assert seqviz.check(config, context)[0].rule == "double-bos"
    assert "double-bos" in str(seqviz.scan([batch, batch], context, progress=False))


def use_commands(config):
    Path("config.json").write_text(json.dumps(config), encoding="utf-8")
    Path("lengths.csv").write_text("length\n5\n6\n7\n", encoding="utf-8")
    Path("batches").mkdir()
    seqviz.save(seqviz.pack(config), "batches/0.safetensors")
    for command in (
        "pack config.json",
        "check config.json",
        "show config.json",
        "diff config.json config.json",
        "report config.json -o report.html",
        "plan lengths.csv --budget 16",
        "scan batches",
    ):
        with pytest.raises(SystemExit) as ending:
            main(command.split())
        assert not ending.value.code, command


def use_app():
    app = AppTest.from_file("app.py", default_timeout=300).run()
    assert (list(app.exception), list(app.error)) == ([], [])
    for group in app.pills[0].options:
        app.pills[0].set_value(group).run()
        assert (list(app.exception), list(app.error)) == ([], []), group
    for page in sorted(Path("pages").glob("*.py")):
        app.switch_page(str(page)).run()
        assert (list(app.exception), list(app.error)) == ([], []), page


if __name__ == "__main__":
    deleted = sys.argv[1]
    assert deleted not in SYSTEMS
    layout = "token_rows" if deleted == "text" else "tokens"
    config = {"layout": layout, "samples": [{"prompt": [1, 1], "answer": [5]}]}
    use_python(config, {"bos_token_id": 1})
    use_commands(config)
    use_app()
    print(f"{Path(seqviz.__file__).parent} works without {deleted}")
