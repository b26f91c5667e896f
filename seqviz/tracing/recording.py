"""One forward pass, watched."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqviz.core.masks import Blocks
from seqviz.core.masks.algebra import move_tokens
from seqviz.core.run_lengths import Ints, offsets, run_starts
from seqviz.tracing import origins
from seqviz.tracing.flex_strips import flex_in_strips
from seqviz.tracing.frames import watching
from seqviz.tracing.isolation import isolated
from seqviz.tracing.kernels import MULTI_HEAD_ARGUMENTS, SDPA_ARGUMENTS, Kernels, Pairs
from seqviz.tracing.origins import Origins
from seqviz.tracing.positions import Positions, embeds_positions
from seqviz.tracing.rows import Axes, tensors_in
from seqviz.tracing.steps import AutogradEdge, ForwardStep, step_modules
from seqviz.tracing.subject import ModelUnderTest

Purpose = Literal["masks", "gradients", "outputs"]
"""Masks alone; masks and the graph for backward passes; or only the values that come out."""

_SCANS = {"cumsum", "cumprod", "logcumsumexp", "lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"}
_LOOKUPS = {"embedding", "__getitem__"}
WATCHED = {
    "scaled_dot_product_attention",
    "softmax",
    "multi_head_attention_forward",
    "conv1d",
    "cos",
    "polar",
    "nonzero",
}
WATCHED |= _SCANS | _LOOKUPS
# These give no tensor, and are called all the time.
_QUESTIONS = {"size", "dim", "numel", "stride", "is_floating_point", "__len__"}
_PROPERTIES = (Tensor.shape, Tensor.dtype, Tensor.device, Tensor.ndim)
LEFT_OUT_TOWER = "vision or audio tower"
_LEFT_OUT = {
    origins.CROSS_SCORES: "cross-attention",
    origins.DECODER_SCORES: "decoder",
    origins.TOWER_SCORES: LEFT_OUT_TOWER,
}
# The projection on the vocabulary treats each token alone. Past this many logits, dependence is tested before it.
_MOST_LOGITS = 2**24


class _Enough(BaseException):
    """Ends the pass early. A model's own `except Exception` lets it through."""


class Recording(TorchFunctionMode):
    def __init__(self, subject: ModelUnderTest, purpose: Purpose) -> None:
        super().__init__()
        self.rows, self.purpose = subject.rows, purpose
        self.steps: list[ForwardStep] = []
        self.sources: list[AutogradEdge] = []  # where the tokens enter as embeddings
        self.output: tuple[Tensor, Axes] | None = None
        self.positions = Positions(self.rows, subject.inputs.get("position_ids"))
        self.kernel_names: Counter[str] = Counter()
        self.left_out: dict[str, list[str]] = {}  # by kind of attention, the module of each call
        self.other_keys = 0
        self.reads_given_positions = False
        self.routes = False  # whether it picks experts, so that one token's rounding depends on the others
        self.origins = Origins()
        self.subject = subject
        self._kernels, self._step_modules = Kernels(self.rows), step_modules(subject.model)
        self._stack: list[tuple[str, nn.Module]] = []
        self._step: ForwardStep | None = None
        self._kept = np.flatnonzero(~subject.padding)  # the tokens that are left after unpadding
        self._placed: dict[tuple[Any, ...], Blocks] = {}
        self._busy = False  # with our own work, which is not the model's
        self._in_kernel: int | None = None  # the origin of its output

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._busy:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _QUESTIONS or (name == "__get__" and func.__self__ in _PROPERTIES):  # type: ignore[attr-defined]
            return func(*args, **kwargs)
        return self._note_call(func, name, args, kwargs, func(*args, **kwargs))

    def _note_call(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """Record a torch function that has returned. The result is replaced only when the purpose is "gradients"."""
        extra = 0
        self.routes |= name in ("topk", "argmax", "argsort")
        if self._in_kernel is None and (
            name in WATCHED or "flash_attn" in getattr(func, "_qualified_op_name", getattr(func, "_name", ""))
        ):
            if name in _LOOKUPS:
                result = self._looked_up(result, *(args[:2] if name == "embedding" else args[1::-1]))
            else:
                with torch.no_grad():
                    extra = self._called(func, name, args, kwargs, result)
        if self.purpose != "outputs":
            is_on_tokens = bool(args) and bool(self.origins[args[0]] & origins.TOKENS)
            self.positions.torch_call(name, args, kwargs, result, is_on_tokens)
        self.origins.follow(name, args, kwargs, result, extra)
        return result

    def _called(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> int:
        """Gives what the call adds to its result's origin."""
        first = args[0] if args else next(iter(kwargs.values()))
        if name == "scaled_dot_product_attention":
            return self._attended("sdpa", self._kernels.sdpa, dict(zip(SDPA_ARGUMENTS, args, strict=False)) | kwargs)
        if name == "multi_head_attention_forward":
            given = dict(zip(MULTI_HEAD_ARGUMENTS, args, strict=False)) | kwargs
            return self._attended("MultiheadAttention", self._kernels.multi_head, given)
        if name == "softmax":
            return self._softmax(first, args[1] if len(args) > 1 else kwargs.get("dim"))
        if name not in WATCHED:
            schema = getattr(func, "default", func)._schema
            given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
            if "q" in given and "k" in given:
                return self._attended("flash", self._kernels.flash, given | {"query": given["q"], "key": given["k"]})
        elif name == "nonzero":
            if first.shape == (self.rows.total,) and isinstance(result, Tensor):
                kept = result.flatten().cpu().numpy()
                # Offsets are found with the same call, from which tokens start a document.
                self._kept = kept if np.isin(np.flatnonzero(~self.subject.padding), kept).all() else self._kept
        elif name in ("cos", "polar"):
            angles = args[-1] if args else first
            if not self.origins[angles] & origins.TOKENS:
                self.positions.turned(angles)
        elif self._step and first.is_floating_point() and self.origins[first] & origins.TOKENS:
            if name == "conv1d":
                dilation = args[5] if len(args) > 5 else kwargs.get("dilation", 1)
                weight = args[1] if len(args) > 1 else kwargs["weight"]
                self._step.convolved += (weight.shape[-1] - 1) * int(np.max(dilation))
            else:
                self._step.scanned = True
        return 0

    def _softmax(self, scores: Tensor, axis: Any) -> int:
        """Routers and losses call it too, but not on a product of two activations."""
        origin = self.origins[scores]
        kind = origin & origins.SCORES
        if not origin & origins.INPUT and scores.shape[-2:] == (self.rows.width,) * 2 and scores.ndim > 2:
            kind = origins.OWN_SCORES
        if not kind or scores.ndim < 2:
            return 0
        # Each token may also weigh a few things of its own, such as the outputs of earlier layers.
        is_short = isinstance(axis, int) and scores.shape[axis] < self.rows.width
        if kind & origins.OWN_SCORES and is_short and {self.rows.width, self.rows.total} & set(scores.shape):
            return 0
        read = self._kernels.softmax if axis in (-1, scores.ndim - 1) else lambda _: None
        return self._attended("eager", read, {"input": scores}, kind & -kind)

    def _attended(self, kernel: str, read: Callable[[Any], Pairs | None], given: dict[str, Any], kind: int = 0) -> int:
        kind = kind or origins.scores_of(self.origins[given["query"]], self.origins[given["key"]])
        place = self._stack[-1][0] if self._stack else ""
        if kind != origins.OWN_SCORES:
            self.left_out.setdefault(_LEFT_OUT[kind], []).append(place)
            return origins.DECODER * (kind == origins.DECODER_SCORES)
        if self.purpose == "outputs":
            return 0
        self.kernel_names[kernel] += 1
        if (step := self._step) is None:
            if not self.steps or self.steps[-1].module or not self.steps[-1].pieces:
                self.steps.append(ForwardStep(place))
            step = self.steps[-1]
        pairs = None
        # A call in a form that is not foreseen must not end the model's own pass. Its layer is listed as not observed.
        with suppress(RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            pairs = read(given)
        if pairs is None:
            step.unread = True
        else:
            # The one extra key of eager attention is its sink, which is no token.
            self.other_keys = max(self.other_keys, pairs.other_keys * (pairs.other_keys > 1))
            step.pieces.append(pairs)
            self._place(step)
        return 0

    def _place(self, step: ForwardStep) -> None:
        """Calls on parts of the batch are taken to run through it in order, without its padding if that fits."""
        edges = offsets([each.size for each in step.pieces])
        if edges[-1] not in (self.rows.total, len(self._kept)):
            return

        def placed(*pieces: Blocks) -> Blocks:
            if pieces not in self._placed:
                blocks = Blocks.join(*(piece.shifted(at, at) for piece, at in zip(pieces, edges, strict=False)))
                self._placed[pieces] = blocks if edges[-1] == self.rows.total else _padded_again(blocks, self._kept)
            return self._placed[pieces]

        step.attention.append(placed(*(piece.blocks for piece in step.pieces)))
        if any(piece.every_head is not None for piece in step.pieces):
            shared = (piece.blocks if piece.every_head is None else piece.every_head for piece in step.pieces)
            step.every_head[step.attention[-1]] = placed(*shared)
        step.pieces = []

    def _looked_up(self, result: Any, index: Any, table: Any) -> Any:
        """An embedding of the tokens gets a zero added, at which gradients are read."""
        if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32) or table.ndim != 2:
            return result
        if not table.is_floating_point() or self.origins[table] & origins.INPUT:
            return result
        origin = self.origins[index]
        name, module = self._stack[-1] if self._stack else ("", self.subject.model)
        if embeds_positions(name, module) or (origin & origins.POSITIONS and not origin & origins.TOKENS):
            self.positions.looked_up(name, module, index)
        elif origins.is_main(origin) and (origin or not self.sources) and (axes := self.rows.axes(result.shape)):
            return self._as_source(result, axes)
        return result

    def _as_source(self, embedded: Tensor, axes: Axes) -> Tensor:
        if self.purpose != "gradients" or not torch.is_grad_enabled():
            return embedded
        zero = torch.zeros_like(embedded, requires_grad=True)
        self.sources += filter(None, [AutogradEdge.of(zero, axes)])
        return embedded + zero

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def _enter_kernel(self, kind: str, given: dict[str, Any]) -> None:
        with self._unwatched(), torch.no_grad():
            extra = self._attended(kind, self._kernels.flex if kind == "flex" else self._kernels.flash, given)
            self._in_kernel = extra | self.origins[given["query"]] | self.origins[given["key"]]

    def _leave_kernel(self, result: Any) -> None:
        for tensor in tensors_in(result):
            self.origins.add(tensor, self._in_kernel or 0)
        self._in_kernel = None

    def _fused(self, package: str) -> None:
        if self._step:
            self._step.fused.add(package)

    def _hidden(self, value: Any, module: nn.Module | None = None) -> tuple[Tensor, Axes] | None:
        """The first tensor in it that has features for each token of the main sequence."""
        for tensor in tensors_in(value):
            is_own = tensor.is_floating_point() and not tensor.is_nested and origins.is_main(self.origins[tensor])
            if is_own and (axes := self.rows.axes(tensor.shape, isinstance(module, nn.Conv1d | nn.BatchNorm1d))):
                return tensor, axes
        return None

    def _enter(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with self._unwatched():
            self._stack.append((name, module))
            self.positions.handed(name, module, args, kwargs)
            if self._step is None and module in self._step_modules:
                self._step = ForwardStep(name, module, self._step_modules[module])
                self.steps.append(self._step)
                if hidden := self._hidden((args, kwargs), module):
                    self._step.start = AutogradEdge.of(*hidden)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        with self._unwatched():
            self._stack.pop()
            if (step := self._step) is None or step.module is not module:
                return
            self._step = None
            if hidden := self._hidden(output, module):
                step.end = AutogradEdge.of(*hidden)
                if self.purpose == "outputs":
                    step.sums = self.rows.by_token(*hidden).detach().abs().sum(1, dtype=torch.float32)
                if step.end or self.origins[hidden[0]] & origins.TOKENS:
                    self.output = hidden

    def _before_head(self, head: nn.Module, args: tuple[Any, ...]) -> None:
        with self._unwatched():
            if hidden := self._hidden(args):
                self.output = hidden
                raise _Enough

    def _after_encoder(self, encoder: nn.Module, args: Any, output: Any) -> None:
        """Its decoder runs on another sequence, whatever that is made from."""
        with self._unwatched():
            self.output = self._hidden(output)
        self.left_out["decoder"] = []
        raise _Enough

    def run(self) -> None:
        subject, model = self.subject, self.subject.model
        inputs = subject.fresh_inputs()
        for key, value in inputs.items():
            origin = origins.INPUT | origins.TOKENS * (key in subject.token_keys)
            origin |= origins.POSITIONS * (key == "position_ids") | origins.DECODER * key.startswith("decoder_")
            if origin & origins.TOKENS and value.is_floating_point() and (axes := self.rows.axes(value.shape)):
                inputs[key] = self._as_source(value, axes)
            for tensor in tensors_in([inputs[key], subject.inputs[key]]):
                self.origins.add(tensor, origin)
        with ExitStack() as hooks:
            for hook in self._hooks(model):
                hooks.callback(hook.remove)
            with suppress(_Enough):
                kernels = watching(self._enter_kernel, self._leave_kernel, self._fused)
                with nullcontext() if self.purpose == "outputs" else kernels, self:
                    output = subject.call(inputs)
                self.output = self._hidden(output) or self.output
        for step in self.steps:
            step.unread |= bool(step.pieces)
        self.reads_given_positions = bool(self.output and self.origins[self.output[0]] & origins.POSITIONS)

    def drop_graph(self) -> None:
        """Frees the activations before the next pass."""
        self.output, self.sources = None, []
        for step in self.steps:
            step.start = step.end = None

    def _hooks(self, model: Any) -> Iterator[Any]:
        if self.purpose != "masks":
            with suppress(AttributeError, NotImplementedError):
                head = model.get_output_embeddings()
                if isinstance(head, nn.Linear) and head.out_features * self.rows.total > _MOST_LOGITS:
                    yield head.register_forward_pre_hook(self._before_head)
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                own = partial(self._enter, name.replace("_orig_mod.", ""))
                yield module.register_forward_pre_hook(own, with_kwargs=True)
                yield module.register_forward_hook(self._leave)
        if getattr(getattr(model, "config", None), "is_encoder_decoder", False) and hasattr(model, "get_encoder"):
            yield model.get_encoder().register_forward_hook(self._after_encoder)


def _padded_again(blocks: Blocks, kept: Ints) -> Blocks:
    first = run_starts(kept - np.arange(len(kept)))
    return move_tokens(blocks, first, np.diff(first, append=len(kept)), kept[first])


def _not_reentrant(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """The reentrant form builds no graph in the forward pass, and refuses `torch.autograd.grad`.

    This does what `checkpoint(use_reentrant=False)` does, without calling it: libraries such as unsloth replace that
    function with one that is always reentrant, and would lead back here.
    """
    around_forward = torch.utils.checkpoint._checkpoint_without_reentrant_generator
    # Its options come before the function's arguments, and their number depends on the version of torch.
    parameters = list(inspect.signature(around_forward).parameters.values())[2:]
    options = [parameter.default for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    with closing(around_forward(function, preserve_rng_state, *options, *args)) as stages:
        next(stages)
        output = function(*args)
        next(stages, None)
    return output


def _dropped(_: Any) -> Any:
    return None


@contextmanager
def recorded(subject: ModelUnderTest, purpose: Purpose = "masks") -> Iterator[Recording]:
    """Backward passes belong inside. On leaving, the model is as it was."""
    zero_weights = subject.zero_weights
    with (
        torch.inference_mode(False),
        # Models take other paths without gradients, so these stay on even where no activation need be kept.
        torch.set_grad_enabled(subject.with_gradients),
        nullcontext() if purpose == "gradients" else torch.autograd.graph.saved_tensors_hooks(_dropped, _dropped),
        warnings.catch_warnings(action="ignore"),
        torch.compiler.set_stance("force_eager"),
        flex_in_strips(),
        patch.object(torch.utils.checkpoint.CheckpointFunction, "apply", _not_reentrant),
        isolated(subject.model, subject.forward, subject.is_miniature),
    ):
        zero_weights.open()
        recording = Recording(subject, purpose)
        recording.run()
        yield recording
