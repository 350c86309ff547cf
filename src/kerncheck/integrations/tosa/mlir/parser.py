"""Runs the grammar over the tokens, and puts syntax errors into words."""

import hashlib
import io
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Lark, UnexpectedToken

from kerncheck.caches import cached
from kerncheck.integrations.tosa.mlir import builder, lexer
from kerncheck.integrations.tosa.mlir.ir import Block, Operation
from kerncheck.integrations.tosa.mlir.reader import Reader, Token
from kerncheck.integrations.tosa.mlir.source import MlirError, Source, Span

# The lexer tells a region from attributes by how they start, which a mistake there can disguise.
_OTHER_BRACE = {"LBRACE": "_REGION", "_REGION": "LBRACE"}

# A phrase, the terminal that shows that it may come next, and the others that it covers.
_PHRASES = [
    ("an operation", "GENERIC", "RESULTS TOSA FOREIGN MODULE FUNC RETURN ALIAS _METADATA LABEL"),
    ("an attribute's value", "NUMBER", "STRING WORD NAMED DENSE TYPE SYMBOL LSQB LPAR LBRACE"),
    ("an attribute's name", "TOSA", "WORD STRING TYPE ATTRIBUTES FOREIGN MODULE FUNC RETURN"),
    ("a value such as %0", "VALUES", ""),
    ("a type", "TYPE", "LPAR"),
    ("a name such as @main", "SYMBOL", "WORD"),
    ("an attribute", "NAMED", "WORD LBRACE"),
    ("a region in braces", "_REGION", ""),
    ("a string", "STRING", ""),
    ("a block such as ^bb0", "SUCCESSOR", ""),
    ("'attributes'", "ATTRIBUTES", ""),
    ("'#-}'", "_METADATA_END", ""),
    *((f"'{mark}'", terminal, "") for mark, terminal in lexer.PUNCTUATION.items()),
]


def parse(source: Source) -> Operation:
    """The text's `builtin.module`, or an implicit one around its operations."""
    reader = Reader(source, _run)
    operations: list[Operation] = _run(reader, source.span, "file")
    reader.finish()
    if len(operations) == 1 and operations[0].name == "builtin.module":
        return operations[0]
    return Operation("builtin.module", source.span[0], regions=[[Block([], operations)]])


def _run(reader: Reader, span: Span, rule: str) -> Any:
    parser: Any = _grammar().parse_interactive("", start=rule)
    feed = parser.parser_state.feed_token  # Of a token, Lark needs only the `type`.
    for terminal, start, end in lexer.tokens(reader.source, span):
        token = Token(terminal, start, end, reader)
        if terminal == "LOCATION":
            reader.note_location(token)
        try:
            result = feed(token, terminal == "$END")
        except UnexpectedToken:
            accepted = parser.accepts()
            if _OTHER_BRACE.get(terminal) not in accepted:
                raise _syntax_error(token, accepted, rule == "file") from None
            feed(Token(_OTHER_BRACE[terminal], start, end, reader))
    return result


def _syntax_error(token: Token, accepted: set[str], in_file: bool) -> MlirError:
    if {"SIGN", "GENERIC"} <= accepted:  # Within a foreign operation, nearly anything may follow.
        accepted &= {"GENERIC", "RBRACE"}
    elif "SIGN" in accepted:
        accepted &= {"RPAR", "RSQB"}
    phrases = []
    for phrase, terminal, covered in _PHRASES:
        if terminal in accepted:
            phrases.append(phrase)
            accepted -= set(covered.split())
    *others, last = phrases or ["nothing more"]
    expected = f"{', '.join(others)} or {last}" if others else last
    if token.type != "$END":
        return token.unexpected(expected)
    return token.error(
        f"found the end of the {'text' if in_file else 'attribute'}; expected {expected}"
    )


class _Rules:
    """Hands each rule's children to the builder's function of the same name."""

    def __getattr__(self, rule: str) -> Any:
        if rule.startswith("_") or not rule.islower():
            raise AttributeError(rule)
        build = getattr(builder, rule)
        return lambda children: build(*children)


@cache
def _grammar() -> Lark:
    """Its tables take longer to build than a small program takes to verify."""
    text = Path(__file__).with_name("grammar.lark").read_text()

    def build() -> bytes:
        saved, starts = io.BytesIO(), ["file", "parameters", "array"]
        Lark(text, parser="lalr", lexer="basic", start=starts, transformer=_Rules()).save(saved)
        return saved.getvalue()

    key = repr((text, Path(__file__).read_bytes(), lark.__version__)).encode()
    return Lark.load(io.BytesIO(cached(f"g{hashlib.sha256(key).hexdigest()}", build)))
