"""The app draws a saved batch's system pages and panels as it draws the original's."""

import pytest

import seqviz
from seqviz.formats.files import File
from seqviz.ui.gallery import samples
from seqviz.ui.state.uploads import take_files
from tests.formats.released.test_released import FOLDER
from tests.ui.support import shown, start


def drawn(path, page):
    app = start()
    take_files(app.session_state["workspace"], [File(path.name, path.read_bytes())])
    app.session_state["workspace"].choices["positions"] = "Clocks"
    app.switch_page(f"pages/{page}.py").run()
    assert shown(app) and not app.error and not app.info
    charts = [chart.proto.spec for chart in app.get("plotly_chart")]
    assert charts
    return charts, [element.value for element in app.markdown]


@pytest.mark.parametrize(
    ("key", "page"),
    [
        ("supertokens-training", "Supertokens"),
        ("supertokens-training", "Positions"),
        ("tiny-video-with-actions", "Runtime"),
        ("bagel-tiny", "Interleaved"),
    ],
)
def test_a_saved_sample(key, page, tmp_path):
    seqviz.save(original := samples()[key].file.path, saved := tmp_path / "saved.safetensors")
    assert drawn(saved, page) == drawn(original, page)


def test_a_version_1_snapshot_of_supertokens():
    stored = FOLDER / "snapshot-1-of-supertokens.safetensors"
    assert drawn(stored, "Supertokens") == drawn(stored.with_suffix(".yaml"), "Supertokens")
    assert "3 latent fps" in drawn(stored, "Positions")[0][0]
