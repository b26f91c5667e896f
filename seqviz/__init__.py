"""The debugger for sequence packing. docs/reference/python.md describes everything that is public."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from seqviz.core.batch import Batch
from seqviz.core.config.config import Config
from seqviz.core.display import RENDERERS
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.lazy import import_on_first_use
from seqviz.core.masks import Mask
from seqviz.core.registry import resolve
from seqviz.formats.opening import pack, read_config
from seqviz.formats.storing import save
from seqviz.systems import register_built_in

if TYPE_CHECKING:
    from seqviz import audio, bagel, cosmos, figures, padding, rules, scanning, testing, token_rows
    from seqviz.analysis.planning import Plan, plan
    from seqviz.checks import Findings, NotRun, check
    from seqviz.figures.transcripts.transcript import Transcript, transcript
    from seqviz.scanning import Run, ScanCallback, scan, watch
    from seqviz.tracing import Recording, record, trace
    from seqviz.ui.showing import show
else:
    __getattr__, __dir__ = import_on_first_use(
        __name__,
        {
            "Findings": "seqviz.checks:Findings",
            "NotRun": "seqviz.checks:NotRun",
            "Plan": "seqviz.analysis.planning:Plan",
            "Recording": "seqviz.tracing:Recording",
            "Run": "seqviz.scanning:Run",
            "ScanCallback": "seqviz.scanning:ScanCallback",
            "Transcript": "seqviz.figures.transcripts:Transcript",
            "audio": "seqviz.audio",
            "bagel": "seqviz.bagel",
            "check": "seqviz.checks:check",
            "cosmos": "seqviz.cosmos",
            "figures": "seqviz.figures",
            "padding": "seqviz.padding",
            "plan": "seqviz.analysis.planning:plan",
            "record": "seqviz.tracing:record",
            "rules": "seqviz.rules",
            "scan": "seqviz.scanning:scan",
            "scanning": "seqviz.scanning",
            "show": "seqviz.ui.showing:show",
            "testing": "seqviz.testing",
            "token_rows": "seqviz.token_rows",
            "trace": "seqviz.tracing:trace",
            "transcript": "seqviz.figures.transcripts:transcript",
            "watch": "seqviz.scanning:watch",
        },
    )

__all__ = [
    "Batch",
    "Config",
    "Finding",
    "Findings",
    "Mask",
    "NotRun",
    "Plan",
    "Recording",
    "Run",
    "ScanCallback",
    "SeqvizError",
    "Transcript",
    "audio",
    "bagel",
    "check",
    "cosmos",
    "figures",
    "pack",
    "padding",
    "plan",
    "read_config",
    "record",
    "rules",
    "save",
    "scan",
    "scanning",
    "show",
    "testing",
    "token_rows",
    "trace",
    "transcript",
    "watch",
]
# `help(seqviz)` and `from seqviz import *` fetch every listed name, and must work without the optional transformers.
if not TYPE_CHECKING and find_spec("transformers") is None:
    __all__.remove("ScanCallback")

register_built_in()
RENDERERS[Batch] = lambda batch: resolve("seqviz.figures.transcripts.notebook:batch_html")(batch)
RENDERERS[Mask] = lambda mask: resolve("seqviz.figures.notebook:mask_html")(mask)
