from playwright.sync_api import expect


def test_a_click_names_the_clause_of_a_rule(app):
    app.open("Mask", sample="rule-block-diffusion")
    expect(app.main).to_contain_text("This mask's rule")
    app.page.mouse.click(*app.cell(20, 68))
    expect(app.main.locator(".sv-verdict")).to_contain_text(
        "It sees the key, because the rule's “not k.noisy” and “k.index % 64 // 8 < q.index % 64 // 8” hold"
    )
    app.settle().page.mouse.click(*app.cell(20, 100))
    expect(app.main.locator(".sv-verdict")).to_contain_text("It does not see the key, because the rule's “q.noisy ==")
