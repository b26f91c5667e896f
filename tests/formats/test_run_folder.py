"""A run's folder of version 1, with the parts of two ranks. Its files are never changed."""

import json
import shutil
from pathlib import Path

import pytest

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


def test_no_part_is_passed_over(tmp_path):
    part = shutil.copytree(FOLDER, tmp_path / "run") / "part-00001.json"
    part.write_text(json.dumps(json.loads(part.read_text()), sort_keys=True))
    assert scanning.load(part.parent).to_dict() == scanning.load(FOLDER).to_dict()
    part.with_name("part-00001-from-9.json").touch()
    with pytest.raises(seqviz.SeqvizError, match=r"from-9\.json: this part of a run is damaged"):
        scanning.load(part.parent)
