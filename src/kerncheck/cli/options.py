"""Makes flags of the declared options, and of the formats of a report."""

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from kerncheck.errors import UsageError
from kerncheck.options import Option, Options, declared
from kerncheck.reports.files import Outputs
from kerncheck.reports.formats import FORMATS
from kerncheck.spec.check_spec import OPTIONS
from kerncheck.spec.manual import flags_of

Command = Callable[..., None]

NARROWING = tuple(name for name, (it, _) in declared(Options).items() if it.narrows)


def with_options(*names: str, required: str = "", **defaults: Any) -> Callable[[Command], Command]:
    """Adds these options' flags to a command, whose parameter `values` gets them by name."""

    def parameter(name: str) -> inspect.Parameter:
        option, default = OPTIONS[name]
        default = inspect.Parameter.empty if name == required else defaults.get(name, default)
        flag = typer.Option(*flags_of(name), metavar=option.metavar or None, help=option.help)
        return _keyword(name, Annotated[_flag_type(option, default), flag], default)

    def values(given: dict[str, Any]) -> dict[str, Any]:
        return {name: _value(name, it) for name, it in given.items()}

    return _replacing("values", [*map(parameter, names)], values)


def _flag_type(option: Option, default: object) -> Any:
    if option.repeats or option.separator:
        return list[str] | None
    if isinstance(default, int | float):
        return type(default)
    return option.toml | None if option.toml in (int, float) else str | None


def with_outputs(*formats: str) -> Callable[[Command], Command]:
    """Adds a flag for each of these formats, or for all, to a command that takes `outputs`."""
    flags = {it: typer.Option(metavar="OUT", help=FORMATS[it]) for it in formats or FORMATS}
    parameters = [_keyword(it, Annotated[Path | None, flag], None) for it, flag in flags.items()]
    return _replacing("outputs", parameters, Outputs.of)


def spelled(name: str) -> str:
    return "a kernel" if name == "kernel" else flags_of(name)[0]


def pairs(flag: str, texts: Sequence[str], separator: str) -> dict[str, str]:
    found = {}
    for text in texts:
        name, has_separator, value = text.partition(separator)
        if not has_separator:
            raise UsageError(f"{flag} is {text!r}; expected NAME{separator}VALUE")
        found[name.strip()] = value.strip()
    return found


def _value(name: str, given: Any) -> Any:
    """As Python or a suite file would give it."""
    option = OPTIONS[name][0]
    read = _literal if option.is_literal else lambda text: text
    if option.separator:
        table = pairs(spelled(name), given or (), option.separator)
        return {key: read(text) for key, text in table.items()}
    return given if given is None else read(given)


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _replacing(
    name: str, parameters: list[inspect.Parameter], gather: Callable[[dict[str, Any]], Any]
) -> Callable[[Command], Command]:
    """Typer sees `parameters` in place of the one called `name`, which gets them gathered."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**given: Any) -> None:
            gathered = gather({it.name: given.pop(it.name) for it in parameters})
            command(**given, **{name: gathered})

        own = [it for it in inspect.signature(command).parameters.values() if it.name != name]
        call.__signature__ = inspect.Signature([*own, *parameters])  # type: ignore[attr-defined]
        call.__annotations__ = {it.name: it.annotation for it in (*own, *parameters)}
        return call

    return decorate
