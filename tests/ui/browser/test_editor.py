import re

import pytest
from playwright.sync_api import expect


def test_the_editor_wraps_and_marks_the_line_of_an_error(app):
    lines = [f"description: {'many words ' * 30}", *["# a remark"] * 40, "samples:", "  - vison: {latent: [1, 2, 2]}"]
    editor = app.open().page.get_by_label("Config text")
    editor.fill("\n".join(lines))
    editor.evaluate("area => area.scrollTo(0, 0)")
    editor.press("Control+Enter")
    marked = app.main.locator(".sv-bad-line")
    expect(marked).to_have_attribute("data-text", lines[-1])
    expect(app.main.locator(".sv-lines div")).to_have_count(len(lines))
    assert editor.evaluate("area => area.scrollWidth <= area.clientWidth")
    # The numbers are beside their lines only if the copy wraps as the text does.
    assert editor.evaluate("area => area.scrollHeight - area.nextElementSibling.scrollHeight") == 0
    app.settle()
    box, line = editor.bounding_box(), marked.bounding_box()
    assert box["y"] <= line["y"] <= box["y"] + box["height"] - line["height"]

    editor.fill("\n".join([*lines, "# The error stays on its line."]))
    editor.press("Control+Enter")
    expect(app.settle().main.locator(".sv-bad-line")).to_have_attribute("data-text", lines[-1])

    editor.fill("\n".join(lines).replace("vison", "vision"))
    editor.press("Control+Enter")
    expect(marked).to_have_count(0)


def names_with_markup(app):
    names = app.page.evaluate("[...document.querySelectorAll('[aria-label]')].map((element) => element.ariaLabel)")
    return [name for name in names if re.search(r"\*\*|\\|`|:\w+[\[/]", name)]


@pytest.mark.slow
def test_no_control_has_markup_in_its_accessible_name(app):
    for sample in ("cosmos-control-transfer", "tiny-noise-mask"):
        app.open(sample=sample).main.get_by_role("tab", name="Form").click()
        assert names_with_markup(app.settle()) == []
    for page in ("Doctor", "Probe"):
        assert names_with_markup(app.open(page, sample="faults/double-bos")) == []
