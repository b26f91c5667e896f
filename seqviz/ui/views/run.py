"""The Run page: a scan's verdict, its findings over the steps, and its figures."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import streamlit as st

from seqviz.core.display import message_html
from seqviz.core.layout.naming import pluralize
from seqviz.figures.report.runs import run_report
from seqviz.figures.views.runs import findings_figure, lanes_of, ranks_figure, samples_figure, steps_figure
from seqviz.formats.files import File
from seqviz.scanning.run import Run, run_of_files
from seqviz.scanning.sample import SAMPLES, sample_run
from seqviz.scanning.storage import runs_among
from seqviz.scanning.summary import RATIOS, Summary, findings_of_rank
from seqviz.scanning.tally import Example, worst
from seqviz.scanning.verdict import (
    batches,
    differences,
    format_extent,
    format_figures,
    format_job,
    gaps,
    headline,
    sample_lines,
)
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.page_heading import DataHeading

_MOST_RUNS = 8
_MOST_CARDS = 12
_NOTHING_CHECKED: Summary = {"findings": [], "ran": [], "samples": None, "batches": 0, "documents": 0}
_RUN_WIDTH = 220  # pixels, for a job's id and name
_STYLE = """<style>
div:has(> [class*="st-key-run-drop"]) { min-width: 11rem; }
[class*="st-key-run-drop"] [data-testid="stFileUploaderDropzone"] { min-height: 0; height: 2.5rem; padding: 0; }
[class*="st-key-run-drop"] [data-testid="stFileUploaderDropzoneInstructions"] { display: none; }
.st-key-run-links [data-testid="stPageLink"] a { margin: -0.4rem 0; }
</style>"""
_UPLOAD_HELP = (
    "All the files of the folder that `seqviz scan PATH -o FOLDER`, `run.save(folder)` or the trainer's callback wrote."
)


@dataclass
class RunState:
    """The runs that are open on the page, and which of them are shown."""

    runs: dict[str, Run] = field(default_factory=dict)  # the user's, by name. It is replaced, since tabs share it
    choices: dict[str, Run] = field(default_factory=dict)  # those runs, and each job of a run that holds several
    name: str = next(iter(SAMPLES))  # of the run that is shown
    other: str | None = None  # the name of the run that it is compared with
    rank: int | None = None  # None shows every rank
    opened: tuple[Example, str] | None = None  # the batch that was opened last, and its name

    def run(self, name: str) -> Run:
        return sample_run(name) if name in SAMPLES else self.choices[name]

    def take(self, files: Sequence[File]) -> None:
        """Open the runs that these files hold. If one of the user's runs is shown, a new one is compared with it."""
        for run_files in runs_among(files):
            run = run_of_files(run_files)
            before = self.name if self.name in self.runs else None
            first_name = (_folder_name(run_files[0]) or run.name or "run")[:80]
            name, number = first_name, 1
            while name in SAMPLES or (name in self.runs and self.runs[name].parts != run.parts):
                number += 1
                name = f"{first_name} ({number})"
            # A run that is opened again moves to the end, where the newest are.
            runs = {key: kept for key, kept in self.runs.items() if key != name} | {name: run}
            if len(runs) > _MOST_RUNS:
                oldest = next(key for key in runs if key != before)
                workspace().say(f"“{oldest}” was closed, since {_MOST_RUNS} runs are kept.")
                del runs[oldest]
            self.runs, self.choices, self.rank = runs, _with_single_jobs(runs), None
            if before and before != name:
                self.name, self.other = before, name
            else:
                self.name, self.other = name, None

    def choose(self, name: str) -> None:
        """Show this run. If it was the one compared with, the two swap sides."""
        if name == self.other:
            self.other = self.name
        self.name = name
        self.rank = None

    def open(self, run: Run, example: Example) -> None:
        """Make a batch that the scan kept the open batch of the other pages."""
        space = workspace()
        with space.trying():
            space.open(run.opened(example, space.context))
            self.opened = example, space.batch.name


def _folder_name(file: File) -> str:
    """Return the name of the folder that a file came from. A browser tells it only if the whole folder was chosen."""
    return file.path.resolve().parent.name if file.path else PurePosixPath(file.name).parent.name


def _with_single_jobs(runs: dict[str, Run]) -> dict[str, Run]:
    """Add each job as a run, so that a scan can be compared with the one it superseded, or one epoch with another."""
    choices = dict(runs)
    for run in runs.values():
        summary = run.to_dict()
        for job in (*summary["jobs"], *summary["superseded"]):
            choices[format_job(job)] = run.job(job["id"])
    return choices


def run_panel(heading: DataHeading) -> None:
    space = workspace()
    state = space.page_state("run", RunState)
    if files := space.inbox.pop("Run", ()):
        # Filed under the uploader, a refusal stays in sight until the next upload.
        space.messages.placed.add("run-upload")
        with space.trying("run-upload"):
            state.take(files)
    st.html(_STYLE)
    runs = [state.run(name) for name in (state.name, state.other) if name]
    summaries = [run.to_dict() for run in runs]
    sizes = [f"{batches(summary['batches'])}, {pluralize(summary['tokens'], 'token')}" for summary in summaries]
    heading.name(" and ".join(name for name in (state.name, state.other) if name), " · ".join(sizes))
    _controls(state, runs)
    labels = ["A: ", "B: "] if len(runs) > 1 else [""]
    st.html("".join(map(_verdict_html, labels, runs, summaries)))
    left, right = st.columns([4, 7], gap="medium")
    with left:
        filtered = [_of_rank(run, summary, state.rank) for run, summary in zip(runs, summaries, strict=True)]
        if state.rank is not None:
            widgets.heading(f"On rank {state.rank}", "the verdict above covers all ranks")
        if len(runs) > 1:
            _changes(*filtered)
        else:
            _cards(state, runs[0], filtered[0])
    with right:
        _timeline(state, runs)
        if len(runs) == 1:
            widgets.show_figures(format_figures(filtered[0]))
        _gaps(summaries)
    width = max(run.tally.series.width for run in runs)
    widgets.heading("Over the steps", f"a point is the mean of up to {width:,} steps" if width > 1 else "")
    widgets.chart(steps_figure(runs, state.rank), "run-steps", toolbar=False)
    if any(summary["samples"] for summary in summaries):
        sentences = [label + " ".join(sample_lines(summary)) for label, summary in zip(labels, summaries, strict=True)]
        widgets.heading("Samples", " ".join(sentences))
        widgets.chart(samples_figure(runs), "run-samples", toolbar=False)
    if any(len(run.tally.series.ranks) > 1 for run in runs):
        widgets.heading("By rank", "a step waits for the rank with the most work")
        widgets.chart(ranks_figure(runs), "run-ranks", toolbar=False)


def _examples(run: Run, rank: int | None) -> dict[str, list[Example]]:
    """Return each rule's examples on one rank. The run's own tally keeps only the first and the worst of all ranks."""
    if rank is None:
        return run.tally.examples
    by_rule: dict[str, list[Example]] = {}
    for part in run.parts:
        for rule, examples in part.tally.examples.items():
            if on_rank := [example for example in examples if example.place.rank == rank]:
                by_rule[rule] = sorted([*by_rule.get(rule, ()), *on_rank], key=lambda example: example.place)
    return by_rule


def _of_rank(run: Run, summary: Summary, rank: int | None) -> Summary:
    """Narrow a summary's figures and findings to one rank. A run that lacks the rank has checked nothing on it."""
    if rank is None:
        return summary
    figures = next((figures for figures in summary["ranks"] if figures["rank"] == rank), None)
    if figures is None:
        return summary | dict.fromkeys((*RATIOS, "truncated_answers", "attention_flops")) | _NOTHING_CHECKED
    return summary | figures | {"findings": findings_of_rank(summary, figures, _examples(run, rank))}


def _controls(state: RunState, runs: Sequence[Run]) -> None:
    names = [*state.choices, *SAMPLES]
    others, ranks = [name for name in names if name != state.name], sorted(runs[0].tally.series.ranks)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Run", names, names.index(state.name), width=_RUN_WIDTH, **widgets.bound("run-a", state.name, state.choose)
        )
        st.selectbox(
            "Compare with",
            [None, *others],
            [None, *others].index(state.other),
            lambda name: name or "Nothing",
            placeholder="Nothing",
            width=_RUN_WIDTH,
            **widgets.bound("run-b", state.other, lambda name: setattr(state, "other", name)),
        )
        if len(ranks) > 1:
            st.selectbox(
                "Rank",
                [None, *ranks],
                [None, *ranks].index(state.rank),
                lambda rank: "All" if rank is None else str(rank),
                placeholder="All",
                width=110,
                **widgets.bound("run-rank", state.rank, lambda rank: setattr(state, "rank", rank)),
            )
        with st.container(key="run-drop-files", width="stretch"):
            widgets.uploader("A saved run's files", "run", help=_UPLOAD_HELP)
        with st.container(key="run-drop-folder", width="stretch"):
            widgets.uploader("Or its folder", "run-folder", whole_folder=True, help="The run takes the folder's name.")
        stem = widgets.file_stem(state.name)
        widgets.download("Report", lambda: run_report(*runs), f"{stem}.html", key="run-report")
        widgets.download("JSON", lambda: json.dumps(runs[0].to_dict()), f"{stem}.json")


def _verdict_html(label: str, run: Run, summary: Summary) -> str:
    made_up = " <span>The data is made up.</span>" if run.name in SAMPLES else ""
    if run.passed(strict=True):
        css_class = "sv-yes"
    elif run.is_faulty():
        css_class = "sv-error"
    else:
        css_class = "sv-warning"
    return f'<p class="sv-verdict {css_class}"><b>{label}{html.escape(headline(summary))}.</b>{made_up}</p>'


def _cards(state: RunState, run: Run, summary: Summary) -> None:
    examples = _examples(run, state.rank)
    if state.rank is not None and not summary["findings"]:
        st.caption("No batch of this rank has a finding.")
    for finding in summary["findings"][:_MOST_CARDS]:
        fix = f"<br><span><b>Fix:</b> {message_html(finding['fix'])}</span>" if finding["fix"] else ""
        with st.container(gap="xsmall"):
            st.html(
                f'<p class="sv-finding sv-{finding["severity"]}"><b>{finding["severity"].title()}</b> '
                f"<code>{html.escape(finding['rule'])}</code><br><b>{html.escape(format_extent(finding, summary))}</b> "
                f"{message_html(finding['message'])}{fix}</p>"
            )
            if kept := examples.get(finding["rule"]):
                st.button(
                    "Open the worst batch",
                    f"run-worst-{finding['rule']}",
                    icon=":material/center_focus_strong:",
                    on_click=state.open,
                    args=(run, worst([example for example in kept if example.dump] or kept)),
                )
    if (more := len(summary["findings"]) - _MOST_CARDS) > 0:
        st.caption(f"The JSON and the report hold {more:,} more.")


def _changes(a: Summary, b: Summary) -> None:
    lines = differences(a, b) or ["Neither has a finding, and their figures are alike."]
    st.html(f'<ul class="sv-changes">{"".join(f"<li>{html.escape(line)}</li>" for line in lines)}</ul>')


def _gaps(summaries: Sequence[Summary]) -> None:
    for side, summary in zip("AB", summaries, strict=False):
        if lines := "".join(f"<br><span>{message_html(line)}</span>" for line in gaps(summary)):
            where = f" in {side}" if len(summaries) > 1 else ""
            st.html(f'<p class="sv-finding"><b>Not checked, or assumed{where}</b>{lines}</p>')


def _timeline(state: RunState, runs: Sequence[Run]) -> None:
    """Draw the findings over the steps. A click opens that batch or, if it was not kept, the nearest that was."""
    space = workspace()
    opened = state.opened[0] if state.opened and state.opened[1] == space.batch.name else None
    # A new key clears Plotly's selection, so that the next click is never taken for an unselect.
    key = f"run-findings-{space.revision}"

    def clicked() -> None:
        for point in st.session_state[key]["selection"]["points"][:1]:
            lane = lanes_of(runs)[int(point["y"])]
            kept = [example for example in lane.examples if example.dump and state.rank in (None, example.place.rank)]
            if "customdata" in point:
                state.open(runs[lane.side], lane.examples[int(point["customdata"][1])])
            elif kept:
                nearest = min(kept, key=lambda example: abs(example.place.step - point["x"]))
                state.open(runs[lane.side], nearest)
                space.say(f"Only the diamonds were kept whole. The nearest, of step {nearest.place.step:,}, is open.")

    with st.container(horizontal=True, vertical_alignment="center", key="run-links"):
        if opened:
            widgets.heading(f"Batch {opened.place.step:,} is open")
            for title in ("Doctor", "Layout", "Mask", "Positions"):
                st.page_link(widgets.script_of(title), label=title, icon=":material/arrow_forward:")
        else:
            widgets.heading("Findings", "click a diamond to open that batch on the other pages")
    figure = findings_figure(runs, state.rank, opened)
    widgets.chart(figure, key, toolbar=False, on_select=clicked, selection_mode="points")
