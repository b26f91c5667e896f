"""Markup in a name or caption stays text on the command line and in CSV."""

import csv
import io
import json

import pandas as pd
import pytest

from seqviz.cli import main
from seqviz.ui.widgets import csv_bytes

MARKUP = "[red]a[/] [/b] :smile: <b>"
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b31m"


@pytest.mark.parametrize(
    ("data", "code"),
    [
        ({"name": MARKUP + ESCAPES, "samples": [{"text": 3}]}, 0),
        ({"model_mode": "text2image", "name": MARKUP + ESCAPES}, 0),
        ({"model_mode": "text2image", "prompt": MARKUP + ESCAPES}, 0),
        ({MARKUP + ESCAPES: 1, "samples": [{"text": 3}]}, 2),
    ],
)
def test_the_terminal_gets_text(tmp_path, capsys, data, code):
    (tmp_path / "f").write_text(json.dumps(data))
    with pytest.raises(SystemExit) as stop:
        main(["pack", str(tmp_path / "f")])
    printed = "".join(capsys.readouterr())
    assert (stop.value.code, MARKUP in printed) == (code, True)
    assert not set(printed) & set("\x1b\x07\x9b")


def test_a_spreadsheet_gets_no_formula():
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", 'plain, "quoted"\nname']
    written = csv_bytes(pd.DataFrame({"name": names, "position": -1})).decode()
    rows = list(csv.reader(io.StringIO(written)))[1:]
    assert rows == [*([f"'{name}", "-1"] for name in names[:-1]), [names[-1], "-1"]]
