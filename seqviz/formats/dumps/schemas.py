"""The stored form of layouts and masks. Validating one builds the value that it describes.

A file can build only the classes that a model here names in `builds`. When one of those classes gains a field, add it
to its model with a default, so that older files still open. `records.written` writes these forms.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from seqviz.core.layout import Kind, Layout, Modality
from seqviz.core.layout.comparison import ComparedWith, OutputComparison
from seqviz.core.layout.measured_loss import MeasuredLoss
from seqviz.core.layout.parts import UNFRAMED, Ids
from seqviz.core.layout.table import Segments, Slices, Splits
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.masks.staleness import Staleness
from seqviz.core.masks.windows import Grid, Window

NO_IDS, RANGE_OF_IDS, LISTED_IDS = range(3)
"""How one segment's ids or labels are stored."""

Int = Annotated[int, Field(gt=-(2**63), lt=2**63)]
Number = Int | Annotated[float, Field(gt=-(2**63), lt=2**63)]

_CAMERA_LABEL = re.compile(r"(.*)camera (\d{1,4})")


class Stored(BaseModel):
    """Plain data from a file. Validate it with the file's arrays, by key, as the `context`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class _ArrayKey(Stored):
    array: str


def _array_of(dtype_kinds: str) -> AfterValidator:
    """Replace an array's key with the array, whose dtype must be of one of these NumPy kinds."""

    def look_up(key: _ArrayKey, info: ValidationInfo) -> NDArray[Any]:
        arrays: Mapping[str, NDArray[Any]] = info.context or {}
        if key.array not in arrays or arrays[key.array].dtype.kind not in dtype_kinds:
            raise ValueError(f"array {key.array} is missing, or has the wrong dtype")
        return arrays[key.array]

    return AfterValidator(look_up)


IntArray = Annotated[_ArrayKey, _array_of("i")]
BoolArray = Annotated[_ArrayKey, _array_of("b")]
_ByteArray = Annotated[_ArrayKey, _array_of("u")]
_NumberArray = Annotated[_ArrayKey, _array_of("iuf")]
_AnyArray = Annotated[_ArrayKey, _array_of("biuf")]


class _Words(Stored):
    """An array of strings, as its distinct words and each entry's index into them."""

    words: list[str]
    codes: IntArray


def _word_array(stored: Any) -> NDArray[Any]:
    return np.array(stored.words, dtype=object)[stored.codes]


class _Contents(Stored):
    """The segments' ids or labels: how each is stored, its offset into the values, and the values."""

    contents: tuple[IntArray, IntArray, IntArray]


def _ids_by_segment(stored: Any) -> tuple[Ids | None, ...]:
    forms, edges, values = stored.contents
    ids: list[Ids | None] = []
    for form, part in zip(forms.tolist(), np.split(values, edges[1:-1]), strict=False):
        if form == NO_IDS:
            ids.append(None)
        elif form == RANGE_OF_IDS:
            ids.append(range(*part))
        else:
            ids.append(part)
    return tuple(ids)


class _KindFields(Stored):
    modality: Modality
    label: str
    unit: str
    grid: bool
    role: str
    camera: Annotated[int, Field(ge=0, lt=2**31)] | None
    context_name: str
    shape_known: bool


class _Kind(Stored):
    kind: _KindFields

    @field_validator("kind", mode="before")
    @classmethod
    def _migrate_version_1(cls, stored: Any) -> Any:
        """Version 1 listed five fields. It kept a camera only in the label, and an unknown shape only in the unit."""
        if not isinstance(stored, list):
            return stored
        modality, label, unit, grid, role = stored
        camera = _CAMERA_LABEL.fullmatch(label) if grid else None
        return {
            "modality": modality,
            "label": label,
            "unit": unit,
            "grid": grid,
            "role": role,
            "camera": int(camera[2]) if camera else None,
            "context_name": camera[1].strip() if camera else "",
            "shape_known": modality in UNFRAMED or unit != "token",
        }


class _Record(Stored):
    """A dataclass, stored as `{"record": its class's name, "fields": {...}}`."""

    builds: ClassVar[type]

    @model_validator(mode="wrap")
    @classmethod
    def _build(cls, stored: Any, validate: Any) -> Any:
        match stored:
            case {"record": name, "fields": fields} if name == cls.builds.__name__:
                return cls.builds(**validate(fields).arguments())
        raise ValueError(f"this is not a {cls.builds.__name__}")

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments for `builds`."""
        return dict(self)


class _Segments(_Record):
    builds = Segments

    start: IntArray
    length: IntArray
    sample: IntArray
    split: IntArray
    kind: IntArray
    modality: IntArray
    item: IntArray
    first: IntArray
    height: IntArray
    width: IntArray
    loss: IntArray
    timestep: _NumberArray
    weight: _NumberArray
    content: IntArray
    clock: _NumberArray
    offset: IntArray
    step: IntArray
    rate: _NumberArray
    base_rate: _NumberArray
    corner: IntArray
    diagonal: BoolArray


class _Splits(_Record):
    builds = Splits

    start: IntArray
    length: IntArray
    mode: IntArray
    document: IntArray
    name: Annotated[_Words, AfterValidator(_word_array)]


class _Slices(_Record):
    builds = Slices

    values: IntArray | None
    edges: IntArray


_Ids = _Slices | Annotated[_Contents, AfterValidator(_ids_by_segment)]


class _MeasuredLoss(_Record):
    builds = MeasuredLoss

    targets: IntArray
    weights: _NumberArray
    may_be_zero: BoolArray
    problem: str
    normalisation: str
    division_fault: str
    unreached_keys: tuple[str, ...]
    is_diffusion: bool = False


class _OutputComparison(_Record):
    builds = OutputComparison

    against: ComparedWith
    modules: tuple[str, ...]
    differences: _NumberArray
    tolerances: _NumberArray
    is_result: BoolArray
    is_pooled: BoolArray
    problem: str
    loss_problem: str
    loss_with_padding: tuple[()] | tuple[float, float]
    loss_of_samples: tuple[()] | tuple[float, float]


class StoredLayout(_Record):
    builds = Layout

    segments: _Segments
    splits: _Splits
    document_lens: IntArray
    row_lens: IntArray
    kinds: tuple[Annotated[_Kind, AfterValidator(lambda stored: Kind(**dict(stored.kind)))], ...]
    ids: _Ids
    labels: _Ids | None
    position_rows: Int
    float_positions: bool
    given_positions: _AnyArray | None
    text_positions: _AnyArray | None = None
    position_dtype: str = ""
    inferred: bool = False
    measured_loss: _MeasuredLoss | None = None
    loss_is_known: bool = True
    comparisons: tuple[_OutputComparison, ...] = ()


class _Window(_Record):
    builds = Window

    name: str
    lo: IntArray
    hi: IntArray
    dilation: Int = 1


class _Grid(_Record):
    builds = Grid

    axes: tuple[_Window, ...]


class _Bitmaps(_Record):
    builds = Bitmaps

    bits: _ByteArray
    width: Int


class _Blocks(_Record):
    builds = Blocks

    q0: IntArray
    q1: IntArray
    k0: IntArray
    k1: IntArray
    diagonal: IntArray
    floor: IntArray | None = None
    reason: IntArray
    grid: IntArray
    q_origin: IntArray
    k_origin: IntArray
    grids: tuple[_Grid | _Bitmaps, ...] = ()

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        if self.floor is None:
            # Older files have no floor. This one is below every pair of its block.
            arguments["floor"] = -arguments["q1"]
        return arguments


class StoredMask(_Record):
    builds = Mask

    length: Int
    blocks: _Blocks
    first_query: Int = 0


class StoredStaleness(_Record):
    builds = Staleness

    faults: IntArray
    exhaustive: bool
