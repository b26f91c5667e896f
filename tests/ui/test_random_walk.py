"""After any uploads, edits, removals, Back and reloads, a tab equals a fresh one that is given the same sources."""

import json
import random
from dataclasses import dataclass, field, replace

import pytest

from seqviz.formats.files import File
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import Workspace
from tests.support import SAMPLES
from tests.ui.support import PAGES
from tests.ui.tab import Tab, json_file, tokenizer_file

TITLES = ["Home", *(page.removeprefix("pages/").removesuffix(".py").replace("_", " ") for page in PAGES)]
MODEL_CONFIGS = [
    json_file("config.json", {"model_type": "lfm2", "layer_types": ["full_attention", "conv"], "eos_token_id": 3}),
    json_file("config.json", {"model_type": "llama", "num_hidden_layers": 3, "use_cache": True, "pad_token_id": 4}),
    json_file("config.json", {"model_type": "mistral", "sliding_window": 2, "bos_token_id": 1}),
]
TOKENIZERS = [
    (tokenizer_file(), json_file("tokenizer_config.json", {"eos_token": "<eos>"})),
    (tokenizer_file(["cat", "sat", "a", "<pad>"]), json_file("tokenizer_config.json", {"pad_token": "<pad>"})),
    (tokenizer_file(["sat"]),),
]
OVERRIDES = {"pad_token_id": ["2", "4"], "use_cache": ["true", "false"], "attn_implementation": ["sdpa", "eager"]}


@dataclass(frozen=True)
class Given:
    """The walk's own account of what the open batch should be made from. It never reads the app's."""

    file: tuple[str, bytes]
    model_config: tuple[str, bytes] | None = None
    tokenizer: tuple = ()
    overrides: dict = field(default_factory=dict)
    ignores_labels: bool = False

    @property
    def is_config(self):
        return self.file[0].endswith(".yaml")


class Walk:
    def __init__(self, seed):
        self.random, self.files_made = random.Random(seed), 0
        self.tab = Tab()
        self.history = []  # the page, address and sources before each step
        self.given = None
        self.upload_batch()

    def config_text(self):
        samples = [{"prompt": "a cat " * self.random.randint(1, 4), "answer": self.random.randint(1, 9)}] * 2
        return f"layout: tokens\nsamples: {json.dumps(samples)}\n".encode()

    def new_file(self):
        self.files_made += 1
        kind, name = self.random.choice(["config", "dump", "dump", "trace"]), f"file-{self.files_made}"
        if kind == "config":
            return f"{name}.yaml", self.config_text()
        if kind == "trace":
            return json_file(
                f"{name}.json", json.loads((SAMPLES / "trace-hybrid-leak.json").read_bytes()) | {"name": name}
            )
        lengths = [self.random.randint(2, 6) for _ in range(2)]
        ids = [[self.random.randint(1, 4) for _ in range(sum(lengths))]]
        positions = [[position for length in lengths for position in range(length)]]
        return json_file(f"{name}.json", {"input_ids": ids, "labels": ids, "position_ids": positions})

    def upload_anywhere(self, *files):
        self.tab.go(self.random.choice(["Home", "Doctor", "Run"])).upload(*files, into="")

    # The steps

    def upload_batch(self):
        self.given = Given(self.new_file())
        self.tab.go(self.random.choice(["Home", "Run"])).upload(self.given.file)

    def replace_file(self):
        self.given = replace(self.given, file=self.new_file())
        self.tab.replace(self.given.file)

    def upload_model_config(self):
        self.given = replace(self.given, model_config=self.random.choice(MODEL_CONFIGS))
        self.upload_anywhere(self.given.model_config)

    def upload_tokenizer(self):
        self.given = replace(self.given, tokenizer=self.random.choice(TOKENIZERS))
        self.upload_anywhere(*self.given.tokenizer)

    def override(self):
        name = self.random.choice(list(OVERRIDES))
        # Choosing the value that a field already shows is no event.
        shown = str(getattr(self.tab.batch.model_config, name)).lower()
        value = self.random.choice([value for value in OVERRIDES[name] if value != shown])
        self.given = replace(self.given, overrides=self.given.overrides | {name: value})
        self.tab.override(name, value)

    def edit(self):
        if self.given.is_config:
            self.given = replace(self.given, file=(self.given.file[0], self.config_text()))
            self.tab.go("Home").edit(self.given.file[1].decode())
        elif not self.given.ignores_labels:
            self.given = replace(self.given, ignores_labels=True)
            self.tab.give_role("labels", "unused")

    def remove(self):
        given = self.given
        removals = {f"override-{name}": {"overrides": without(given.overrides, name)} for name in given.overrides}
        if given.model_config:
            removals["Model's config"] = {"model_config": None}
        if given.ignores_labels:
            removals["Key roles"] = {"ignores_labels": False}
        if given.tokenizer:
            removals["Tokenizer"] = {"tokenizer": ()}
        if removals:
            source = self.random.choice(list(removals))
            self.given = replace(given, **removals[source])
            self.tab.remove(source)

    def look_on_mask(self):
        self.tab.go("Mask").space.look(q=(1, 3), k=(0, self.tab.batch.layout.length), declared=True, tiles=True)
        self.tab.run()

    def reload(self):
        self.tab.reload()

    def back(self):
        del self.history[-1]  # where this step began
        if self.history:
            page, address, self.given = self.history.pop()
            self.tab.back_to(page, address)

    def step(self):
        self.history.append((self.tab.space.page, self.tab.address, self.given))
        steps = [self.upload_batch, self.replace_file, self.upload_tokenizer, self.look_on_mask, self.reload]
        steps += [self.upload_model_config, self.override, self.edit, self.remove, self.back] * 2
        step = self.random.choice(steps)
        step()
        return step.__name__

    def fresh_workspace(self):
        """Open the sources all at once, in a tab that has seen nothing else."""
        given, space = self.given, Workspace()
        files = [given.file, *given.tokenizer, *([given.model_config] if given.model_config else [])]
        take_files(space, [File(name, content) for name, content in files])
        space.override(given.overrides | ({"keys": {"labels": "unused"}} if given.ignores_labels else {}))
        space.messages.notices.clear()
        return space


def without(values, name):
    return {other: value for other, value in values.items() if other != name}


def contents_of(batch):
    masks = [(layer.basis, layer.kind, layer.mask.count()) for layer in batch.layers or [batch.layer()]]
    return batch.name, batch.to_dict(), batch.model_config, batch.findings, masks


def page_of(tab, title):
    """All that a page shows: its text, tables and pictures."""
    main = tab.go(title).app.main
    shown = [element.proto.body for kind in ("html", "markdown", "caption", "error") for element in main.get(kind)]
    shown += [table.value.to_csv() for table in main.dataframe]
    shown += [chart.proto.spec for chart in main.get("plotly_chart")]
    shown += [box.value for box in (*main.text_area, *main.text_input)]
    for component in main.get("bidi_component"):
        data = json.loads(component.proto.json or "{}")
        shown.append([data.get(part) for part in ("data", "layout", "html")])
    return shown


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_every_page_equals_a_fresh_tabs(seed):
    walk, steps = Walk(seed), []
    for _ in range(25):
        steps.append(walk.step())
        assert walk.tab.errors == "", steps
        assert contents_of(walk.tab.batch) == contents_of(walk.fresh_workspace().batch), steps

    # Compare offers the other open batches, and Mask keeps the user's view. Neither is a source.
    space = walk.tab.go("Mask").space
    space.look(q=None, k=None, declared=False, tiles=False)
    space.entries.by_id = {space.current: space.entry}
    fresh = Tab()
    fresh.app.session_state["workspace"] = walk.fresh_workspace()
    for title in TITLES:
        assert page_of(walk.tab, title) == page_of(fresh, title), (title, steps)
