import pytest
from playwright.sync_api import expect

import seqviz
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, batches
from tests.scanning.test_census import CONTEXT, batched, dataset
from tests.scanning.test_jobs import interrupted
from tests.ui.browser.test_plan_page import click_middle


def saved(folder, faults):
    seqviz.scan(batches(12, faults), FACTS).save(folder)
    return sorted(folder.iterdir())


def diamonds(app):
    return app.main.locator('[class*="st-key-run-findings"] .scatterlayer .trace').last.locator(".point")


@pytest.mark.slow
def test_a_click_opens_a_kept_batch_and_two_runs_compare(app, tmp_path):
    app.open().upload(*saved(tmp_path / "before", {3: CROSSING, 9: DOUBLE_BOS}))
    expect(app.main.locator(".sv-header h1")).to_have_text("Run")
    expect(app.main.locator(".sv-verdict")).to_contain_text("2 errors; 12 batches")

    click_middle(app.settle(), diamonds(app).nth(1))
    expect(app.main).to_contain_text("Batch 9 is open")
    app.settle().main.get_by_role("link", name="Doctor").click()
    expect(app.main.locator(".sv-error")).to_contain_text(DOUBLE_BOS)

    app.settle().go("Run").main.get_by_role("button", name="Open the worst batch").first.click()
    expect(app.main).to_contain_text("Batch 3 is open")
    app.settle().upload(("part-00000.json", b'{"seqviz_run": 1'))
    expect(app.main.get_by_test_id("stAlert")).to_contain_text("damaged")

    app.upload(*saved(tmp_path / "after", {9: DOUBLE_BOS}))
    expect(app.main.locator(".sv-changes")).to_contain_text(f"{CROSSING}: 1 batch (8.3%) in A, none in B.")
    app.page.reload()
    expect(app.main.locator(".sv-verdict")).to_have_count(2)
    with app.settle().page.expect_download() as download:
        app.main.get_by_role("button", name="Report").click()
    download.value.save_as(report := tmp_path / "report.html")
    app.page.set_content(report.read_text("utf-8"))
    expect(app.page.locator(".js-plotly-plot")).to_have_count(6)
    expect(app.page.locator(".finding.error")).to_have_count(3)


@pytest.mark.slow
def test_a_folder_shows_its_unfinished_job_and_each_job_alone(app, tmp_path):
    seqviz.scan(interrupted(batches(2)), FACTS, output=tmp_path)
    app.open().upload(*saved(tmp_path, {}))
    expect(app.main.locator(".sv-verdict.sv-warning")).to_contain_text("Unfinished; 14 batches")
    expect(app.main.get_by_text("unfinished: job")).to_contain_text("later batches were not checked")
    app.settle().main.get_by_test_id("stSelectbox").first.locator("input").click()
    app.page.get_by_role("option").filter(has_text="(list, ").click()
    expect(app.main.locator(".sv-verdict")).to_contain_text("No findings; 12 batches")


@pytest.mark.slow
def test_a_run_shows_its_samples_and_what_became_of_the_source(app, tmp_path):
    rows = dataset(40)
    loader = batched([*rows[:24], *(row[:-3] for row in rows[24:30])])
    seqviz.scan([loader, loader], CONTEXT, per_rank=True, source=rows, output=tmp_path)
    app.open().upload(*sorted(tmp_path.iterdir()))
    expect(app.main.locator(".sv-finding.sv-error").first).to_contain_text("Over the whole run. Ranks 0 and 1")
    expect(app.main.get_by_text("Of the source's 40 rows: 24 whole, 6 truncated, 10 dropped.")).to_be_visible()
    expect(app.main.locator(".st-key-run-samples .barlayer .trace")).to_have_count(2)


@pytest.mark.slow
def test_a_run_takes_the_name_of_an_uploaded_folder(app, tmp_path):
    saved(tmp_path / "before-fix", {})
    app.open("Run").main.locator("input[webkitdirectory]").set_input_files(tmp_path / "before-fix")
    expect(app.main.locator(".sv-batch")).to_contain_text("before-fix12 batches")


@pytest.mark.slow
def test_plan_says_which_columns_it_read_and_takes_others(app):
    app.open("Plan").upload(("clips.csv", b"name,length,n\na,5,700\nb,8,900\n"))
    expect(app.main.get_by_text("Columns read")).to_contain_text("Not read: name, n")
    app.main.get_by_test_id("stMultiSelect").locator("input").click()
    app.page.get_by_role("option", name="n", exact=True).click()
    expect(app.main.get_by_text("2 samples, 1,600 tokens")).to_be_visible()
