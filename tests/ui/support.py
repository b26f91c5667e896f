"""Running the pages' Python side, without a browser."""

from streamlit.testing.v1 import AppTest

from tests.support import ROOT

PAGES = sorted(f"pages/{path.name}" for path in (ROOT / "pages").glob("*.py"))


def start(**parameters):
    app = AppTest.from_file(str(ROOT / "app.py"), default_timeout=120)
    app.query_params.update(parameters)
    return app.run()


def shown(app):
    assert not app.exception
    return " ".join(element.proto.body for element in app.get("html"))
