"""A system is one folder and one record."""

import re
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
from seqviz.cli import main
from seqviz.core import registry
from seqviz.formats.links import encode_batch
from seqviz.systems import BUILT_IN
from seqviz.ui.gallery import samples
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
        text = shown(app.switch_page(page).run())
        # Plan and Run are headed by their own data, and not by the open batch.
        assert ("7 tokens" in text) == (page not in ("pages/Plan.py", "pages/Run.py")), page
        assert [error.value for error in app.error] == [], page
    assert "Flip: bidirectional" in shown(app.switch_page("pages/Compare.py").run())
    app.session_state["workspace"].choices["compare"] = "Two in detail"
    assert app.run().selectbox("choice-b").value == "Flip: bidirectional"


def test_every_name_in_a_record_leads_somewhere():
    records = [*registry.SYSTEMS.values(), *registry.packers().values(), *registry.from_all_systems("pages")]
    values = [getattr(record, field.name) for record in records for field in fields(record)]
    values += [tuple(system.contributions.values()) for system in registry.SYSTEMS.values()]
    names = [each for value in values for each in (value if isinstance(value, tuple) else [value])]
    found = [registry.resolve(name) for name in names if isinstance(name, str) and name.startswith("seqviz.")]
    assert len(found) > 30 and all(each is not None for each in found)


def test_every_contribution_and_default_has_a_host():
    """A misspelt name would be passed over in silence."""
    source = "".join(path.read_text() for path in (ROOT / "seqviz").rglob("*.py") if path.name != "registry.py")
    points = re.findall(r'= ExtensionPoint\[[^"]+\]\(\s*"([\w.]+)"', source)
    defaults = re.findall(r'= Default\("([\w.]+)"', source)
    assert {name for system in registry.SYSTEMS.values() for name in system.contributions} == set(points)
    assert {name for system in registry.SYSTEMS.values() for name in system.defaults} == set(defaults)


def test_the_samples_that_systems_offer_are_their_own():
    for system in registry.SYSTEMS.values():
        offered = [key for name, key in system.defaults.items() if name.endswith(".sample")]
        for key in (*offered, *(page.sample for page in system.pages)):
            assert key in samples() and key.startswith(tuple(system.samples)), key


def test_a_new_system_contributes_after_the_built_in_ones(monkeypatch, capsys):
    system = registry.System(
        name="late",
        contributions={"pack.summaries": lambda batch: [(f"Seen: {batch.layout.length} tokens", False)]},
        defaults={"config.layout": "tokens"},
    )
    monkeypatch.setitem(registry.SYSTEMS, "late", system)
    path = ROOT / "samples" / "tokens-right-padded.yaml"
    with pytest.raises(SystemExit):
        main(["pack", str(path)])
    assert capsys.readouterr().out.endswith(f"Seen: {seqviz.pack(path).layout.length} tokens\n")
    assert registry.Default("config.layout").value() == "cosmos"


def test_without_a_default_layout_a_config_must_name_one(monkeypatch):
    monkeypatch.setattr(registry, "SYSTEMS", {"text": registry.SYSTEMS["text"]})
    with pytest.raises(seqviz.SeqvizError, match=r"layout: this key is missing\. Use one of tokens\."):
        seqviz.pack({"samples": [{"answer": 3}]})


def test_features_that_borrow_a_missing_system_are_refused(monkeypatch):
    monkeypatch.setattr(registry, "SYSTEMS", {name: registry.SYSTEMS[name] for name in BUILT_IN if name != "text"})
    with pytest.raises(seqviz.SeqvizError, match="No installed system recognises these tensors"):
        seqviz.check({"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]})
    with pytest.raises(seqviz.SeqvizError, match="is not a layout"):
        seqviz.plan([5, 6, 7], budget=16).batch(0)


def test_no_module_imports_itself_by_any_path():
    """Imports inside functions and for types count too."""
    graph = grimp.build_graph("seqviz", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {"seqviz"} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_system_can_be_deleted(name, tmp_path):
    """Its folder, its line in the list and its module of public names go. Its samples and page script are left."""
    for folder in ("seqviz", "pages", "samples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "app.py", tmp_path)
    shutil.rmtree(tmp_path / "seqviz" / "systems" / name)
    (tmp_path / "seqviz" / f"{name}.py").unlink(missing_ok=True)
    listing = tmp_path / "seqviz" / "systems" / "__init__.py"
    listing.write_text(listing.read_text().replace(f'    "{name}",\n', ""))
    script = shutil.copy(ROOT / "tests" / "systems" / "without_a_system.py", tmp_path)
    result = subprocess.run([sys.executable, script, name], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith(f"{tmp_path / 'seqviz'} works without {name}\n")
