"""Runs a reference once, in its own formats, and records the primitive steps that it takes."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerncheck._compat.arguments import tensors_among
from kerncheck._compat.torch import (
    EagerMode,
    dispatch_modes,
    op_schema,
    op_with_dispatch_key,
    written_arguments,
)
from kerncheck.errors import OutsideDomain, UsageError
from kerncheck.formats import as_numpy, as_torch
from kerncheck.numerics.accuracy import Arguments, Definition
from kerncheck.numerics.traced import black_boxes, casts, complex_numbers, operators
from kerncheck.numerics.traced.aliases import Aliases
from kerncheck.numerics.traced.graph import Graph, Node, ancestors, real_type, wide
from kerncheck.numerics.traced.rules import DISCONTINUOUS, MOVE, UNKNOWN, Kind, Rule


class Remembered:
    """Caches a definition's last graph, as each call is asked for its shapes, then its values."""

    def __init__(self, definition: Definition, signature: inspect.Signature) -> None:
        self.definition, self.__signature__ = definition, signature
        self._last: tuple[Arguments, Graph] | None = None

    def __call__(self, **arguments: Any) -> Any:
        return self.definition(**arguments)

    def graph(self, args: Arguments) -> Graph:
        last = self._last
        if not (last and _are_identical(args, last[0])):
            last = self._last = None  # The old graph's memory is free before the new one is made.
            last = self._last = dict(args), record(self.definition, args)
        return last[1]


def _are_identical(first: Arguments, second: Arguments) -> bool:
    return first.keys() == second.keys() and all(first[name] is second[name] for name in first)


@torch.inference_mode(False)  # Or tensors would have neither versions nor gradients.
def record(definition: Definition, args: Arguments) -> Graph:
    """An exception from the definition means that the arguments are outside its domain."""
    if isinstance(definition, Remembered):
        return definition.graph(args)
    tensors = {n: as_torch(it.copy()) for n, it in args.items() if isinstance(it, np.ndarray)}
    recorder = _Recorder()
    given = {name: recorder.aliases.read(tensor, args[name]) for name, tensor in tensors.items()}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), recorder:
            results = definition(**{**args, **tensors})
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        message = next(iter(str(error).strip().splitlines()), "")[:200]
        raise OutsideDomain(f"the reference raises {type(error).__name__}: {message}") from error
    else:
        results = [results] if isinstance(results, Tensor) else list(results)
        outputs = list(map(recorder.aliases.read, results))
    finally:
        del recorder.aliases  # It holds every intermediate tensor, in a cycle with the recorder.
    nodes = ancestors(recorder.nodes, outputs)
    if recorder.has_escaped or any(node.rule is UNKNOWN for node in nodes):
        nodes = [*given.values()]
        steps = black_boxes.Steps(nodes)
        own = [it.dtype for it in tensors.values()]
        for at, result in enumerate(results):
            if outputs[at] not in given.values() or _has_changed(result, outputs[at]):
                whole = partial(_one_result, definition, args, list(tensors), at)
                outputs[at] = steps.add("the reference", whole, [*given.values()], own, result)
        nodes = recorder.draws + ancestors(nodes, outputs)
    return Graph(nodes, outputs, list(map(as_numpy, results)), recorder.called, given)


def _has_changed(tensor: Tensor, node: Node) -> bool:
    """As by a write through NumPy, which torch does not see."""
    return as_numpy(wide(tensor)).tobytes() != as_numpy(node.function()).tobytes()


def _one_result(
    definition: Definition, args: Arguments, names: list[str], position: int, *tensors: Tensor
) -> Any:
    with torch.inference_mode(False):
        results = definition(**{**args, **dict(zip(names, tensors, strict=True))})
    return results if isinstance(results, Tensor) else results[position]


def escape() -> None:
    """Says that floats leave torch, so that the steps being recorded are not the whole of it."""
    for mode in dispatch_modes():
        if isinstance(mode, _Recorder):
            mode.has_escaped = True


class _Recorder(EagerMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[Node] = []
        self.draws: list[Node] = []
        """The steps that gave random numbers."""
        self.has_escaped = False
        self._black_boxes = black_boxes.Steps(self.nodes)
        self.called: set[str] = set()
        self.aliases = Aliases(self._add)
        self._is_inside_recipe = False

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, is_mutable, is_composite = operators.described(func)
        self.called.add(name)
        args, kwargs = operators.each_tensor(_on_cpu, args), _for_cpu(kwargs or {})
        if is_composite:
            with self:
                return op_with_dispatch_key.of(func)(operators.COMPOSITE, *args, **kwargs)
        if is_mutable:
            return self._mutate(func, name, args, kwargs)
        nodes = operators.each_tensor(self.aliases.read, args)
        # Batch norm updates its running statistics, though its schema does not say so.
        updated = (3, 4) if name == "native_batch_norm" and args[5] else ()
        copies = {at: self._upcast(args[at], copy=True) for at in updated if args[at] is not None}
        steps = self._decomposed(
            func, name, [copies.get(at, it) for at, it in enumerate(args)], kwargs
        )
        result = func(*args, **kwargs)
        for at, upcast in copies.items():
            self.aliases.write(args[at], self._cast(upcast, args[at], is_written=False))
        if name == "_local_scalar_dense" and args[0].is_floating_point() and not nodes[0].is_exact:
            self.has_escaped = True
        several = result if isinstance(result, tuple | list) else [result]
        for position, tensor in enumerate(several):
            if not isinstance(tensor, Tensor):
                continue
            node: Node | None
            if steps is not None and (step := steps[position]) is not None:
                node = self._cast(step, tensor, is_written=False)
            elif steps is not None:
                node = self._add(name, MOVE, partial(wide, tensor), (), tensor)
            else:
                which = position if several is result else None
                node = self._primitive(func, name, args, nodes, kwargs, tensor, which)
            self.aliases.bind(tensor, node)
        return result

    def _add(self, name: str, rule: Rule, function: Any, args: Sequence[Any], like: Tensor) -> Node:
        shape = (*like.shape, 2) if like.is_complex() else like.shape
        self.nodes.append(Node(name, rule, function, args, real_type(like), shape))
        return self.nodes[-1]

    def _unknown(self, func: Any, like: Tensor) -> Node:
        node = self._add(str(func.overloadpacket), UNKNOWN, func, (), like)
        self.draws += [node] * operators.is_random(func)
        return node

    def _mutate(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Record the pure form of the operator, and then write its result."""
        if torch.Tag.inplace_view in func.tags:
            self.aliases.read(args[0])
            self.aliases.bind(func(*args, **kwargs), None)
            return args[0]
        outs = [it.name for it in op_schema.of(func).arguments if it.is_out]
        targets = [kwargs[it] for it in outs] or args[:1]
        pure, values = getattr(operators.aten, name, None), None
        is_known = func.namespace == "aten" and not operators.is_random(func)
        if is_known and pure and (outs or func.overloadpacket is not pure):
            with self:
                values = pure(*args, **{k: v for k, v in kwargs.items() if k not in outs})
        result = func(*args, **kwargs)
        if values is None:
            several = result if isinstance(result, tuple | list) else [result]
            for target in tensors_among([*several, *written_arguments(func, args, kwargs)]):
                self.aliases.write(target, self._unknown(func, target))
            return result
        for position, target in enumerate(targets):
            node = self._cast(values[position] if len(outs) > 1 else values, target, False)
            self.aliases.write(target, node)
        return result

    def _decomposed(
        self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Sequence[Tensor | None] | None:
        """The results of a fused operator, worked out from steps that have been recorded."""
        steps = operators.steps_of(func)
        if steps is None or (name != "copy" and not operators.has_floats(args)):
            return None
        own = getattr(args[0], "dtype", None)
        args = operators.each_tensor(self._upcast, args)
        if own and kwargs.get("dtype") == own:
            kwargs = kwargs | {"dtype": args[0].dtype}
        was_inside, self._is_inside_recipe = self._is_inside_recipe, True
        try:
            with self:
                results = steps(*args, **kwargs)
        finally:
            self._is_inside_recipe = was_inside
        if results is NotImplemented:
            return None
        return results if isinstance(results, tuple | list) else [results]

    def _upcast(self, tensor: Tensor, copy: bool = False) -> Tensor:
        is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
        if not (is_narrow or copy):
            return tensor
        upcast = tensor.float() if is_narrow else tensor.clone()
        self.aliases.bind(upcast, self.aliases.read(tensor))
        return upcast

    def _cast(self, source: Tensor, target: Tensor, is_written: bool) -> Node:
        node = self.aliases.read(source)
        if source.dtype != target.dtype and operators.has_complex([source, target]):
            kind = torch.complex128 if target.is_complex() else target.dtype
            rule = MOVE if operators.has_floats([target]) else DISCONTINUOUS
            function = partial(Tensor.to, dtype=kind)
            return self._on_pairs("cast", rule, function, [source], [node], target)
        casts.require_in_range(source, target.dtype)
        change = casts.cast(node, source.dtype, target.dtype, is_written)
        return self._add("cast", *change, [node], target) if change else node

    def _primitive(
        self,
        func: Any,
        name: str,
        args: Sequence[Any],
        nodes: Sequence[Any],
        kwargs: dict[str, Any],
        result: Tensor,
        position: int | None,
    ) -> Node | None:
        if name in ("_to_copy", "convert_element_type"):
            return self._cast(args[0], result, is_written=not self._is_inside_recipe)
        if name == "as_strided":
            return None
        if name == "_neg_view":
            return self._add("neg", MOVE, torch.neg, nodes, result)
        is_complex = operators.has_complex([result, *args])
        if func is operators.aten.view.dtype and is_complex:
            return None
        if func is operators.aten.view.dtype:
            source, target = args[0].dtype, result.dtype
            bits = lambda x: wide(x.to(source).contiguous().view(target))  # noqa: E731
            return self._add("bits", DISCONTINUOUS, bits, nodes[:1], result)
        if result.is_floating_point() and (name in operators.FACTORIES or "dtype" in kwargs):
            kwargs = kwargs | {"dtype": torch.float64} if name != "zero" else kwargs
        if result.is_complex() and "dtype" in kwargs:
            kwargs = kwargs | {"dtype": torch.complex128}
        if name in operators.FACTORIES:
            is_shape_only = "empty" in name or name == "zero"
            value = wide(torch.zeros_like(result) if is_shape_only else func(*args, **kwargs))
            return self._add(name, MOVE, lambda: value, (), result)
        rule = operators.rule_of(func, name, args, kwargs, result, position)
        if operators.is_random(func):
            return self._unknown(func, result)
        if name in operators.OVERWRITES and rule is MOVE:
            operators.require_one_writer(name, args)
        if name in ("view", "_unsafe_view", "_reshape_alias"):  # Strides may differ in a later run.
            shape = (*result.shape, 2) if is_complex else result.shape
            return self._add("reshape", rule, Tensor.reshape, [nodes[0], shape], result)
        if name in ("view_as_complex", "view_as_real"):
            return self._add(name, rule, operators.aten.alias, nodes, result)
        function = partial(func, **kwargs) if kwargs else func
        if rule.kind is Kind.POINTWISE and any(map(_is_whole, tensors_among(args))):
            function = partial(_on_floats, function)
        if position is not None:
            function = partial(_picking, function, position)
        if rule is UNKNOWN and name not in complex_numbers.FFTS:
            own = operators.each_tensor(real_type, args)
            function = complex_numbers.on_pairs(function, args) if is_complex else function
            return self._black_boxes.add(str(func.overloadpacket), function, [*nodes], own, result)
        if is_complex:
            return self._on_pairs(name, rule, function, args, nodes, result)
        return self._add(name, rule, function, nodes, result)

    def _on_pairs(
        self,
        name: str,
        rule: Rule,
        function: Any,
        args: Sequence[Any],
        nodes: Sequence[Any],
        result: Tensor,
    ) -> Node:
        step = complex_numbers.step(name, rule, function, args, result)
        return self._add(f"complex {name}", *step, nodes, result)


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_cpu else tensor.cpu()


def _for_cpu(kwargs: dict[str, Any]) -> dict[str, Any]:
    return kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs


def _on_floats(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """torch would work on integers in f32."""
    return function(*operators.each_tensor(lambda it: it.double() if _is_whole(it) else it, args))


def _is_whole(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _picking(function: Callable[..., Any], position: int, *args: Any) -> Any:
    return function(*args)[position]
