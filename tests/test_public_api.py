"""The public names work in an editor, and importing seqviz stays quick."""

import inspect
import re
import subprocess
import sys

import pytest

import seqviz
from tests.support import ROOT

MODULES = [seqviz, *filter(inspect.ismodule, (getattr(seqviz, name) for name in seqviz.__all__))]
HEAVY_LIBRARIES = {"torch", "plotly", "pyarrow", "streamlit", "transformers"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, encoding="utf-8")


def modules_loaded_by(code):
    done = python("-c", f"{code}\nimport sys\nprint(*sys.modules)")
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_importing_loads_no_heavy_library():
    assert modules_loaded_by("import seqviz") & HEAVY_LIBRARIES == set()


def test_a_transcript_does_not_load_plotly():
    code = "import seqviz; assert str(seqviz.transcript('samples/chat-fine-tuning.yaml'))"
    assert modules_loaded_by(code) & {"plotly", "streamlit"} == set()


def test_help_works_without_transformers():
    code = "import sys, pydoc; sys.modules['transformers'] = None; import seqviz.scanning as scanning"
    assert "seqviz.scanning.callback" not in modules_loaded_by(f"{code}; assert 'watch' in pydoc.render_doc(scanning)")


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_notebook_can_complete_every_name(module):
    assert set(module.__all__) <= set(dir(module))
    with pytest.raises(AttributeError, match="no attribute 'chekc'"):
        _ = module.chekc


def test_every_name_that_the_manual_uses_is_listed():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    for module in MODULES:
        called = set(re.findall(rf"\b{re.escape(module.__name__)}\.(\w+)\(", text))
        assert called <= set(module.__all__), module.__name__


@pytest.mark.slow
def test_mypy_knows_every_name_and_refuses_a_misspelt_one(tmp_path):
    names = [
        f"{module.__name__}.{name}"
        for module in MODULES
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    ]
    program = ["import seqviz", *(f"reveal_type({name})" for name in names)]
    program += [f"{module.__name__}.chekc" for module in MODULES]
    (tmp_path / "program.py").write_text("\n".join(program), encoding="utf-8")
    output = python("-m", "mypy", "--follow-imports=silent", tmp_path / "program.py").stdout

    types = dict(zip(names, re.findall(r'Revealed type is "(.*)"', output), strict=True))
    assert [name for name, revealed in types.items() if not revealed.startswith(("def ", "Overload("))] == []
    assert types["seqviz.check"].endswith(".Findings")
    errors = re.findall(r"\d: error: (.*)", output)
    assert len(errors) == len(MODULES), output
    assert all('has no attribute "chekc"' in error for error in errors), output
