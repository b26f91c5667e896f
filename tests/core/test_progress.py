import io
import sys

import seqviz
from seqviz.core import progress
from seqviz.core.progress import progress_of_part, terminal_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_part_reports_its_share_of_the_whole():
    calls = []
    progress_of_part(lambda *call: calls.append(call), 1, 2)(0.5, "Packing")
    progress_of_part(lambda *call: calls.append(call), 0, 4, "Trying bfd")(1, "Packing")
    assert calls == [(0.75, "Packing"), (0.25, "Trying bfd")]


def test_quick_work_shows_nothing(monkeypatch):
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        with terminal_progress() as report:
            report(0.5, "Packing")
        assert stream.getvalue() == ""


def test_a_log_gets_lines_from_the_outer_work_only(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with terminal_progress() as outer, terminal_progress() as inner:
        outer(0, "Scanned 3 batches")
        inner(0.1, "Evaluating")
        outer(0.5, "Packing")
    assert capsys.readouterr().err == "Scanned 3 batches\nPacking: 50%\n"


def test_a_terminal_gets_a_bar_in_which_names_stay_text(monkeypatch):
    monkeypatch.setattr(progress, "_BAR_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with terminal_progress() as report:
        report(0.5, "Reading [red]a.csv")
    assert "Reading [red]a.csv" in terminal.getvalue()
    assert "50%" in terminal.getvalue()


def test_plan_calls_back_with_the_work_and_then_the_share():
    calls = []
    seqviz.plan([5, 6, 7], budget=16, progress=lambda work, share: calls.append((work, share)))
    assert calls[0] == ("Packing", 0)
