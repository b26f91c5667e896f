"""The app and the commands work whatever the locale's encoding is."""

import os
import subprocess
import sys

from scripts.lint_encodings import lines_without_encoding
from tests.support import ROOT

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
OPEN_HOME_AND_MASK = """
from streamlit.testing.v1 import AppTest

app = AppTest.from_file("app.py", default_timeout=120).run()
assert not app.exception and not app.error, app.exception
app.switch_page("pages/Mask.py").run()
assert not app.exception and not app.error, app.exception
"""


def run_under_ascii(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=os.environ | ASCII_LOCALE, capture_output=True)


def test_the_app_opens_under_an_ascii_locale():
    done = run_under_ascii("-c", OPEN_HOME_AND_MASK)
    assert done.returncode == 0, done.stderr.decode()


def test_a_command_prints_under_an_ascii_locale():
    config = "samples/supertokens-training.yaml"
    done = run_under_ascii("-m", "seqviz", "diff", config, config, "--variant", "standard")
    assert b"Traceback" not in done.stderr and b"tokens" in done.stdout, done.stderr.decode()


def test_the_linter_finds_a_read_without_an_encoding():
    source = "Path(__file__).with_name('a.css').read_text()\npath.read_text(encoding='utf-8')\npath.write_text(text)"
    assert lines_without_encoding(source) == [1, 3]
