"""A run's folder of version 1, with the parts of two ranks. Its files are never changed."""

from pathlib import Path

import seqviz
from seqviz import scanning
from seqviz.report.runs import run_report

FOLDER = Path(__file__).parent / "run-1"


def test_a_version_1_run_opens_whole():
    run = scanning.load(FOLDER)
    summary = run.to_dict()
    assert (summary["batches"], summary["unreadable"], summary["tokens"], summary["complete"]) == (6, 1, 100, True)
    found = [(each["rule"], each["batches"], each["first"], each["worst"]["rank"]) for each in summary["findings"]]
    assert found == [("label-crosses-boundary", 1, 2, 1)]
    assert [each.tokens for each in seqviz.check(run.worst()) if each.rule == "label-crosses-boundary"] == [(8,)]


def test_its_report_shows_its_text_as_text():
    page = run_report(scanning.load(FOLDER))
    assert "In 1 of 6 batches, first in batch 2 on rank 1." in page
    assert "&lt;b&gt;stored" in page and "<b>stored" not in page
