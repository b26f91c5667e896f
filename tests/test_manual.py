"""The manual's links lead somewhere, its examples print what it shows, and its generated pages are current."""

import re

import pytest

import seqviz
from scripts import rules_page
from scripts.manual_examples import PAGES, with_fresh_outputs
from seqviz.checks.catalog import all_rules
from tests.support import ROOT

INDEX = ROOT / "docs" / "README.md"


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix()


def configs(pages):
    for page in pages:
        for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", text_of(page), re.S | re.M)):
            if re.search(r"^samples:", text, re.M):
                yield pytest.param(text, id=f"{name_of(page)}-{number}")


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", text_of(page), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_pages_that_the_code_names_exist():
    sources = [path for folder in ("seqviz", "scripts", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", text_of(source))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_index_leads_to_every_page():
    linked = {(INDEX.parent / path).resolve() for path, _ in links(INDEX)}
    assert [name_of(page) for page in INDEX.parent.rglob("*.md") if page.resolve() not in {*linked, INDEX}] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_print_what_the_page_shows(page):
    shown = text_of(page)
    assert with_fresh_outputs(shown) == shown, "Run `python -m scripts.manual_examples`, and read the diff."


@pytest.mark.parametrize(
    ("stale", "fresh"),
    [
        ("```python\nprint(2)\n```\n\n```text\n3\n```\n", "```python\nprint(2)\n```\n\n```text\n2\n```\n"),
        ("```python\nprint(2)\n```\n", "```python\nprint(2)\n```\n\n```text\n2\n```\n"),
        ("```python\nx = 2\n```\n\n```text\n2\n```\n", "```python\nx = 2\n```\n"),
    ],
    ids=["wrong", "missing", "no longer printed"],
)
def test_a_stale_output_is_replaced(stale, fresh):
    assert with_fresh_outputs(stale) == fresh


def test_a_command_runs_on_the_config_above_it():
    config = "```yaml\n# a.yaml\nlayout: tokens\nsamples: [{answer: 1234}]\n```\n"
    fresh = with_fresh_outputs(f"{config}\n```console\n$ seqviz pack a.yaml\nstale\n```\n")
    assert "1,234" in fresh and "stale" not in fresh


def test_a_failing_command_is_not_taken_for_an_output():
    with pytest.raises(RuntimeError, match="exited with 2"):
        with_fresh_outputs("```console\n$ seqviz check missing.json\n```\n")


@pytest.mark.parametrize("text", list(configs(PAGES)))
def test_example_configs_pack(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text, encoding="utf-8")
    assert seqviz.pack(tmp_path / "example.yaml").mask().count() > 0


@pytest.mark.parametrize("text", list(configs([ROOT / "README.md"])))
def test_the_readmes_configs_and_their_variants_raise_no_warning(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
    for variant in (None, *seqviz.read_config(tmp_path / "a.yaml").variants):
        assert seqviz.check(seqviz.pack(tmp_path / "a.yaml", variant=variant)).passed(strict=True)


def test_the_page_of_rules_is_current_and_has_every_rule():
    shown = text_of(rules_page.PAGE)
    assert shown == rules_page.page(), "Run `python -m scripts.rules_page`."
    assert sorted(re.findall(r"^\| \**\[?`([\w-]+)`", shown, re.M)) == sorted(all_rules())
