"""The built-in operators. Each is found by looking through the modules here, and in dialects."""

import sys
from importlib import import_module
from pkgutil import walk_packages
from typing import TYPE_CHECKING, Any

from kerncheck.errors import unknown
from kerncheck.ops.base.op import Op

_FOUND = {
    value.name: value
    for module in walk_packages(__path__, f"{__name__}.")
    for value in vars(import_module(module.name)).values()
    if isinstance(value, Op)
}
OPS: dict[str, Op] = dict(sorted(_FOUND.items(), key=lambda item: ("." in item[0], item[0])))

for _name, _op in OPS.items():
    _package, _, _own_name = f"{__name__}.{_name}".rpartition(".")
    setattr(sys.modules[_package], _own_name, _op)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


def find(op: Op | str | None) -> Op:
    if isinstance(op, Op):
        return op
    if not isinstance(op, str) or op not in OPS:
        raise unknown("operator", op, OPS)
    return OPS[op]


def is_built_in(op: Op) -> bool:
    return op.name in OPS and OPS[op.name].definition is op.definition
