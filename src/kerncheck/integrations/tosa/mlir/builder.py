"""The grammar's rules, each building its part of the program as soon as it is parsed."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from kerncheck.integrations.tosa.mlir.foreign import Group, Piece, guess_operation
from kerncheck.integrations.tosa.mlir.ir import Attribute, Block, Named, Operation, Value
from kerncheck.integrations.tosa.mlir.lexer import PLAIN_OPERATION
from kerncheck.integrations.tosa.mlir.reader import Token
from kerncheck.integrations.tosa.mlir.types import FunctionType, Type

Attributes: TypeAlias = dict[str, Attribute]
Region: TypeAlias = list[Block]
Entry: TypeAlias = tuple[Token, Attribute]
Section: TypeAlias = tuple[Token, "Token | list[Section] | None"]


class Argument(NamedTuple):
    value: Value | None
    type: Type
    attributes: Attributes


def file(*items: Operation | None) -> list[Operation]:
    return [it for it in items if it]


def alias(name: Token, value: Attribute) -> None:
    name.reader.define(name, value)


def metadata(sections: list[Section]) -> None:
    for key, blob in _within(_within(sections, "dialect_resources"), "builtin"):
        if isinstance(blob, Token):
            key.reader.resources[key.as_name()] = blob.start, blob.end


def section(key: Token, content: Token | list[Section] | None = None) -> Section:
    return key, content


def operation(results: Token | None, operation: Operation, _: Token | None) -> Operation:
    if results:
        operation.results = results.as_values()
    if (
        operation.is_guessed
        and operation.type
        and len(operation.type.results) != len(operation.results)
    ):
        operation.type = None
    return operation


def plain_operation(token: Token, _: Token | None) -> Operation:
    match = PLAIN_OPERATION.match(token.reader.source.text, token.start, token.end)
    assert match
    operands, at = [], match.start(3)
    for name in match[3].split(", "):
        operands.append(Value(name, at))
        at += len(name) + len(", ")
    result, type = Value(match[1], token.start), token.reader.types.signature(*match.span(4))
    return Operation(match[2], match.start(2), [result], operands, {}, type, [])


def generic(name: Token, operands: Token | None, *rest: Any) -> Operation:
    *_, properties, regions, dictionary, type = rest
    attributes = (properties or {}) | (dictionary or {})
    built = Operation(
        name.as_name(),
        name.start,
        [],
        _values(operands),
        attributes,
        _signature(type),
        regions or [],
    )
    if built.name == "func.func":
        for key, kind in ("sym_name", str), ("function_type", FunctionType):
            if not isinstance(attributes.get(key), kind):
                raise name.error(f"this function has no {key}")
    if built.name in ("func.func", "builtin.module") and len(built.regions) != 1:
        raise name.error(f"{built.name} has {len(built.regions)} regions; expected 1")
    if built.name == "builtin.module":
        built.regions = [_one_block(name, built.regions[0])]
    return built


def tosa(name: Token, operands: Token | None, *rest: Any) -> Operation:
    *inline, dictionary, type = rest
    attributes = dict(inline) | (dictionary or {})
    return Operation(name.text, name.start, [], _values(operands), attributes, _signature(type), [])


def inline(name: Token, value: Attribute) -> tuple[str, Attribute]:
    return name.text, value


def inline_enumerator(token: Token) -> tuple[str, Attribute]:
    value = token.reader.attribute(token)
    if token.text.startswith("#") or not isinstance(value, Named):
        raise token.unexpected("an attribute such as 'block_size<BLOCK_SIZE_32>', or ':'")
    return value.name, Named(f"tosa.{value.name}", value.body, value.parameters)


def module(
    word: Token, name: Token | None, attributes: Attributes | None, body: Region
) -> Operation:
    attributes = (attributes or {}) | ({"sym_name": name.as_name()} if name else {})
    regions = [_one_block(word, body)]
    return Operation("builtin.module", word.start, attributes=attributes, regions=regions)


def function(
    word: Token,
    visibility: Token | None,
    name: Token,
    inputs: list[Argument],
    outputs: list[Argument] | None,
    dictionary: Attributes | None,
    body: Region | None,
) -> Operation:
    outputs = outputs or []
    type = FunctionType(tuple(it.type for it in inputs), tuple(it.type for it in outputs))
    attributes: Attributes = {
        **(dictionary or {}),
        "sym_name": name.as_name(),
        "function_type": type,
    }
    if visibility:
        if visibility.text not in ("private", "public", "nested"):
            raise visibility.unexpected("'private', 'public', 'nested' or a name such as @main")
        attributes["sym_visibility"] = visibility.text
    for key, side in ("arg_attrs", inputs), ("res_attrs", outputs):
        if any(it.attributes for it in side):
            attributes[key] = [it.attributes for it in side]
    if body is not None:
        body = body or [Block([], [])]
        if named := _named(inputs):
            if body[0].arguments:
                raise word.error("this function names its arguments again in its first block")
            body[0].arguments = named
    return Operation("func.func", word.start, attributes=attributes, regions=[body or []])


def argument(name: Token, type: Type, attributes: Attributes | None, _: Token | None) -> Argument:
    value, *others = name.as_values()
    if others or "#" in value.name:
        raise name.unexpected("one name before its type")
    return Argument(value, type, attributes or {})


def annotated_type(type: Type, attributes: Attributes | None) -> Argument:
    return Argument(None, type, attributes or {})


def results(written: Token | list[Argument]) -> list[Argument]:
    return [Argument(None, written.as_type(), {})] if isinstance(written, Token) else written


def keyword_dictionary(_: Token, dictionary: Attributes) -> Attributes:
    return dictionary


def return_(
    word: Token, attributes: Attributes | None, operands: Token | None, types: list[Type] | None
) -> Operation:
    type = FunctionType(tuple(types or ()), ())
    return Operation("func.return", word.start, [], _values(operands), attributes or {}, type)


def region(unlabelled: list[Operation] | None = None, *blocks: Block) -> Region:
    return [Block([], unlabelled), *blocks] if unlabelled else list(blocks)


def block(_: Token, arguments: list[Argument] | None, operations: list[Operation]) -> Block:
    return Block(_named(arguments or []), operations)


def foreign(name: Token, *pieces: Piece) -> Operation:
    return guess_operation(name, pieces)


def group(*pieces: Piece) -> Group:
    return pieces


def type(written: Token | FunctionType) -> Type:
    return written.as_type()


def function_type(inputs: list[Type] | None, results: Token | list[Type] | None) -> FunctionType:
    results = [results.as_type()] if isinstance(results, Token) else results
    return FunctionType(tuple(inputs or ()), tuple(results or ()))


def dictionary(entries: Attributes | None = None) -> Attributes:
    return entries or {}


def parameters(*entries: Entry) -> Attributes:
    attributes: Attributes = {}
    for key, value in entries:
        name = key.as_name()
        if name in attributes:
            raise key.error(f"the attribute {name!r} is given twice")
        attributes[name] = value
    return attributes


def entry(key: Token, value: Attribute) -> Entry:
    return key, value


def literal(token: Token, type: Token | None = None) -> Attribute:
    return token.reader.attribute(token, type.as_type() if type else None)


def array(type: Token, *items: Token) -> list[Attribute]:
    return [literal(it, type) for it in items]


def list_(*items: object) -> list[object]:
    return list(items)


sections = regions = arguments = annotated_types = operations = types = list_


def _values(token: Token | None) -> list[Value]:
    return token.as_values() if token else []


def _signature(written: Token | FunctionType) -> FunctionType:
    if isinstance(written, Token):
        return written.reader.types.signature(written.start, written.end)
    return written


def _named(arguments: list[Argument]) -> list[tuple[Value, Type]]:
    return [(it.value, it.type) for it in arguments if it.value]


def _one_block(module: Token, body: Region) -> Region:
    if len(body) > 1:
        raise module.error(f"this module has {len(body)} blocks; expected 1")
    return body or [Block([], [])]


def _within(sections: Iterable[Section], name: str) -> list[Section]:
    parts = [content for key, content in sections if key.text == name]
    return [it for part in parts if isinstance(part, list) for it in part]
