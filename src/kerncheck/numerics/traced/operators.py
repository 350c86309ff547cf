"""What a call of one of torch's operators is: a step with a rule, or a recipe of other steps."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kerncheck._compat.arguments import tensors_among
from kerncheck._compat.torch import composite_key, decompositions, has_kernel, op_schema
from kerncheck.errors import OutsideDomain
from kerncheck.numerics.traced import complex_numbers, recurrent, segments  # noqa: F401
from kerncheck.numerics.traced.recipes import RECIPES
from kerncheck.numerics.traced.rules import MOVE, UNKNOWN, Kind, Rule, has_rule, rule_for

aten = torch.ops.aten
COMPOSITE = composite_key.value

FACTORIES = """
    arange empty empty_like empty_permuted empty_strided eye full full_like iota linspace new_empty
    new_empty_strided new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros zeros_like
""".split()  # noqa: SIM905
OVERWRITES = {"scatter", "index_copy", "index_put", "_index_put_impl", "_unsafe_index_put"}


@cache
def described(func: Any) -> tuple[str, bool, bool]:
    """Its name, whether it writes to an argument, and whether torch makes it of other operators."""
    name = func.overloadpacket.__name__
    is_composite = has_kernel(func.name(), COMPOSITE)
    has_own = has_kernel(func.name(), "CPU")
    pure = name if name.endswith("__") else name.removesuffix("_")
    return pure, op_schema.of(func).is_mutable, is_composite and not has_own


@cache
def steps_of(func: Any) -> Callable[..., Any] | None:
    name, *_ = described(func)
    if func.namespace == "aten" and name in RECIPES:
        return RECIPES[name]
    if has_rule(name) or name in (*FACTORIES, *complex_numbers.RULES, "_to_copy", "as_strided"):
        return None
    if is_random(func):
        return None
    return decompositions.value.get(func) or func.py_kernels.get(COMPOSITE)  # type: ignore[no-any-return]


def rule_of(
    func: Any, name: str, args: Sequence[Any], kwargs: Any, result: Tensor, position: int | None
) -> Rule:
    """`UNKNOWN` if it has none."""
    if func.namespace not in ("aten", "prims") or is_random(func):
        return UNKNOWN
    if name in complex_numbers.RULES and has_complex([result, *args]):
        return complex_numbers.RULES[name]
    rule = rule_for(name, args, kwargs, result, position) if has_rule(name) else UNKNOWN
    is_on_integers = not has_floats([result, *args])
    return MOVE if is_on_integers and rule.kind is not Kind.CHOICE else rule


@cache
def is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags


def require_one_writer(name: str, args: Sequence[Any]) -> None:
    """Where indices repeat, torch does not say which value is kept."""
    hits = torch.zeros(args[0].shape)
    if name == "scatter" and isinstance(args[3], Tensor):
        hits.scatter_add_(args[1], args[2], torch.ones(args[2].shape))
    elif name == "index_copy":
        hits.index_add_(args[1], args[2], torch.ones(args[3].shape))
    elif name != "scatter" and args[2].numel() > 1:
        aten.index_put_(hits, args[1], torch.ones(()), True)
    if (hits > 1).any():
        raise OutsideDomain("the reference writes to one element twice, in no set order")


def each_tensor(change: Callable[[Tensor], Any], args: Sequence[Any]) -> list[Any]:
    changed = list(args)
    for at, arg in enumerate(args):
        if type(arg) in (list, tuple):
            changed[at] = each_tensor(change, arg)
        elif type(arg) is not int and isinstance(arg, Tensor):  # torch's metaclass is slow to ask.
            changed[at] = change(arg)
    return changed


def has_floats(args: Sequence[Any]) -> bool:
    return any(it.is_floating_point() or it.is_complex() for it in tensors_among(args))


def has_complex(args: Sequence[Any]) -> bool:
    return any(it.is_complex() for it in tensors_among(args))
