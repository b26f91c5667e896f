"""The Compare page's view of all modes."""

import json
import re

import pytest

from tests.ui.tab import Tab

SAMPLE = "tiny-video-with-actions"
MODES = ["Variant: temporal causal", "Rule: sliding tiles", "System: qwen3-vl", "Flip: patch size"]


def opened(**parameters):
    return Tab("Compare", sample=SAMPLE, modes=json.dumps(MODES), **parameters)


def names(tab):
    return re.findall(r'alt="The mask of ([^"]+)"', tab.text)


def press(tab, kind, name):
    buttons = [button for button in tab.app.button if (button.key or "").startswith(kind)]
    return tab.run(buttons[names(tab).index(name)].click())


def tokens_on_card(tab, name):
    return int(re.search(rf"<b>{re.escape(name)}</b>.*?Tokens</span><span>(\d+)", tab.text)[1])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (MODES[2], "the open batch"),
        pytest.param("the open batch", MODES[1], marks=pytest.mark.slow),
        (MODES[3], MODES[1]),
    ],
)
def test_two_clicks_open_just_those_two_modes_and_a_link_keeps_them(first, second):
    tab = opened()
    expected = [
        tokens_on_card(tab, name) for name in sorted((first, second), key=lambda name: name != "the open batch")
    ]
    press(press(tab, "pick-mode", first), "pick-mode", second)
    for shown in (tab, Tab("Compare", **tab.address)):
        [sides] = shown.space.memo("compare", dict).values()
        assert [sides.comparison.a.layout.length, sides.comparison.b.layout.length] == expected
        assert "What changed" in shown.text and not shown.errors


def test_a_link_holds_the_modes_their_order_and_the_sweep():
    tab = opened(sort="Tokens", sweep="side of a tile", sweep_values="1, 2")
    assert names(tab)[-2:] == ["System: qwen3-vl", "Flip: patch size"]
    other = Tab("Compare", **tab.address)
    lines = json.loads(other.app.get("plotly_chart")[0].proto.spec)["data"]
    assert names(other) == names(tab) and [line["x"] for line in lines] == [[1, 2]] * 5

    tab.run(tab.app.text_input("choice-sweep_values").set_value("many"))
    assert "no list of values" in tab.errors and len(names(tab)) == 5


@pytest.mark.parametrize("parameters", [{"b": "Flip: supertokens"}, {"a": "Variant: temporal causal"}, {"q": "0-9"}])
def test_a_released_link_to_two_sides_opens_them(parameters):
    assert "What changed" in Tab("Compare", v="1", sample=SAMPLE, **parameters).text


def test_a_mode_with_the_same_numbers_says_what_it_changes():
    tab = Tab("Compare", sample=SAMPLE, modes=json.dumps(["Flip: fps modulation", "Flip: patch size"]))
    assert re.findall("It costs the same, and differs in ([^<]+)", tab.text) == ["positions."]


def test_a_copy_opens_in_the_editor_and_leaves_the_batch_alone():
    tab = opened()
    before = tab.batch
    press(tab, "copy-mode", "Rule: sliding tiles")
    assert tab.space.page == "Home" and "q.row // 4" in tab.app.text_area[0].value
    assert before in tab.space.batches.values() and tab.batch.mask().rule


def test_a_file_added_as_b_opens_the_two():
    tab = opened(compare="All modes").upload(("b.yaml", b"samples: [{text: 5}]\n"), into="compare")
    assert "What changed" in tab.text
