"""Positions are read from any form of rotary embedding, and compared with the grid that the table was made from."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import seqviz
from seqviz.figures.views.positions import Positions, sequence_picture
from seqviz.tracing.positions import with_positions
from seqviz.tracing.rotary import RotaryReader
from tests.tracing.plain import WIDTH, Attention, Model, packed, within


class Watching(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.reader = RotaryReader()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.reader.torch_call(getattr(func, "__name__", ""), args, kwargs or {}, result)
        return result


def read(make_query, token_axis=-2):
    with Watching() as watching:
        query = make_query()
    return watching.reader.positions_of(query, token_axis)


def grid(*axes):
    return torch.cartesian_prod(*(torch.tensor(axis, dtype=torch.float32) for axis in axes)).reshape(-1, len(axes)).T


def angles_of(positions, pairs=8, theta=10_000.0):
    """[tokens, axes × pairs]: each axis has its own run of frequencies."""
    return torch.cat([torch.outer(axis, theta ** -(torch.arange(pairs) / pairs)) for axis in positions], -1)


def halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-second, first], -1) * torch.cat([sin, sin], -1)


def interleaved(x, cos, sin):
    turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (turned * sin.repeat_interleave(2, -1) * 1.5 + x * cos.repeat_interleave(2, -1) * 1.5).to(x.dtype)


def written(x, cos, sin):
    out = torch.empty_like(x)
    out[..., ::2] = x[..., ::2] * cos - x[..., 1::2] * sin
    out[..., 1::2] = x[..., ::2] * sin + x[..., 1::2] * cos
    return out


def as_complex(x, cos, sin):
    table = torch.complex(cos.float(), sin.float())
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * table).flatten(-2)


def matrices(x, cos, sin):
    table = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))[None, None]
    pairs = x.unflatten(-1, (-1, 1, 2))
    return (table[..., 0] * pairs[..., 0] + table[..., 1] * pairs[..., 1]).flatten(-2)


def summed_matrices(x, cos, sin):
    table = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))[None, None]
    return (table * x.unflatten(-1, (-1, 1, 2))).sum(-1).flatten(-2)


def partly(x, cos, sin):
    return torch.cat([halves(x, cos, sin), x[..., :4]], -1)


GRIDS = {
    "text": grid([0, 1, 2, 3, 4, 0, 1, 2]),
    "a decode step": grid([517]),
    "an image": grid([0, 1, 2], [0, 1, 2, 3, 4]),
    "centred": grid([0], [-2, -1, 0, 1], [-3, -2, -1, 0, 1, 2]),
    "a late clip": grid([40, 41, 42], [0, 1], [0, 1, 2]),
    "a caption on the first axis": grid([1, 2, 3], [0], [0]),
    "four axes": grid([0, 10], [0, 1], [0, 1, 2], [0]),
    "fractions": grid([0, 0.75, 1.5], [0, 1], [0, 1]),
}


@pytest.mark.parametrize("beforehand", [False, True])
@pytest.mark.parametrize("rotate", [halves, interleaved, written, as_complex, matrices, summed_matrices, partly])
@pytest.mark.parametrize("name", GRIDS)
def test_every_form_of_rotation(name, rotate, beforehand):
    positions = GRIDS[name]

    def table():
        angles = angles_of(positions)
        return angles.cos(), angles.sin()

    ready, x = table(), torch.randn(1, 2, positions.shape[1], 16 * len(positions))
    found = read(lambda: rotate(x, *(ready if beforehand else table())))
    assert found[:, 0].tolist() == positions.tolist()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-20, 60), st.integers(2, 7)), min_size=1, max_size=4),
    st.sampled_from([4, 8, 22, 28]),
    st.sampled_from([256.0, 2_000.0, 10_000.0, 1e6]),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
)
def test_a_table_from_beforehand_in_any_precision(axes, pairs, theta, dtype):
    positions = grid(*(range(start, start + size) for start, size in axes))
    angles = angles_of(positions, pairs, theta)
    cos, sin = angles.cos().to(dtype).float(), angles.sin().to(dtype).float()
    x = torch.ones(1, 2, len(cos), 2 * cos.shape[1])
    assert read(lambda: halves(x, cos, sin))[:, 0].tolist() == positions.tolist()


def test_interleaved_axes_are_exact_in_bf16_far_from_zero():
    positions = grid([15_007, 15_008.2, 15_009.4], [0, 1], [0, 1, 2])

    def query():
        angles = ((5e6 ** -(torch.arange(12) / 12))[None, :, None] @ positions[:, None]).transpose(1, 2)
        mixed = angles[0]
        mixed[:, 1:9:3], mixed[:, 2:9:3] = angles[1, :, 1:9:3], angles[2, :, 2:9:3]
        return halves(torch.ones(2, 18, 24).bfloat16(), mixed.cos().bfloat16(), mixed.sin().bfloat16())

    assert read(query)[:, 0].tolist() == positions.tolist()


def test_streams_that_are_rotated_apart_or_not_at_all():
    image, text = angles_of(GRIDS["centred"]), angles_of(torch.arange(3.0, 6).expand(3, -1))

    def query():
        parts = [halves(torch.ones(1, 2, len(angles), 48), angles.cos(), angles.sin()) for angles in (text, image)]
        return torch.cat([torch.ones(1, 2, 2, 48), *parts], 2).transpose(1, 2).contiguous()

    found = read(query, token_axis=1)[:, 0]
    assert np.isnan(found[:, :2]).all() and found[:, 2:5].tolist() == [[3, 4, 5]] * 3
    assert found[:, 5:].tolist() == GRIDS["centred"].tolist()


def test_a_table_for_each_axis_and_positions_for_each_row():
    positions = torch.stack([GRIDS["an image"], GRIDS["an image"] + 2], 1)  # [axes, rows, tokens]

    def query():
        tables = [axis[:, None, :, None] * 0.1 ** torch.arange(4) for axis in positions]
        return torch.cat([halves(torch.ones(2, 3, 15, 8), angles.cos(), angles.sin()) for angles in tables], -1)

    assert read(query).tolist() == positions.tolist()


def test_what_is_no_rotation_gives_no_positions():
    x, gate = torch.randn(1, 2, 6, 8), torch.rand(6, 8)
    assert read(lambda: x * gate + x.flip(-1) * (1 - gate)) is None
    angles = torch.rand(6, 4) * 6
    assert read(lambda: halves(x, angles.cos(), angles.sin())) is None
    angles = angles_of(grid(range(6)), 4)
    assert read(lambda: halves(x, angles.cos(), angles.sin()) @ torch.eye(8)) is None


def test_the_meta_device():
    with torch.device("meta"):
        x, positions = torch.ones(1, 2, 6, 16), torch.arange(6.0)[None]
        assert read(lambda: halves(x, angles_of(positions).cos(), angles_of(positions).sin())) is None


def test_a_trace_reads_a_table_from_beforehand():
    angles = angles_of(torch.arange(64.0)[None], WIDTH // 4)
    cos, sin = angles.cos(), angles.sin()

    def kernel(q, k, v, positions):
        """It ignores the batch's positions."""
        q, k = (halves(x, cos[3 : 3 + x.shape[2]], sin[3 : 3 + x.shape[2]]) for x in (q, k))
        return F.scaled_dot_product_attention(q, k, v, within(positions))

    model = Model(Attention(kernel))
    model.forward = lambda input_ids, position_ids, labels: model.blocks[0](model.tokens(input_ids), position_ids)
    traced = seqviz.trace(model, packed())
    assert traced.position_basis == "measured" and traced.view.positions.values.tolist() == [list(range(3, 23))]


def test_bert_given_position_ids():
    pytest.importorskip("transformers")
    batch = {"input_ids": torch.arange(10, 22)[None], "position_ids": torch.arange(12)[None]}
    traced = seqviz.trace({"model_type": "bert", "num_hidden_layers": 1, "is_decoder": False}, batch)
    assert traced.view.positions.values.tolist() == [list(range(12))] and traced.position_basis == "measured"
    assert "positions-do-not-advance" not in {finding.rule for finding in seqviz.check(traced)}


@pytest.mark.parametrize(
    ("axes", "names"), [(2, ["height", "width"]), (5, ["axis 0", "axis 1", "axis 2", "axis 3", "axis 4"])]
)
def test_any_number_of_axes_is_drawn(axes, names):
    layout = with_positions(seqviz.pack(packed()).layout, np.arange(axes * 20.0).reshape(axes, 20), True)
    picture = sequence_picture([Positions(layout)] * 2, (0, 20), 800, by_segment=True)
    titles = [
        axis["title"]["text"] for key, axis in picture.layout.items() if key.startswith("yaxis") and "title" in axis
    ]
    assert titles == names * 2
