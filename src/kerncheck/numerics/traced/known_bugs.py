"""Known faults, each as a change to one step of a reference."""

import math
from collections.abc import Callable

from torch import Tensor

from kerncheck.errors import UsageError
from kerncheck.numerics.traced.copies import changed
from kerncheck.numerics.traced.graph import Graph, Node, origin

Step = Callable[..., Tensor]


def _constant(node: Node, name: str) -> float | None:
    """The number, if the node is this operator on a tensor and a number."""
    is_so = node.name == name and len(node.args) == 2 and type(node.args[1]) in (int, float)
    return node.args[1] if is_so else None


def _variance(change: int) -> Callable[[Node], Step | None]:
    def inject(node: Node) -> Step | None:
        if not _constant(node, "div") or (total := origin(node.inputs[0])).name != "sum":
            return None
        is_square = _is_square(origin(total.inputs[0]))
        return (lambda total, count: total / (count + change)) if is_square else None

    return inject


def _padded_mean(node: Node) -> Step | None:
    if not _constant(node, "div") or origin(node.inputs[0]).name != "sum":
        return None
    return lambda total, count: total / 2 ** math.ceil(math.log2(count))


def _epsilon(root: Callable[[Tensor, float], Tensor]) -> Callable[[Node], Step | None]:
    def inject(node: Node) -> Step | None:
        eps = node.name in ("sqrt", "rsqrt") and _constant(origin(node.inputs[0]), "add")
        power = 1 if node.name == "sqrt" else -1
        return (lambda x: root((x - eps).clamp(min=0), eps) ** power) if eps else None

    return inject


def _other_epsilon(other: float) -> Callable[[Node], Step | None]:
    return _epsilon(lambda x, eps: (x + other).sqrt())


def _is_square(node: Node) -> bool:
    return node.name == "mul" and node.args[0] is node.args[1]


def _overflowing_square(node: Node) -> Step | None:
    return (
        (lambda x, _: (x * x).masked_fill(x.abs() >= 256, math.inf)) if _is_square(node) else None
    )


def _tanh_for_erf(node: Node) -> Step | None:
    if node.name != "erf":
        return None
    return lambda x: (2 / math.sqrt(math.pi) * (x + 2 * 0.044715 * x**3)).tanh()


def _erf_for_tanh(node: Node) -> Step | None:
    if node.name != "tanh" or _constant(node.inputs[0], "mul") != math.sqrt(2 / math.pi):
        return None

    def erf(inner: Tensor) -> Tensor:
        """Solves the cubic for what went into it."""
        radius = math.sqrt(1 / (3 * 0.044715))
        cubic = inner / math.sqrt(2 / math.pi)
        x = 2 * radius * ((1.5 * cubic / radius).asinh() / 3).sinh()
        return (x * math.sqrt(0.5)).erf()

    return erf


def _scores(power: int) -> Callable[[Node], Step | None]:
    def inject(node: Node) -> Step | None:
        is_scale = _constant(node, "mul") or _constant(node, "div")
        if not is_scale or not origin(node.inputs[0]).rule.is_product:
            return None
        return lambda product, scale: node.function(product, scale**power)

    return inject


def _diagonal(shift: int) -> Callable[[Node], Step | None]:
    def inject(node: Node) -> Step | None:
        if node.name not in ("tril", "triu"):
            return None
        return lambda mask, diagonal=0: node.function(mask, diagonal + shift)

    return inject


KNOWN_BUGS: dict[str, Callable[[Node], Step | None]] = {
    "the mean of the squares divides by one less than it should": _variance(-1),
    "the mean of the squares divides by one more than it should": _variance(1),
    "a mean counts the padding up to a power of two": _padded_mean,
    "epsilon is added outside the square root": _epsilon(lambda x, eps: x.sqrt() + eps),
    "epsilon is left out": _epsilon(lambda x, eps: x.sqrt()),
    **{f"epsilon is {it:g}": _other_epsilon(it) for it in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-12)},
    "squares overflow f16": _overflowing_square,
    "the tanh approximation stands in for erf": _tanh_for_erf,
    "erf stands in for the tanh approximation": _erf_for_tanh,
    "the product is not scaled": _scores(0),
    "the product is scaled twice, or the scale lacks its square root": _scores(2),
    "the triangular mask lies one place too far right": _diagonal(1),
    "the triangular mask lies one place too far left": _diagonal(-1),
}


def with_bug(graph: Graph, text: str) -> Graph:
    """A copy of the graph that has the bug. Raises `UsageError` if no step could have it."""
    steps = {node: step for node in graph.nodes if (step := KNOWN_BUGS[text](node))}
    if not steps:
        raise UsageError(f"no step allows that {text}")
    return changed(graph, lambda node: {"function": steps.get(node, node.function)})
