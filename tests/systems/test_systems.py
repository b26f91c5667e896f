"""A system is one folder and one record."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields
from graphlib import TopologicalSorter

import grimp
import pytest

import seqviz
from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.cost import batch_cost
from seqviz.core import registry
from seqviz.formats.links import encode_batch
from seqviz.systems import BUILT_IN
from tests.support import ROOT
from tests.systems import toy_system
from tests.ui.test_pages import PAGES, shown, start

MODEL = {"num_layers": 2, "num_heads": 2, "hidden_size": 8, "mlp_size": 16}
CONFIG = {"layout": "toy", "options": {"bos_token_id": 1}, "samples": [[1, 5, 6, 2], [1, 1, 13]], "model": MODEL}


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(registry.SYSTEMS, "toy", toy_system.SYSTEM)
    return seqviz.pack(CONFIG)


def test_a_new_system_gets_the_rules(toy):
    assert [(each.rule, each.tokens) for each in seqviz.check(toy)] == [("double-bos", (5,)), ("toy-unlucky-id", (6,))]
    peeking = seqviz.check(CONFIG | {"options": {"bidirectional": True}})
    assert "attention-to-future" in {each.rule for each in peeking}


def test_it_is_saved_compared_and_priced(toy, tmp_path):
    seqviz.save(toy, tmp_path / "toy")
    assert Comparison(toy, seqviz.pack(tmp_path / "toy")).changes == ()
    assert seqviz.check(tmp_path / "toy") == seqviz.check(toy)
    other = Comparison(toy, seqviz.pack(CONFIG | {"options": {"bidirectional": True}}))
    assert (other.masks.both, other.masks.only_b) == (10 + 6, 6 + 3)
    assert batch_cost(toy).attention_flops == 2 * 16 * 4 * 8


def test_it_opens_on_every_page(toy):
    app = start(config=encode_batch(toy))
    for page in ["app.py", *PAGES]:
        assert "7 tokens" in shown(app.switch_page(page).run()), page
        assert [error.value for error in app.error] == [], page
    assert app.switch_page("pages/Compare.py").run().selectbox("choice-b").value == "Flip: bidirectional"


def test_every_name_in_a_record_leads_somewhere():
    records = [*registry.SYSTEMS.values(), *registry.packers().values(), *registry.from_all_systems("pages")]
    values = [getattr(record, field.name) for record in records for field in fields(record)]
    names = [each for value in values for each in (value if isinstance(value, tuple) else [value])]
    found = [registry.resolve(name) for name in names if isinstance(name, str) and name.startswith("seqviz.")]
    assert len(found) > 30 and all(each is not None for each in found)


def test_no_module_imports_itself_by_any_path():
    """Imports inside functions and for types count too."""
    graph = grimp.build_graph("seqviz", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {"seqviz"} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "text"])
def test_a_system_can_be_deleted(name, tmp_path):
    shutil.copytree(ROOT / "seqviz", tmp_path / "seqviz", ignore=shutil.ignore_patterns(name, f"{name}.py"))
    listing = tmp_path / "seqviz" / "systems" / "__init__.py"
    listing.write_text(listing.read_text().replace(f'    "{name}",\n', ""))
    config = {"layout": "tokens", "samples": [{"answer": [1, 1, 5]}]}
    code = f"import seqviz; print(seqviz.__file__, seqviz.check({json.dumps(config)}, dict(bos_token_id=1))[0].rule)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output == f"{tmp_path / 'seqviz' / '__init__.py'} double-bos\n"
