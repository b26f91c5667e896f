"""Running the user's function on one form of a batch, and keeping what each module and output gave for each token."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqviz.core.run_lengths import Bools, Floats, Ints
from seqviz.tracing.alone.forms import NO_TOKEN, Form
from seqviz.tracing.alone.steadying import Steady
from seqviz.tracing.rows import TokenAxes, tensors_in
from seqviz.tracing.step.calls import CallWatcher, ModelCall, unseen
from seqviz.tracing.step.placing import occurrences
from seqviz.tracing.step.running import copied, loss_in
from seqviz.tracing.steps import step_modules
from seqviz.tracing.subject import prompt_length

Function = Callable[[dict[str, Any]], Any]
"""The user's own function, of one batch."""
Locate = Callable[[ModelCall], Ints]
"""Gives the batch's token at each row and column of a call, or NO_TOKEN."""

# A vector is kept as this many random projections. They keep distances to about a tenth, in a hundredth of the memory.
_PROJECTIONS = 32
_VALUES_AT_ONCE = 2**24
_TF32_EPSILON = 2.0**-10
# Their angles differ when a sample is moved along its row, and the attention that uses them does not.
_ROTARY = re.compile(r"rotary|rope", re.IGNORECASE)


class Place(NamedTuple):
    """Where in a pass some values were seen."""

    name: str
    use: int = 0  # a module may run several times in one call of the model
    is_output: bool = False  # of the function, and not of a module
    is_pooled: bool = False  # one for each sample, and not for each token


@dataclass(eq=False)
class Values:
    """Vectors, with the batch's token or sample that each belongs to."""

    owners: Ints
    vectors: Floats  # [owners, projections]
    shape: tuple[int, ...]  # of one vector before it was projected


@dataclass(eq=False)
class Pass:
    """What one run of the function gave."""

    values: dict[Place, Values] = field(default_factory=dict)  # in the order in which they were seen
    loss: float | None = None
    kept: tuple[Bools, ...] = ()  # as in its form


class Runner:
    """Runs forms of one batch. Use it inside `isolated`. The first run must be of the whole batch.

    Attributes:
        epsilon: The rounding error of the coarsest dtype that the model was seen to use.
        has_experts: Whether the model was seen to route tokens.
    """

    def __init__(self, model: nn.Module, length: int) -> None:
        self._model, self._length = model, length
        self._device = next((weight.device for weight in model.parameters() if not weight.is_meta), None)
        watched = step_modules(model)
        self._modules = {
            module: name.replace("_orig_mod.", "")
            for name, module in model.named_modules()
            if module in watched
            and not isinstance(module, torch.jit.ScriptModule)
            and not _ROTARY.search(type(module).__name__)
        }
        uses_tf32 = self._device and self._device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
        self.epsilon = _TF32_EPSILON if uses_tf32 else torch.finfo(torch.float32).eps
        for dtype in {weight.dtype for weight in model.parameters() if weight.element_size() > 1}:
            self._note_dtype(dtype)
        self._generator = torch.Generator().manual_seed(0)
        self._projections: dict[tuple[int, torch.device], Tensor] = {}
        self._choices: dict[tuple[Place, int], Tensor] = {}  # for each call of a router: [tokens, picks], or -1

    @property
    def has_experts(self) -> bool:
        return bool(self._choices)

    def run(self, function: Function, form: Form, is_perturbed: bool = False, locate: Locate | None = None) -> Pass:
        """Call the function on a copy of the form's inputs.

        Args:
            function: The function.
            form: Its inputs.
            is_perturbed: Whether to change the embeddings by `epsilon`, to see how far rounding moves the results.
            locate: Places each call of the model. By default its ids are looked for in the form.
        """
        inputs = copied(form.inputs, self._device)
        if is_perturbed:
            for key, value in inputs.items():
                if "mask" not in key:
                    inputs[key] = tree_map_only(Tensor, lambda x: self._perturbed(x) if x.ndim > 2 else x, value)
        watch = _Watch(self, form, locate or partial(_tokens_of_call, form))
        calls = CallWatcher(self._model, watch.on_call, only_lists=True)
        with ExitStack() as hooks:
            calls.start()
            hooks.callback(calls.stop)
            for module, name in self._modules.items():
                hooks.enter_context(module.register_forward_pre_hook(partial(watch.enter, name)))
                hooks.enter_context(module.register_forward_hook(watch.leave))
            with Steady(
                watch.choose, self._perturbed if is_perturbed else lambda embedded: embedded, form.stale_offsets
            ):
                result = function(inputs)
        with unseen():
            return watch.finish(result)

    def _perturbed(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        signs = torch.randint(0, 2, tensor.shape, generator=self._generator, device="cpu", dtype=torch.int8) * 2 - 1
        return tensor + tensor.detach() * signs.to(tensor) * self.epsilon

    def _note_dtype(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point:
            self.epsilon = max(self.epsilon, torch.finfo(dtype).eps)

    def projected(self, vectors: Tensor) -> Floats:
        """From [count, features] to at most `_PROJECTIONS` features."""
        self._note_dtype(vectors.dtype)
        vectors, features = vectors.detach(), vectors.shape[1]
        if features <= _PROJECTIONS:
            return vectors.to("cpu", torch.float32, copy=True).numpy()
        key = features, vectors.device
        if key not in self._projections:
            generator = torch.Generator().manual_seed(features)
            matrix = torch.randn(features, _PROJECTIONS, generator=generator, device="cpu", dtype=torch.float32)
            self._projections[key] = matrix.to(vectors.device)
        parts = []
        for part in vectors.split(max(1, _VALUES_AT_ONCE // features)):
            # A model may rule some ids out with logits of -inf, or of the lowest number. They would hide all others.
            values = part.float()
            parts.append(values.masked_fill(values < -1e30, 0) @ self._projections[key])
        return torch.cat(parts).cpu().numpy()

    def same_choices(self, router: tuple[Place, int], tokens: Ints, picked: Tensor) -> Tensor:
        """Give each token the experts that it got when it first came to this router. `picked` is [tokens, picks]."""
        if router not in self._choices:
            # The last row takes the choices of NO_TOKEN.
            self._choices[router] = picked.new_full((self._length + 1, picked.shape[1]), -1)
        known = self._choices[router]
        if known.shape[1] != picked.shape[1]:
            return picked
        chosen = known[tokens].where(known[tokens] >= 0, picked)
        known[tokens] = chosen
        known[NO_TOKEN] = -1
        return chosen


class _Watch:
    """The hooks of one run."""

    def __init__(self, runner: Runner, form: Form, locate: Locate) -> None:
        self._runner, self._form, self._locate = runner, form, locate
        self._prompt = prompt_length(runner._model)
        self._tokens = form.tokens  # of the call that is running
        self._uses: Counter[str] = Counter()
        self._place: Place | None = None  # of the module that is running
        self._routers = 0  # that it has called
        # By whether gradients were enabled. A pass without them beside one with them is a reference model's.
        self._seen: dict[bool, dict[Place, list[Values]]] = {True: {}, False: {}}

    def on_call(self, call: ModelCall) -> None:
        self._uses.clear()
        self._tokens = self._locate(call) if call.shape and self._form.tokens.size else self._form.tokens

    def enter(self, name: str, module: nn.Module, args: Any) -> None:
        if torch._C._current_graph_task_id() == -1:  # checkpointing runs modules again in a backward pass
            self._place, self._routers = Place(name, self._uses[name]), 0
            self._uses[name] += 1
            device = self._runner._device
            if device is not None and torch.is_autocast_enabled(device.type):
                self._runner._note_dtype(torch.get_autocast_dtype(device.type))

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        place, self._place = self._place, None
        if place is None:
            return
        has_gradients, is_channels_first = torch.is_grad_enabled(), isinstance(module, nn.Conv1d | nn.BatchNorm1d)
        with unseen():
            for tensor in tensors_in(output):
                if (values := self._by_token(tensor, self._tokens, is_channels_first)) is not None:
                    self._seen[has_gradients].setdefault(place, []).append(values)
                    return

    def choose(self, scores: Tensor, picked: Tensor) -> Tensor:
        if self._place is None or scores.shape[:-1] not in (self._tokens.shape, (self._tokens.size,)):
            return picked
        # A reference pass through the same modules has other weights, and so choices of its own.
        if not torch.is_grad_enabled() and self._seen[True]:
            return picked
        self._routers += 1
        router = self._place, self._routers
        chosen = self._runner.same_choices(router, self._tokens.ravel(), picked.reshape(self._tokens.size, -1))
        # Attention that picks keys has fewer to pick from in a sample alone.
        return chosen.reshape(picked.shape) if int(chosen.max()) < scores.shape[-1] else picked

    def _by_token(self, tensor: Tensor, tokens: Ints, is_channels_first: bool = False) -> Values | None:
        rows = TokenAxes(len(tokens), tokens.shape[1], self._prompt)
        if not tokens.size or not _is_plain(tensor) or not (axes := rows.axes(tensor.shape, is_channels_first)):
            return None
        vectors, is_known = rows.by_token(tensor.detach(), axes), tokens.ravel() != NO_TOKEN
        return Values(tokens.ravel()[is_known], self._runner.projected(vectors)[is_known], (vectors.shape[1],))

    def finish(self, result: Any) -> Pass:
        seen = self._seen[True] or self._seen[False]
        values = {
            place: Values(
                np.concatenate([part.owners for part in parts]),
                np.concatenate([part.vectors for part in parts]),
                parts[0].shape,
            )
            for place, parts in seen.items()
            if len({part.shape for part in parts}) == 1
        }
        tokens, samples = self._form.tokens, self._form.samples
        for name, tensor in _named_tensors(result):
            if not _is_plain(tensor) or not tensor.ndim or not tensor.numel():
                continue
            with_features = tensor[..., None] if tensor.shape == tokens.shape else tensor
            if (by_token := self._by_token(with_features, tokens)) is not None:
                values[Place(name, is_output=True)] = by_token
            if len(tensor) == len(samples):
                last_axis = tensor.detach().reshape(-1, tensor.shape[-1] if tensor.ndim > 1 else 1)
                vectors = self._runner.projected(last_axis).reshape(len(samples), -1)
                values[Place(name, is_output=True, is_pooled=True)] = Values(samples, vectors, tuple(tensor.shape[1:]))
        loss = loss_in(result)
        return Pass(values, float(loss.detach()) if loss is not None and _is_plain(loss) else None, self._form.kept)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not tensor.is_nested and not tensor.is_meta and not tensor.is_sparse


def _named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in a function's result, with names such as "logits" or "output[1]"."""
    if isinstance(result, Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping):
        for key, value in result.items():
            yield from _named_tensors(value, f"{name}.{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for number, value in enumerate(result):
            yield from _named_tensors(value, f"{name or 'output'}[{number}]")
    elif hasattr(result, "__dataclass_fields__"):
        yield from _named_tensors({key: getattr(result, key, None) for key in result.__dataclass_fields__}, name)


def _tokens_of_call(form: Form, call: ModelCall) -> Ints:
    """Find a call's tokens by their ids. The function may have dropped a column, some rows or the padding."""
    if call.shape == form.tokens.shape and (call.ids is None or form.ids is None or (call.ids == form.ids).all()):
        return form.tokens
    tokens = np.full(call.shape, NO_TOKEN)
    if call.ids is None or form.ids is None:
        return tokens
    width, used = call.shape[1], set[int]()
    for row, ids in enumerate(call.ids):
        starts = list(occurrences(form.ids.ravel(), ids))
        if starts:
            start = next((start for start in starts if start not in used), starts[0])
            used.add(start)
            tokens[row] = form.tokens.ravel()[start : start + width]
    return tokens
