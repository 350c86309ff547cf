"""Finds the smallest input that breaks a tensor kernel, and names the cause.

PYTEST_DONT_REWRITE, or pytest warns when it finds that its plugin's package is already imported.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerncheck import kernels, ops, tosa
    from kerncheck.api import check, verify
    from kerncheck.cases.dims import Dim
    from kerncheck.errors import UsageError
    from kerncheck.numerics.accumulated import Accumulated
    from kerncheck.numerics.accuracy import Exact, Rounded
    from kerncheck.numerics.compare.comparison import assert_close, compare
    from kerncheck.numerics.dot import Dot
    from kerncheck.ops.base.form import Form
    from kerncheck.ops.base.post_ops import PostOp
    from kerncheck.ops.base.roles import Index
    from kerncheck.ops.definition import operator
    from kerncheck.reports.finding import Finding
    from kerncheck.reports.report import Report
    from kerncheck.runners.python.as_if_cuda import as_if_cuda
    from kerncheck.sanitizer.running import sanitize

# Each name loads on first use, so that the command line starts at once.
_HOMES = {
    "api": "check verify",
    "cases.dims": "Dim",
    "reports.finding": "Finding",
    "errors": "UsageError",
    "numerics.accumulated": "Accumulated",
    "numerics.accuracy": "Exact Rounded",
    "numerics.compare.comparison": "assert_close compare",
    "numerics.dot": "Dot",
    "ops.definition": "operator",
    "ops.base.post_ops": "PostOp",
    "ops.base.roles": "Index",
    "ops.base.form": "Form",
    "reports.report": "Report",
    "runners.python.as_if_cuda": "as_if_cuda",
    "sanitizer.running": "sanitize",
}

__all__ = [
    "Accumulated",
    "Dim",
    "Dot",
    "Exact",
    "Finding",
    "Form",
    "Index",
    "PostOp",
    "Report",
    "Rounded",
    "UsageError",
    "as_if_cuda",
    "assert_close",
    "check",
    "compare",
    "kernels",
    "operator",
    "ops",
    "sanitize",
    "tosa",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("formats", "kernels", "ops", "tosa"):
        return import_module(f"kerncheck.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"kerncheck.{home}"), name))
    raise AttributeError(f"module 'kerncheck' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
