"""What the Plan page holds. It outlives the open batch, which changes whenever a pack is clicked."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.planning.settings import PlanSettings
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import PRESETS
from seqviz.core.progress import Progress
from seqviz.core.registry import Default
from seqviz.core.validation.messages import validated
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.resources import SAMPLES_FOLDER
from seqviz.ui.state.address import UNLINKED
from seqviz.ui.state.sorting import Kind, kind_of
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.workspace import workspace

T = TypeVar("T")

SOURCES = {"sample": "Sample mix", "files": "Your table", "batch": "Open batch"}
_FIRST_SETTINGS = PlanSettings(budget=45_056, ranks=8)
# A link of the first release gave the settings that differed from the page's, and the page opened on this strategy.
_STRATEGY_OF_LINKS_WITHOUT_ONE = "cosmos"
_SAMPLE_TABLE = Default("plan.sample_table")  # a path in the samples' folder
_NO_TABLE = "That view was of an uploaded table, which no address holds. This is the sample mix; drop the table in."
_QUIET_SECONDS = 0.4  # before a progress bar appears
_REPORT_SECONDS = 0.15  # between its updates


def _first_source() -> str:
    return "sample" if _SAMPLE_TABLE.value() else "batch"


@dataclass
class PlanState:
    """The page's choices, and the results that were computed from them."""

    settings: PlanSettings = _FIRST_SETTINGS
    preset: str | None = None
    source: str = field(default_factory=_first_source)
    files: tuple[File, ...] = ()
    tokenizer_files: TokenizerFiles = field(default_factory=TokenizerFiles)  # which count the captions of `files`
    columns: Sequence[str] = field(default_factory=list)  # of `files`, as the user chose them
    split: str = ""
    summary_rows: str = "auto"
    headers: tuple[str, ...] = ()  # to choose from
    batch: Batch | None = None  # the open batch, as it was before any of its packs was opened
    opened: Batch | None = None  # the pack that was opened last
    marked: tuple[Hashable, int] | None = None  # the plan that it came from, and its number
    problems: tuple[str, ...] = ()  # why the last upload or click came to nothing
    _results: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def choose(self, name: str, value: Any) -> None:
        """Set a field of the planner's settings, or of this state."""
        self.problems = ()
        if name in PlanSettings.model_fields:
            # One strategy's batch size is not another's cap.
            uncapped = {"max_samples": None} if name == "strategy" else {}
            self.settings = self.settings.model_copy(update={name: value, **uncapped})
        else:
            setattr(self, name, value)

    def take(self, files: Sequence[File]) -> None:
        """Plan these uploaded files from now on, and forget how the last ones were read. A tokenizer stays."""
        of_tokenizer = [file for file in files if kind_of(file) is Kind.TOKENIZER]
        self.tokenizer_files = self.tokenizer_files.updated_by(TokenizerFiles.read(of_tokenizer))
        if planned := tuple(file for file in files if file not in of_tokenizer):
            self.files, self.source, self.problems = planned, "files", ()
            self.columns, self.split, self.summary_rows, self.headers = [], "", "auto", ()

    def sources(self) -> list[str]:
        """The keys of `SOURCES` that have something to plan."""
        has_data = {"sample": _SAMPLE_TABLE.value(), "files": self.files, "batch": True}
        return [source for source in SOURCES if has_data[source]]

    def given(self) -> Any:
        """Return the chosen data, in the form that `read_dataset` takes."""
        if self.source == "batch":
            if self.batch is None or workspace().batch is not self.opened:
                self.batch = workspace().batch
            return self.batch
        if self.source == "sample" and (path := _SAMPLE_TABLE.value()):
            return (self.kept("sample", (), lambda: File.at_path(SAMPLES_FOLDER / path)),)
        return self.files

    def kept(self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache a result until its key changes. Only the latest is kept for each name, since a plan may be large."""
        if name not in self._results or self._results[name][0] != key:
            self._results.pop(name, None)
            self._results[name] = key, compute()
        return self._results[name][1]

    def choices(self) -> dict[str, str]:
        """Return the link parameters: the settings that differ from the defaults, and which data is planned."""
        changed = {name: value for name, value in self.settings if value != getattr(_FIRST_SETTINGS, name)}
        changed["preset"] = self.preset
        if self.source == "batch" and workspace().batch is not self.opened:
            changed["data"] = "batch"
        elif self.source == "files":
            changed["data"] = UNLINKED  # no address can hold an uploaded table
        parameters = {f"plan_{name}": str(value) for name, value in changed.items() if value is not None}
        return parameters | {"plan_strategy": self.settings.strategy} if parameters else {}

    def following(self, choices: dict[str, str]) -> "PlanState":
        """Take the settings from a link's parameters, and return this state."""
        if {name: value for name, value in choices.items() if name.startswith("plan_")} == self.choices():
            return self
        given = {name: choices[f"plan_{name}"] for name in PlanSettings.model_fields if choices.get(f"plan_{name}")}
        if any(name.startswith("plan_") for name in choices):
            given.setdefault("strategy", _STRATEGY_OF_LINKS_WITHOUT_ONE)
        try:
            self.settings = validated(PlanSettings, dict(_FIRST_SETTINGS) | given)
        except SeqvizError as error:
            self.problems = tuple(f"The link's plan_{problem}" for problem in error.problems)
            return self
        preset, data = choices.get("plan_preset"), choices.get("plan_data")
        self.preset = preset if preset in PRESETS else None
        if data == "batch":
            self.source = "batch"
        elif data == UNLINKED and self.files:
            self.source = "files"
        else:
            self.source = _first_source()
        self.problems = (_NO_TABLE,) if data == UNLINKED and not self.files else ()
        return self


def plan_state() -> PlanState:
    """Return the tab's state, updated from a link that was just followed and from tables dropped on other pages."""
    space = workspace()
    state = space.page_state("plan", lambda: PlanState().following(space.entry.choices))
    if space.followed:
        state.following(space.entry.choices)
    if tables := space.inbox.pop("Plan", ()):
        state.take(tables)
    return state


def progress_in(slot: DeltaGenerator) -> Progress:
    """Return a progress callback that draws a bar into `slot`. It waits a moment first, so quick work shows none."""
    due = time.monotonic() + _QUIET_SECONDS

    def report(share: float, work: str) -> None:
        nonlocal due
        if time.monotonic() > due:
            slot.progress(min(max(share, 0.0), 1.0), widgets.plain(work))
            due = time.monotonic() + _REPORT_SECONDS

    return report
