"""Rules against a dense evaluation, in which Python itself runs the rule's text."""

import ast
import os
import random
from functools import cache, reduce
from types import SimpleNamespace

import numpy as np
import pytest

import seqviz
from seqviz.core.rules.named import NAMED_RULES

CHUNKS = (
    'k.modality == "text" and (q.modality != "text" or k.index <= q.index) '
    'or q.modality == k.modality == "vision" and (k.frame == 0 or 0 <= q.frame // 2 - k.frame // 2 <= 1)'
)
WINDOW = "abs(q.frame - k.frame) <= 1 and abs(q.row - k.row) <= 2 and abs(q.column - k.column) <= 3"
CLIP = {"text": 5, "vision": {"latent": [5, 14, 18], "fps": 10, "condition_frames": [0]}}
NATTEN = [{"window_size": [3, 3, 3]}] * 36
CONFIGS = {
    "clips": {"preset": "cosmos3-nano", "samples": [CLIP | {"action": {"steps": 16, "fps": 10}}, {"text": 3}]},
    "supertokens": {
        "preset": "cosmos3-nano",
        "options": {"video_temporal_causal": True},
        "samples": [CLIP | {"action": {"steps": 16, "fps": 10, "condition_steps": "all"}}],
    },
    "windows": {"preset": "cosmos3-nano", "attention": {"natten_parameter_list": NATTEN}, "samples": [CLIP]},
    "padded": {
        "layout": "tokens",
        "attention": {"sliding_window": 40, "num_sink_tokens": 2},
        "samples": [{"prompt": 100, "answer": 190}, {"prompt": 3, "answer": 9}],
    },
}


@cache
def packed(name):
    if name == "bitmaps":
        index = np.arange(300)
        stripes = (index <= index[:, None]) & (index % 3 == index[:, None] % 3)
        return seqviz.pack({"input_ids": index[None] + 5, "attention_mask": stripes[None, None]})
    return seqviz.pack(CONFIGS.get(name, f"samples/{name}.yaml"))


class ForArrays(ast.NodeTransformer):
    """Rewrites only the syntax that NumPy arrays refuse."""

    def call(self, name, arguments):
        return ast.Call(ast.Name(name, ast.Load()), arguments, [])

    def visit_BoolOp(self, node):
        return self.call(type(node.op).__name__, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return self.call("Not", [node.operand]) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node):
        terms = [self.visit(term) for term in (node.left, *node.comparators)]
        return self.call(
            "And", [ast.Compare(a, [op], [b]) for a, op, b in zip(terms, node.ops, terms[1:], strict=False)]
        )

    def visit_BinOp(self, node):
        self.generic_visit(node)
        divides = isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
        return self.call("ZeroWhereZero", [node, node.right]) if divides else node


def dense(batch, rule, layer=0):
    table = batch.tokens()
    columns = {name: table[name].to_numpy(dtype=str if name == "modality" else float) for name in table}
    names = {
        "q": SimpleNamespace(**{name: values[:, None] for name, values in columns.items()}),
        "k": SimpleNamespace(**columns),
        "base": batch.mask(layer).dense().numpy(),
        "layer": layer,
        "And": lambda *values: reduce(np.logical_and, values),
        "Or": lambda *values: reduce(np.logical_or, values),
        "Not": np.logical_not,
        "min": lambda *values: reduce(np.minimum, values),
        "max": lambda *values: reduce(np.maximum, values),
        "ZeroWhereZero": lambda value, divisor: np.where(divisor == 0, 0, value),
    }
    with np.errstate(all="ignore"):
        allowed = eval(ast.unparse(ForArrays().visit(ast.parse(rule, mode="eval"))), names)
    sample = columns["sample"]
    return (allowed != 0) & (sample == sample[:, None]) & (sample >= 0)


def assert_exact(batch, rule):
    mask, expected = batch.with_mask(rule).mask(), dense(batch, rule)
    assert np.array_equal(mask.dense().numpy(), expected), rule
    assert mask.count() == expected.sum(), rule
    blocks, covered = mask.blocks, np.zeros(expected.shape, dtype=int)
    for q0, q1, k0, k1 in zip(blocks.q0, blocks.q1, blocks.k0, blocks.k1, strict=True):
        covered[q0:q1, k0:k1] += 1
    assert covered.max() <= 1, rule


NUMBERS = ["index", "index", "index", "frame", "frame", "row", "column", "item", "split", "position", "position_w"]


def random_number(rng, depth):
    name = rng.choice(NUMBERS)
    if depth == 0:
        return rng.choice([f"q.{name}", f"k.{name}", f"(q.{name} - k.{name})", f"(k.{name} - q.{name})"])
    a, b = random_number(rng, depth - 1), random_number(rng, rng.randrange(depth))
    constant = rng.choice([2, 3, 7, 32, 130, -4, 0.3])
    operator = rng.choice(["+", "-", "*", "//", "%", "/"])
    return rng.choice(
        [f"({a} {operator} {constant})"] * 3
        + [f"({a} {operator} {b})", f"({a} + {b})", f"abs({a})", f"(-{a})", f"min({a}, {b})", f"max({a}, {b}, 2)"]
        + [f"(({a} % 9 - 4) ** {rng.randrange(4)})"]
    )


def random_rule(rng, depth):
    if depth:
        a, b = random_rule(rng, depth - 1), random_rule(rng, rng.randrange(depth))
        return rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a} or {b})", f"(({a}) == ({b}))"])
    number, comparison = random_number(rng, rng.randrange(3)), rng.choice(["<", "<=", ">", ">=", "==", "!="])
    axis = rng.choice(["frame", "row", "column"])
    return rng.choice(
        [
            f"{number} {comparison} {rng.choice([0, 1, 3, 50, -2])}",
            f"{number} {comparison} {random_number(rng, 1)}",
            f"-1 <= {number} < {rng.choice([2, 20, 150])}",
            f"abs(q.{axis} - k.{axis}) <= {rng.randrange(3)}",
            rng.choice(["base", "base", "k.noisy", "q.modality == k.modality", 'k.modality != "text"']),
        ]
    )


@pytest.mark.parametrize("name", [*CONFIGS, "bitmaps", "multiview-tiny"])
def test_random_rules(name):
    rng = random.Random(name)
    for _ in range(20 * int(os.environ.get("SEQVIZ_FUZZING", "1"))):
        assert_exact(packed(name), random_rule(rng, rng.randrange(3)))


@pytest.mark.parametrize("name", ["clips", "windows", "padded", "bitmaps"])
def test_rules_that_people_write(name):
    for rule in [
        CHUNKS,
        WINDOW,
        f"base and {WINDOW} or k.index == 0",
        "q.column % 2 == k.column % 2 and abs(q.column - k.column) <= 4 and k.frame <= q.frame",
        "0 <= q.index - k.index < 140 and (q.index - k.index) % 2 == 0",
        "base",
        "not base",
        "True",
        "False",
        *(named.text() for named in NAMED_RULES),
    ]:
        assert_exact(packed(name), rule)


def test_a_long_sliding_window_and_a_window_on_a_clip_take_a_few_blocks():
    text = seqviz.pack({"layout": "tokens", "samples": [{"prompt": 100_000, "answer": 100_000}]})
    mask = text.with_mask("0 <= q.index - k.index < 1000").mask()
    assert len(mask.blocks) == 1
    assert mask.count() == sum(min(query + 1, 1000) for query in range(text.layout.length))
    blocks = packed("cosmos-text-to-video-720p").with_mask(f"q.modality == k.modality and {WINDOW}").mask().blocks
    assert len(blocks) == 2
    assert blocks.windowed.sum() == 1


def test_layers_differ_and_those_that_are_alike_share_a_mask():
    rule = "base and (layer % 3 == 2 or layer > 0 and k.index % (2 ** (layer % 3)) == 0 or q.index - k.index < 5)"
    batch = seqviz.pack(CONFIGS["padded"] | {"model": {"num_layers": 6}})
    ruled = batch.with_mask(rule)
    for layer in range(6):
        assert np.array_equal(ruled.mask(layer).dense().numpy(), dense(batch, rule, layer))
    assert ruled.mask(2) is ruled.mask(5)


def test_functions_give_the_mask_of_their_text():
    def with_branches(q, k):
        if k.modality == "text":
            return q.modality != "text" or k.index <= q.index
        return q.modality == k.modality == "vision" and (k.frame == 0 or 0 <= q.frame // 2 - k.frame // 2 <= 1)

    def with_a_table(q, k):
        chunk = np.arange(100) // 2
        behind = chunk[q.frame] - chunk[k.frame]
        vision = (q.modality == "vision") & (k.modality == "vision") & ((k.frame == 0) | np.isin(behind, (0, 1)))
        return (k.modality == "text") & ((q.modality != "text") | (k.index <= q.index)) | vision

    batch = packed("clips")
    for function, has_text in ((with_branches, True), (with_a_table, False)):
        mask = batch.with_mask(function).mask()
        assert np.array_equal(mask.dense().numpy(), dense(batch, CHUNKS))
        assert bool(mask.rule.text) == has_text
    mask = batch.with_mask(lambda q, k, base: base & ~k.noisy & (max(q.row, 2) > -1 * k.row)).mask()
    assert np.array_equal(mask.dense().numpy(), dense(batch, "base and not k.noisy and max(q.row, 2) > -k.row"))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("rule", [CHUNKS, WINDOW, f"base and {WINDOW} or k.index == 0"])
def test_the_exports_run_in_flex_attention(rule):
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    batch = seqviz.pack({"preset": "cosmos3-nano", "samples": [CLIP]})
    mask, length = batch.with_mask(rule).mask(), batch.layout.length
    module = {}
    exec(mask.mask_mod_source(), module)
    from_source = create_block_mask(module["make_mask_mod"](), None, None, length, length, device="cpu")
    query, key, value = torch.randn(3, 1, 1, length, 16, generator=torch.Generator().manual_seed(0))
    allowed = torch.from_numpy(dense(batch, rule))
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=allowed)
    assert torch.equal(mask.to_block_mask().to_dense(), from_source.to_dense())
    with torch.compiler.set_stance("force_eager"):
        for block_mask in (mask.to_block_mask(), from_source):
            torch.testing.assert_close(flex_attention(query, key, value, block_mask=block_mask), expected)
