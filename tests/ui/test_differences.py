"""Doctor draws how a saved trace differs from its samples alone."""

import seqviz
from tests.checks.planted_steps import compared
from tests.ui.tab import Tab


def test_doctor_draws_a_saved_comparison(tmp_path):
    seqviz.save(compared("alone", 7), path := tmp_path / "traced.safetensors")
    text = Tab().upload((path.name, path.read_bytes())).go("Doctor").text
    assert "Against each sample alone" in text and "red is more than rounding" in text
    assert "sample-differs-alone" in text
