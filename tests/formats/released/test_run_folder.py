"""A stored run's folder of each version. Their files are never changed."""

import json
import shutil
from pathlib import Path

import pytest

import seqviz
from seqviz import scanning
from seqviz.figures.report.runs import run_report
from tests.scanning.support import FACTS, batches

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


def test_saving_to_a_version_1_folder_keeps_its_run(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "run")
    scanning.load(folder).save(folder)
    assert scanning.load(folder).to_dict() == scanning.load(FOLDER).to_dict()
    seqviz.scan(batches(2), FACTS, output=folder)
    assert scanning.load(folder).to_dict()["batches"] == 6 + 2
    assert all((folder / path.name).read_bytes() == path.read_bytes() for path in FOLDER.iterdir())


def test_a_version_1_run_is_saved_whole_as_version_2(tmp_path):
    old = scanning.load(FOLDER)
    old.save(tmp_path)
    assert [json.loads(path.read_text())["seqviz_run"] for path in tmp_path.glob("*.json")] == [2, 2]
    new = scanning.load(tmp_path)
    assert new.to_dict() == old.to_dict() and new.worst().tensors()["labels"].equal(old.worst().tensors()["labels"])


@pytest.mark.parametrize(
    ("parts", "complete"),
    [
        ({"part-00000.json": {}}, True),
        ({"part-00000.json": {"notes": ["The model was not traced on batch 0: TypeError"]}}, False),
        ({"part-00000.json": {}, "part-00000-from-3.json": {"finished": []}}, False),
        ({"part-00000.json": {"finished": []}, "part-00000-from-2.json": {}}, True),
        ({"part-00000.json": {"finished": []}, "part-00000-from-9.json": {}}, False),
        ({"part-00000.json": {"world_size": 2}}, False),
        ({"part-00000.json": {"world_size": 2, "finished": [0, 1]}}, True),  # as a merge was saved
    ],
)
def test_version_1_jobs_are_judged_one_by_one(tmp_path, parts, complete):
    """The stored part of rank 0 has the steps 0 to 2."""
    stored = json.loads((FOLDER / "part-00000.json").read_text())
    for name, changes in parts.items():
        (tmp_path / name).write_text(json.dumps(stored | {"tally": stored["tally"] | {"world_size": 1} | changes}))
    assert scanning.load(tmp_path).to_dict()["complete"] == complete


def test_a_version_2_run_opens_whole():
    """It holds a faulty scan of a path, the scan that superseded it, and rank 0 of 2, whose trace failed."""
    run = scanning.load(FOLDER.with_name("run-2"))
    summary = run.to_dict()
    assert [(job["batches"], job["unfinished_ranks"]) for job in summary["jobs"]] == [(2, []), (1, [1])]
    assert (summary["batches"], summary["complete"], summary["findings"]) == (3, False, [])
    assert [sentence[:35] for sentence in summary["skipped"]] == ["The model was not traced on batch 0"]
    (earlier,) = summary["superseded"]
    findings = seqviz.check(run.job(earlier["id"]).worst())
    assert [finding.tokens for finding in findings if finding.rule == "label-crosses-boundary"] == [(8,)]


def test_a_version_2_run_keeps_its_samples_and_their_hashes_stay_the_same():
    """Two ranks read the first 6 of 8 rows, of which the last is truncated."""
    stored = scanning.load(FOLDER.with_name("run-2-with-samples"))
    summary = stored.to_dict()
    assert {"ranks-read-same-data", "rows-dropped", "rows-truncated"} <= {item["rule"] for item in summary["findings"]}
    source = summary["samples"]["source"]
    assert (summary["samples"]["counted"], source["truncated_rows"], source["dropped_rows"]) == (12, [5], [6, 7])
    # A job that is resumed by a later release must give its samples the same hashes.
    again = seqviz.scan([{"input_ids": [[1, 10, 30, 2]]}], progress=False)
    assert again.tally.samples.table("seen")["hash"][0] == stored.tally.samples.table("seen")["hash"][0]
