"""One config, written cleanly in each syntax."""

import pytest

from seqviz import SeqvizError
from tests.systems.cosmos.importers.support import opened

CLEAN = {
    "yaml": """\
name: Café
options:
  latent_patch_size: 2
  position_embedding_type: unified_3d_mrope
  enable_fps_modulation: true
  unified_3d_mrope_temporal_modality_margin: 10000
samples:
  - text: "Stir, then pour # slowly // twice,]"
    vision:
      latent: [2, 4, 4]
      fps: 24
      condition_frames: [0]
""",
    "json": """\
{
  "name": "Café",
  "options": {
    "latent_patch_size": 2,
    "position_embedding_type": "unified_3d_mrope",
    "enable_fps_modulation": true,
    "unified_3d_mrope_temporal_modality_margin": 10000
  },
  "samples": [{
    "text": "Stir, then pour # slowly // twice,]",
    "vision": {
      "latent": [2, 4, 4],
      "fps": 24,
      "condition_frames": [0]
    }
  }]
}
""",
    "toml": """\
name = "Café"
[options]
latent_patch_size = 2
position_embedding_type = "unified_3d_mrope"
enable_fps_modulation = true
unified_3d_mrope_temporal_modality_margin = 10000
[[samples]]
text = "Stir, then pour # slowly // twice,]"
[samples.vision]
latent = [2, 4, 4]
fps = 24
condition_frames = [0]
""",
}
each_syntax = pytest.mark.parametrize("syntax", CLEAN)


def problems(content, name="f"):
    with pytest.raises(SeqvizError) as error:
        opened(content, name)
    return error.value.problems


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1
