"""The torch function mode that turns what a model does into scenes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqviz.core.masks import Mask
from seqviz.tracing.kernels import MULTI_HEAD_ARGUMENTS, SDPA_ARGUMENTS
from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.calls import CallReader, NotPlacedError, Reading
from seqviz.tracing.recorder.following import Follower
from seqviz.tracing.recorder.query_positions import QueryPositions
from seqviz.tracing.recorder.scenes import LayerCall, Meeting, Pass, Rectangle, Scene, Store
from seqviz.tracing.recorder.sources import ELEMENT_BITS, NO_TOKEN, UNWRITTEN, Made, Source, Sources
from seqviz.tracing.recorder.trails import Call, Trail, plain_name
from seqviz.tracing.rows import tensors_among, tensors_in
from seqviz.tracing.watcher import KernelCall, unnoticed

_PRODUCTS = ("matmul", "bmm", "mm", "baddbmm", "einsum")
_CONTAINERS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)
# Arguments through which one pass hands tokens to the next.
_CARRIED_OVER = re.compile(r"past|cache|encoder_outputs|memory|kv")
_DESCRIBES_TOKENS = re.compile(
    r"mask|labels|position_ids|cu_seq|seq_idx|sample_lens|token_type_ids|grid_t|decoder_input_ids"
)
_HIDDEN_CODE = "runs compiled code or a fused fast path, and looking inside would change its result"


@dataclass(eq=False)
class _Frame:
    """A module that is running."""

    name: str
    module: nn.Module
    layer: LayerCall | None = None  # made when its first attention call comes


class Recorder(TorchFunctionMode):
    """Changes no result, touches no autograd graph, and keeps its own failures to itself."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.scenes: list[Scene] = []
        self.problem = ""  # why the record cannot be trusted
        self.is_busy = False  # with our own work, which is not the model's
        self.sources = Sources()
        self._model, self._list_members = model, _list_members(model)
        self._follower, self._store = Follower(self.sources, self), Store()
        self._follower.is_between_passes = True
        self._scene_of: dict[Source, Scene] = {}
        self._pass: Pass | None = None
        self._stack: list[_Frame] = []
        self._turns = Counter[str]()
        self._added: dict[Any, Tensor] = {}  # the labels that were given to rows without one
        self._reader, self._positions = CallReader(self._follower), QueryPositions()
        self._last_query: Tensor | None = None  # of a product that may turn out to be attention scores
        self._last_keys: Tensor | None = None  # the labels of the last softmax's keys, as [..., keys, 1]
        self._finish_unseen_call: Callable[[Any], None] | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self.is_busy or self.problem:
            return result
        name = getattr(func, "__name__", "")
        if (
            isinstance(result, Tensor)
            or name == "__setitem__"
            or (isinstance(result, tuple | list) and _has_tensor(result))
        ):
            if name == "__get__":
                name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
            with self.own_work():
                self._note_call(Call(func, name, args, kwargs, result))
        return result

    @contextmanager
    def own_work(self) -> Iterator[None]:
        """Every public method below is called inside this. After a failure, nothing more is recorded."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            with torch._C.DisableTorchFunction(), unnoticed():
                yield
        except Exception as error:  # the model's run matters more than its record
            self.problem = self.problem or f"the recorder failed ({type(error).__name__}: {error})."
        finally:
            self.is_busy = was_busy

    # Passes and modules.

    def begin_pass(self, name: str, module: nn.Module, arguments: Mapping[str, Any]) -> None:
        """Make a source of each input, unless it carries tokens over from an earlier pass."""
        inputs: list[Source] = []
        side_inputs = {}
        is_leaf = not any(True for _ in module.children())
        for argument, value in arguments.items():
            for number, tensor in enumerate(tensors_in(value)):
                if not self._is_local(tensor) or tensor.is_nested or tensor.is_meta:
                    continue
                # `input` would say nothing about a projection that a model's own method calls.
                input_name = argument
                if is_leaf and name:
                    input_name = name if tensor.is_floating_point() else "input_ids"
                input_name += f".{number}" if number else ""
                if _DESCRIBES_TOKENS.search(argument) and (values := _side_values(argument, tensor)) is not None:
                    side_inputs[input_name] = self._store.array(values)
                is_new = not any(source is self._follower.unused_source(tensor) for source in inputs)
                if is_new and not self._carries_tokens_over(argument, tensor, module):
                    inputs.append(self.sources.add(input_name, tuple(tensor.shape)))
                    self._follower.set(tensor, inputs[-1])
            if _DESCRIBES_TOKENS.search(argument) and _is_list_of_numbers(value):
                side_inputs[argument] = self._store.array(np.array(value))
            self._lose_unknown_cache(value)
        self._pass, self._stack = Pass(inputs, side_inputs), [_Frame(name, module)]
        self._follower.is_between_passes = False

    def _carries_tokens_over(self, argument: str, tensor: Tensor, module: nn.Module) -> bool:
        if not self._follower.is_activation(tensor):
            return False
        trail = self._follower.trail(tensor)
        if trail is None or trail.labels is None:
            return False
        if module is not self._model or _CARRIED_OVER.search(argument):
            return True
        # A denoiser's input is made from its last output, and yet holds new tokens.
        return not any(source.was_attended for source in self.sources.among(trail.labels))

    def _lose_unknown_cache(self, cache: Any) -> None:
        """Keys that were cached before the recording began must not pass for learnt ones."""
        layers = getattr(cache, "layers", None) if hasattr(cache, "get_seq_length") else None
        for layer in layers or ():
            keys = getattr(layer, "keys", None)
            if isinstance(keys, Tensor) and self._follower.trail(keys) is None and keys.numel() and keys.any():
                self._follower.set(keys, Trail(None, True, "a cache that was filled or copied outside the recording"))

    def end_pass(self, has_returned: bool) -> None:
        """Add the pass to the scene whose tokens it reads, or else to a new one."""
        if not has_returned and self._pass is not None and self._pass.layers:
            self._pass.layers[-1].problems.append(
                f"`{self._stack[0].name or type(self._model).__name__}` did not return"
            )
        ended, self._pass = self._pass, None
        self._follower.is_between_passes = True
        # Let go of the pass's tensors, so that a backward pass has the memory that it would have had.
        self._reader, self._last_query = CallReader(self._follower), None
        self._turns, self._added, self._stack = Counter(), {}, []
        if ended is None or not ended.layers:
            return
        self._positions = QueryPositions()
        related = [other for source in ended.attended for other in (source, *source.received)]
        joined = list({self._scene_of[source]: None for source in related if source in self._scene_of})
        if not joined:
            joined = [Scene()]
            self.scenes += joined
        scene, *others = sorted(joined, key=self.scenes.index) if len(joined) > 1 else joined
        for other in others:
            self.scenes.remove(other)
            scene.passes += other.passes
            self._scene_of.update(dict.fromkeys(other.sources, scene))
        scene.passes.append(ended)
        self._scene_of.update(dict.fromkeys(ended.attended, scene))

    def close(self) -> None:
        self.end_pass(has_returned=False)
        self._follower.forget_all()
        self._positions = QueryPositions()

    def enter_module(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._stack.append(_Frame(name, module))
        self._positions.note_module(name, module, args, kwargs)

    def leave_module(self, output: Any) -> None:
        self._stack.pop()

    def enter_unseen_call(self, kernel: KernelCall | None) -> None:
        """`kernel` is the kind and the arguments of an attention kernel, or None for compiled or fused code."""
        if kernel is None:
            self._not_placed(_HIDDEN_CODE)
            self._finish_unseen_call = lambda result: self._lose(result, "compiled or fused code")
            return
        kind, given = kernel
        self._note_keys_and_values(given)
        read, axis = (self._reader.flex, -2) if kind == "flex" else (self._reader.flash, _flash_axis(given))
        queries = self._attend(lambda: read(given), given["query"], axis)
        self._finish_unseen_call = lambda result: self._label_output(result, queries, axis)

    def leave_unseen_call(self, result: Any) -> None:
        finish, self._finish_unseen_call = self._finish_unseen_call, None
        if finish is not None:
            finish(result)

    def note_fused(self, package: str) -> None:
        self.note_mixing(f"the fused kernels of {package}")

    def note_mixing(self, means: str, joins_samples: bool = False) -> None:
        if self._pass is not None:
            is_in_layer = any(frame.module in self._list_members for frame in self._stack)
            self._pass.mixing.setdefault((means, is_in_layer or joins_samples), self._place())

    def note_meeting(self, own: Tensor, other: Tensor, is_token_by_token: bool) -> None:
        sizes = zip(reversed(own.shape), reversed(other.shape), strict=False)
        # Every token against every other, as in a sum of pair features, makes no token's hidden state.
        if self._pass is not None and other.ndim <= own.ndim and all(size in (1, full) for full, size in sizes):
            own_rows, other_rows = (
                self._store.rows(side.expand(own.shape).reshape(1, -1).numpy()) for side in (own, other)
            )
            self._pass.meetings.setdefault(Meeting(own_rows, other_rows, is_token_by_token), self._place())

    def _note_values(self, keys: Tensor | None, value: Any) -> None:
        """A query reads the token of each value, which should be that of its key. `keys` are labels."""
        trail = self._follower.trail(value)
        if keys is None or trail is None or trail.labels is None or not trail.is_embedded:
            return
        if keys.ndim == trail.labels.ndim and not ops.same(keys, trail.labels):
            self.note_meeting(keys, trail.labels, True)

    def _note_keys_and_values(self, given: Mapping[str, Any]) -> None:
        if (keys := self._follower.trail(given["key"])) and keys.is_embedded:
            self._note_values(keys.labels, given.get("value", given.get("v")))

    def _place(self) -> str:
        return next((frame.name for frame in reversed(self._stack) if frame.name), type(self._model).__name__)

    def _layer(self) -> LayerCall:
        """The layer that is running: the innermost member of a list of like modules, or else of any list."""
        assert self._pass is not None
        members = [frame for frame in self._stack if frame.module in self._list_members]
        among_likes = [frame for frame in members if self._list_members[frame.module]]
        frame = (among_likes or members or self._stack)[-1]
        if frame.layer is None:
            frame.layer = LayerCall(frame.name, self._turns[frame.name])
            self._turns[frame.name] += 1
            self._pass.layers.append(frame.layer)
        return frame.layer

    def _is_local(self, tensor: Tensor) -> bool:
        """Reading a DTensor may start a collective operation, which the other ranks would never join."""
        if hasattr(tensor, "device_mesh"):
            self.problem = "its activations are split over ranks, as under tensor or context parallelism."
        return not self.problem

    # Torch functions.

    def _note_call(self, call: Call) -> None:
        if self._pass is None:
            self._follower.follow(call)
            return
        operands = tensors_among((*call.args, *call.kwargs.values()))
        if not all(self._is_local(operand) for operand in operands if self._follower.is_activation(operand)):
            return
        self._positions.note_call(call)
        if call.name == "scaled_dot_product_attention":
            given = dict(zip(SDPA_ARGUMENTS, call.args, strict=False)) | call.kwargs
            self._note_keys_and_values(given)
            self._label_output(call.result, self._attend(lambda: self._reader.sdpa(given), given["query"], -2), -2)
        elif call.name == "multi_head_attention_forward":
            given = dict(zip(MULTI_HEAD_ARGUMENTS, call.args, strict=False)) | call.kwargs
            self._note_keys_and_values(given)
            self._label_output(call.result, self._attend(lambda: self._reader.multi_head(given), given["query"], 0), 0)
        elif "flash_attn" in getattr(call.func, "_qualified_op_name", getattr(call.func, "_name", "")):
            self._note_flash_operator(call)
        elif call.name == "softmax" and (scores := self._follower.trail(call.first)) and scores.keys is not None:
            self._note_softmax(call, scores)
        elif call.name in ("randn", "randn_like") and call.result.ndim > 2:
            # A model that draws its own noise, as an action expert does, makes tokens of it.
            self._follower.set(call.result, self.sources.add("noise", tuple(call.result.shape)))
        elif self._is_position_lookup(call):
            self._positions.note_lookup(self._stack[-1].module, call.first)
        elif call.name == "__getitem__" and _is_lookup(call):
            self._follower.set(call.result, self._follower.look_up(call.args[1], call.result))
        else:
            self._follower.follow(call)
            if plain_name(call.name) in _PRODUCTS:
                self._last_query = operands[-2] if len(operands) > 1 else None
            if plain_name(call.name) in ("matmul", "bmm") and (weights := self._follower.trail(call.first)):
                self._note_values(self._last_keys if weights.is_softmaxed else None, operands[-1])

    def _is_position_lookup(self, call: Call) -> bool:
        frame = self._stack[-1]
        return call.name == "embedding" and self._positions.embeds_positions(frame.name, frame.module)

    def _note_flash_operator(self, call: Call) -> None:
        schema = getattr(call.func, "default", call.func)._schema  # type: ignore[union-attr]
        given = dict(zip((argument.name for argument in schema.arguments), call.args, strict=False)) | call.kwargs
        if "q" in given and "k" in given:
            self.enter_unseen_call(("flash", given | {"query": given["q"], "key": given["k"]}))
            self.leave_unseen_call(call.result)

    def _note_softmax(self, call: Call, scores: Trail) -> None:
        axis = call.argument(1, "dim")

        def read() -> Reading:
            if axis not in (-1, call.first.ndim - 1) or call.first.ndim < 2:
                raise NotPlacedError("takes a softmax over another axis than the last")
            return self._reader.eager(call.first, scores)

        queries = self._attend(read, self._last_query, -2)
        self._last_query = None
        self._last_keys = None if queries is None or scores.keys is None else scores.keys.mT
        labels = None if queries is None else queries[..., None]
        self._follower.set(call.result, Trail(labels, True, "attention", is_softmaxed=True))

    # Attention calls.

    def _attend(self, read: Callable[[], Reading], query: Tensor | None, token_axis: int) -> Tensor | None:
        """Keep one call. Returns the labels of its queries, or None if it could not be placed."""
        assert self._pass is not None
        try:
            reading = read()
        except NotPlacedError as error:
            self._not_placed(str(error))
            return None
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            self._not_placed(f"calls its kernel in a form that seqviz does not know ({error})")
            return None
        if not reading.queries.numel() or not reading.keys.numel():
            return None
        queries, keys = self._with_every_row_labelled(reading)
        for source in self.sources.among(keys) + self.sources.among(queries):
            source.was_attended = True
        for side in (keys, queries):
            numbers = (side[side > NO_TOKEN] >> ELEMENT_BITS).unique_consecutive().tolist()
            self._pass.attended.update(dict.fromkeys(self.sources.by_number[number] for number in numbers))
        self._pass.reads_edited_cache |= reading.was_edited
        rows = self._store.rows(queries.numpy())
        any_head, every_head = reading.masks
        masks = tuple(map(self._store.blocks, any_head))
        of_every_head = None if every_head is None else tuple(map(self._store.blocks, every_head))
        self._layer().rectangles.append(Rectangle(rows, self._store.rows(keys.numpy()), masks, of_every_head))
        if rows not in self._pass.positions:
            positions = self._positions.of(rows, query, token_axis)
            if positions is not None:
                self._pass.positions[rows] = self._store.array(positions)
        return queries.reshape(reading.queries.shape)

    def _not_placed(self, reason: str) -> None:
        if self._pass is not None:
            self._layer().problems.append(f"`{self._place()}` {reason}")

    def _with_every_row_labelled(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """[rows, queries] and [rows, keys], in which rows that stand for no input of their own are new tokens."""
        queries = reading.queries.reshape(-1, reading.queries.shape[-1])
        keys = reading.keys.reshape(-1, reading.keys.shape[-1])
        if ops.same(queries, keys):
            queries = self._with_added_tokens(queries, queries, _lacks_a_label(queries))
            return queries, queries
        lacking = _lacks_a_label(keys)
        if lacking.any():
            # The empty slots of a static cache are tokens only if some query reads them.
            lacking &= (keys != UNWRITTEN) | _read_keys(reading)
        both = torch.cat([queries, keys], 1)
        # Queries that repeat are one token: with grouped keys, a decode step may lay its heads along that axis.
        queries = self._with_added_tokens(queries, both, queries <= NO_TOKEN)
        return queries, self._with_added_tokens(keys, both, lacking)

    def _with_added_tokens(self, labels: Tensor, identity: Tensor, lacking: Tensor) -> Tensor:
        """Rows with the same `identity`, such as one sample's heads, get the same new tokens. So do later layers."""
        if not lacking.any():
            return labels
        key = labels.shape, identity.numpy().tobytes(), lacking.numpy().tobytes()
        if key not in self._added:
            _, distinct_row = identity.unique(dim=0, return_inverse=True)
            copied = self.sources.of(int(labels[lacking].min())) or self.sources.of(int(labels[lacking].max()))
            is_empty = identity is not labels and bool((labels[lacking] == UNWRITTEN).all())
            source = self.sources.add(
                copied.name if copied else "",
                (int(distinct_row.max()) + 1, labels.shape[1]),
                Made.EMPTY_SLOTS if is_empty else Made.ADDED,
            )
            self._added[key] = source.labels()[distinct_row].where(lacking, labels)
        return self._added[key]

    def _label_output(self, result: Any, queries: Tensor | None, token_axis: int) -> None:
        """A kernel's output holds the tokens of its queries."""
        output = next(tensors_in(result), None)
        if output is None or queries is None:
            self._lose(result, "attention")
            return
        axis = token_axis % output.ndim
        labels = queries.reshape(*queries.shape, *[1] * (output.ndim - queries.ndim))
        if axis < queries.ndim - 1:
            labels = labels.movedim(queries.ndim - 1, axis)  # as [tokens, batch, features]
        self._follower.set(output, Trail(ops.compact(labels), True))

    def _lose(self, result: Any, cause: str) -> None:
        for tensor in tensors_in(result):
            self._follower.set(tensor, Trail(None, True, cause))


def _has_tensor(values: Any) -> bool:
    return bool(values) and isinstance(values[0], Tensor)


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(type(item) is int for item in value)


def _is_lookup(call: Call) -> bool:
    """`table[ids]`, which is an embedding written by hand."""
    table, index = call.args
    return (
        isinstance(table, nn.Parameter) and table.ndim == 2 and isinstance(index, Tensor) and index.dtype != torch.bool
    )


def _flash_axis(given: Mapping[str, Any]) -> int:
    return 0 if any(name.startswith("cu_seq") and value is not None for name, value in given.items()) else 1


def _side_values(name: str, tensor: Tensor) -> Any:
    """A copy of an input that has one value for each token, or None for a mask of pairs or of pixels."""
    if sum(size > 1 for size in tensor.shape) > 2 + ("position" in name) or (tensor.ndim > 3 and tensor.shape[-2] > 1):
        return None
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy())


def _lacks_a_label(labels: Tensor) -> Tensor:
    """Flags the places of [rows, tokens] that have no label, or the same as an earlier place of the row."""
    if bool((labels[:, 1:] > labels[:, :-1]).all()):
        return labels <= NO_TOKEN
    ordered, order = labels.sort(dim=1, stable=True)
    repeats = torch.zeros_like(labels, dtype=torch.bool)
    repeats[:, 1:] = ordered[:, 1:] == ordered[:, :-1]
    return torch.zeros_like(repeats).scatter_(1, order, repeats) | (labels <= NO_TOKEN)


def _read_keys(reading: Reading) -> Tensor:
    """Bool [rows or 1, keys]: whether any query sees the key."""
    length = max(reading.queries.shape[-1], reading.keys.shape[-1])
    read = [Mask(length, blocks).seen_by(np.ones(length, dtype=bool)) for blocks in reading.masks.any_head]
    return torch.from_numpy(np.stack(read)[:, : reading.keys.shape[-1]])


def _list_members(model: nn.Module) -> dict[nn.Module, bool]:
    """The modules that lie in a list, each with whether all of that list are of one class."""
    members: dict[nn.Module, bool] = {}
    for parent in model.modules():
        if isinstance(parent, _CONTAINERS):
            children = list(parent.children())
            are_alike = len({type(child) for child in children}) == 1
            members |= {child: are_alike for child in children if not isinstance(child, nn.ModuleList | nn.ModuleDict)}
    return members
