"""Defines one kernel of a file, without running the program that the file may be."""

import ast
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kerncheck.errors import UsageError
from kerncheck.tracing.blame import blame

_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
_DECLARATIONS = ast.Import, ast.ImportFrom, ast.FunctionDef


def define(file: Path, qualified_name: str, package: str) -> Any:
    """Runs only the statements that its body needs. It has no decorator but `triton.jit`."""
    try:
        scope: Any = ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    statements = list(scope.body)
    for name in qualified_name.replace("<locals>.", "").split("."):
        outer = scope
        found = [it for it in _own_nodes(outer) if isinstance(it, _SCOPES[:3]) and it.name == name]
        if not found:
            raise UsageError(f"{file} no longer defines {qualified_name}")
        scope = found[-1]
        if not isinstance(outer, ast.Module):
            statements += [it for it in outer.body if isinstance(it, _DECLARATIONS)]
    scope.decorator_list = [it for it in scope.decorator_list if "jit" in ast.unparse(it)][-1:]
    others = [it for it in statements if scope not in ast.walk(it)]
    module = ast.Module([*_needed(others, scope), scope], [])
    depth = len(package.split(".")) if package else 0
    sys.path[:0] = map(str, file.parents[depth : depth + 1])
    names = {"__name__": f"{package}.{file.stem}".lstrip("."), "__package__": package}
    try:
        exec(compile(module, file, "exec"), namespace := {**names, "__file__": str(file)})
    except Exception as error:
        raise UsageError(f"cannot define {qualified_name} by itself: {blame(error)}") from None
    return namespace[scope.name]


def _needed(statements: list[ast.stmt], kernel: ast.stmt) -> list[ast.stmt]:
    needed: set[ast.stmt] = set()
    names = {"*", *_free(kernel)}
    while more := [it for it in statements if it not in needed and names & {*_bound([it])}]:
        needed.update(more)
        names.update(name for it in more for name in _free(it))
    return [it for it in statements if it in needed]


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Without what is inside the scopes that it holds."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(node)


def _bound(statements: Iterable[ast.stmt]) -> Iterator[str]:
    for node in _own_nodes(ast.Module(list(statements), [])):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias(name, asname):
                yield asname or name.partition(".")[0]
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            yield "*"


def _free(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    read = {it.id for it in nodes if isinstance(it, ast.Name)}
    if not isinstance(statement, ast.FunctionDef):
        return read
    return read - {*_bound(statement.body), *(it.arg for it in nodes if isinstance(it, ast.arg))}
