import re

import pytest

import seqviz
from tests.support import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    found = ((page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)) for page in PAGES)
    return [pytest.param(text, id=f"{page.stem}-{n}") for page, texts in found for n, text in enumerate(texts)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("code", [each for each in blocks("python") if "import " in each.values[0]])
def test_examples_with_their_own_imports_run(code, tmp_path, monkeypatch):
    """The examples hold their own assertions."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").symlink_to(SAMPLES)
    exec(code, {"batch": {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}})


@pytest.mark.parametrize("text", [each for each in blocks("yaml") if "\nsamples:" in each.values[0]])
def test_example_configs_pack(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert seqviz.pack(tmp_path / "example.yaml").mask().count() > 0


@pytest.mark.parametrize("text", [each for each in blocks("yaml") if each.id.startswith("README")])
def test_the_readmes_configs_and_their_variants_raise_no_warning(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    for variant in (None, *seqviz.read_config(tmp_path / "a.yaml").variants):
        assert seqviz.check(seqviz.pack(tmp_path / "a.yaml", variant=variant)).passed(strict=True)


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
