"""A browser tab on the app, imitated with AppTest: uploads, the Sources panel, Back and reloads."""

import json
from unittest.mock import patch

from streamlit.testing.v1 import AppTest
from tokenizers import Tokenizer, models, pre_tokenizers

from seqviz.ui.state.address import follow_address
from seqviz.ui.widgets import script_of
from tests.support import ROOT
from tests.ui.support import shown


def json_file(name, data):
    return name, json.dumps(data).encode()


def tokenizer_file(words=("a", "cat", "<eos>")):
    """A tokenizer.json in which "?" is 0, and the words count up from 1."""
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(("?", *words))}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return "tokenizer.json", tokenizer.to_str().encode()


class Tab:
    def __init__(self, page="Home", **parameters):
        self.app = AppTest.from_file(str(ROOT / "app.py"), default_timeout=120).switch_page(script_of(page))
        self.app.query_params.update(parameters)
        self.run()

    @property
    def space(self):
        return self.app.session_state["workspace"]

    @property
    def batch(self):
        return self.space.batch

    @property
    def address(self):
        return dict(self.app.query_params)

    @property
    def text(self):
        return shown(self.app) + " ".join(caption.value for caption in self.app.caption).replace("\\", "")

    @property
    def errors(self):
        return " ".join(error.value for error in self.app.error).replace("\\", "").replace("\u2060", "")

    def run(self, widget=None):
        (widget or self.app).run()
        assert not self.app.exception
        return self

    def go(self, page):
        self.app.switch_page(script_of(page))
        return self.run()

    def click(self, label):
        return self.run(next(button for button in self.app.button if button.label.startswith(label)).click())

    def upload(self, *files, into=""):
        """Drop (name, bytes) pairs on the uploader of this name, or on the page's first."""
        uploaders = self.app.file_uploader if into else self.app.main.file_uploader
        uploader = next(uploader for uploader in uploaders if uploader.key.startswith(into))
        return self.run(uploader.set_value([(name, content, "x/y") for name, content in files]))

    def open_sources(self):
        self.app.session_state["sources"] = True
        return self.run()

    def replace(self, *files):
        return self.open_sources().upload(*files, into="sources")

    def remove(self, source):
        return self.run(self.open_sources().app.button(f"remove-{source}").click())

    def edit(self, text):
        return self.run(self.app.text_area[0].set_value(text))

    def override(self, name, text):
        """Fill in a field of the Doctor's form."""
        self.go("Doctor")
        widgets = [*self.app.text_input, *self.app.selectbox]
        return self.run(next(box for box in widgets if box.key == f"fact-{name}-{self.space.current}").set_value(text))

    def give_role(self, key, role):
        self.go("Home").run(self.app.selectbox(f"role-key-{self.space.current}").select(key))
        return self.run(self.app.selectbox(f"role-{self.space.current}-{key}").select(role))

    def back_to(self, page, address):
        self.app.switch_page(script_of(page))
        self.app.query_params.clear()
        self.app.query_params.update(address)
        with patch("seqviz.ui.shell.tab.went_back_or_forward", return_value=True):
            return self.run()

    def reload(self):
        """Begin a new session, which then gets the earlier one's work, as in ui/shell/tab.py."""
        space, page, address = self.space.copy(), self.space.page, self.address
        self.__init__(page, **address)
        follow_address(space, page, address)
        self.app.session_state["workspace"] = space
        return self.run()
