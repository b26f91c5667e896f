"""A whole system in one module, from outside the package: lists of ids, laid end to end."""

from pydantic import Field

from seqviz.checks.rule import Hit, rule
from seqviz.core.batch import Batch
from seqviz.core.config.schema import Spec
from seqviz.core.layout import Document, Kind, Loss, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.registry import Packer, System
from seqviz.core.validation.fields import Count, StrictModel

WORD = Kind(Modality.TEXT, "word", "token")


class Options(StrictModel):
    bos_token_id: Count | None = None
    bidirectional: bool = False


class Schema(Spec):
    options: Options = Options()
    samples: tuple[tuple[Count, ...], ...] = Field(min_length=1)


def pack(spec, context):
    mode = Mode.FULL if spec.options.bidirectional else Mode.CAUSAL

    def document(ids):
        trained = Segment(WORD, len(ids) - 1, loss=Loss.CROSS_ENTROPY, ids=ids[:-1])
        last = Segment(WORD, 1, Placement(), first=len(ids) - 1, ids=ids[-1:])
        return Document([Split(mode, [trained, last])])

    return Batch(layout=build_layout([document(ids) for ids in spec.samples], next_token_labels=True))


@rule("toy-unlucky-id", "warning", topic="layout")
def unlucky(case):
    yield Hit(case.ids == 13, lambda at: f"The id at {at} is 13.", "Use another.")


SYSTEM = System(name="toy", packers={"toy": Packer(Schema, pack)}, rules=(unlucky,))
