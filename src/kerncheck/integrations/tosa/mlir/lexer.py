"""Text to tokens. Types, constants and locations are one token each, however long."""

import re
from collections.abc import Iterator

from kerncheck.integrations.tosa.mlir.limits import MAX_NESTING
from kerncheck.integrations.tosa.mlir.source import MlirError, Source, Span

# Repeats are possessive, to keep time linear. A repeated group is atomic as well, because without
# that, Python before 3.11.5 keeps the text of a repeat that failed.
GAP = r"\s*+(?>//[^\n]*+\s*+)*+"
STRING = r'"[^"\\\n]*+(?>\\.[^"\\\n]*+)*+"'
NAME = r"(?:[A-Za-z_$.][\w$.-]*+|\d++)"  # What follows %, ^, # or !.
WORD = r"[A-Za-z_][\w$.]*+"
SCALAR = r"(?:[su]?i\d++|b?f16|t?f32|f64|f80|f128|f[468]E\dM\d\w*+|index|none)(?![\w$.])"
TYPE_KEYWORD = r"(?:tensor|vector|memref|complex|tuple)"
VALUE = rf"%{NAME}(?>\#\d++|\s*+:\s*+\d++)?+"
PLAIN_TYPE = rf"(?:tensor<[\w?*]*+>|{SCALAR})"

_SYMBOL = rf"@(?:{WORD}|{STRING})"
_SHORT_NAME = r"(?:module|return|call|call_indirect|constant(?=\s*+@))"
_OPERATION = rf"(?:[A-Za-z_]\w*+\.[\w$.]++|{_SHORT_NAME}(?![\w$.]))"
# Braces hold a region if they start as an operation or a block does, and otherwise attributes.
_REGION_START = rf"[%^] | {STRING}\s*+\( | (?:[\w.]*return|\w++\.yield)\b(?!{GAP}=)"
_REGION_START += rf" | {_OPERATION}(?!{GAP}[=,}}])"

_TOKEN = re.compile(
    rf"""{GAP}(?:
      (?P<punctuation> -> | [(),:=\[\]}}<>] )
    | (?P<TYPE> {PLAIN_TYPE} )
    | (?P<VALUES> {VALUE}(?>{GAP},{GAP}{VALUE})*+ )
      (?P<RESULTS> {GAP}=(?!{GAP}(?:[-%\#(\d]|max\b|min\b|affine_map\b)) )?  # Not `for %i = 0`.
    | (?P<operation> {_OPERATION} )
    | (?P<_EMPTY> \{{{GAP}\}} )
    | (?P<_REGION> \{{(?={GAP}(?:{_REGION_START})) )
    | (?P<_METADATA> \{{-\# ) | (?P<_METADATA_END> \#-\}} )
    | (?P<LBRACE> \{{ )
    | (?P<NUMBER> -?(?:0x[0-9a-fA-F]++ | \d++(?>\.\d*+(?>[eE][-+]?\d++)?+)?+) )
    | (?P<string> " )
    | (?P<ALIAS> [\#!]{NAME} ){GAP}=
    | (?P<open_TYPE> {TYPE_KEYWORD}\s*+< | !{NAME}< )
    | (?P<open_DENSE> dense(?:_resource)?\s*+< )
    | (?P<open_LOCATION> loc\s*+\( )
    | (?P<open_NAMED> {WORD}(?:\[\d++\])?\s*+< | \#{NAME}< )
    | (?P<bare_TYPE> !{NAME} ) | (?P<bare_NAMED> \#{NAME} )
    | (?P<ATTRIBUTES> attributes(?![\w$.]) )
    | (?P<WORD> {WORD} )
    | (?P<SYMBOL> {_SYMBOL}(?>::{_SYMBOL})*+ )
    | (?P<SUCCESSOR> \^{NAME} )
    | (?P<SIGN> [-+*?|] )
    | (?P<end> \Z )
    | (?P<STRAY> . )
    )""",
    re.VERBOSE | re.ASCII,
)
# Half of a program's tokens would be in its operations' types, so the usual form of those is one.
_SIGNATURE = re.compile(rf" (\((?:{PLAIN_TYPE}(?>, {PLAIN_TYPE})*+)?\) -> {PLAIN_TYPE})", re.ASCII)
# So is a whole operation that follows such a type, and has only that, a result and operands.
PLAIN_OPERATION = re.compile(
    rf"\s*+(%{NAME}) = (tosa\.\w++) (%{NAME}(?>, %{NAME})*+) :{_SIGNATURE.pattern}", re.ASCII
)
_BRACKET = re.compile(r'[<>(){}"/]')
_STRING = re.compile(STRING)
_NEXT = re.compile(GAP + "(.?)", re.ASCII)

PUNCTUATION = {
    "(": "LPAR",
    ")": "RPAR",
    "[": "LSQB",
    "]": "RSQB",
    "{": "LBRACE",
    "}": "RBRACE",
    "<": "LESSTHAN",
    ">": "MORETHAN",
    ",": "COMMA",
    ":": "COLON",
    "=": "EQUAL",
    "->": "ARROW",
}
_CLOSERS = {"<": ">", "(": ")", "{": "}"}
_NESTING = dict.fromkeys(["LPAR", "LSQB", "LBRACE", "_REGION"], 1)
_NESTING |= dict.fromkeys(["RPAR", "RSQB", "RBRACE"], -1)
_OPERATIONS = {"TOSA": True, "GENERIC": True}
_OPERATIONS |= dict.fromkeys(["FOREIGN", "MODULE", "FUNC", "RETURN", "LABEL", "ALIAS"], False)
"""What starts a statement, and whether that ends with a function type."""
_OWN_SYNTAX = {
    **dict.fromkeys(["module", "builtin.module"], "MODULE"),
    **dict.fromkeys(["return", "func.return"], "RETURN"),
    "func.func": "FUNC",
    **dict.fromkeys(["tosa.cond_if", "tosa.while_loop", "tosa.yield"], "FOREIGN"),
    **dict.fromkeys(["tosa.variable", "tosa.variable_read", "tosa.variable_write"], "FOREIGN"),
    **dict.fromkeys(["tosa.variable.read", "tosa.variable.write"], "FOREIGN"),
}


def tokens(source: Source, span: Span) -> Iterator[tuple[str, int, int]]:
    """Each token's terminal in the grammar, and its span. The last is `$END`."""
    text, (at, limit), depth = source.text, span, 0
    untyped = -1  # The depth of the operation of the grammar's own whose type is still to come.
    while True:
        match = _TOKEN.match(text, at, limit)
        assert match and match.lastgroup  # Anything else is a STRAY.
        kind = match.lastgroup
        start, end = match.span("VALUES" if kind == "RESULTS" else kind)
        if kind == "end":
            yield "$END", at, at
            return
        at = match.end()
        if kind == "punctuation":
            kind = PUNCTUATION[text[start:end]]
        elif kind == "operation":
            name = text[start:end]
            kind = _OWN_SYNTAX.get(name, "TOSA" if name.startswith("tosa.") else "FOREIGN")
        elif kind == "string":
            at = end = string_end(source, start, limit)
            kind = "GENERIC" if _next(text, end, limit)[0] == "(" else "STRING"
        elif kind == "SUCCESSOR":
            kind = "LABEL" if _is_label(source, end, limit) else kind
        elif kind[0].islower():
            if kind.startswith("open"):
                at = end = closing(source, end - 1, limit)
            kind = kind.partition("_")[2]
        if kind in _NESTING:
            depth += _NESTING[kind]
            if depth > MAX_NESTING:
                raise too_deep(source, start)
            untyped = untyped if depth >= untyped else -1
        elif kind in _OPERATIONS:
            untyped = depth if _OPERATIONS[kind] else -1
        elif kind == "COLON" and depth == untyped:
            untyped = -1
            if depth < MAX_NESTING and (match := _SIGNATURE.match(text, at, limit)):
                yield kind, start, end
                kind, (start, end), at = "SIGNATURE", match.span(1), match.end()
        yield kind, start, end
        while kind == "SIGNATURE" and (match := PLAIN_OPERATION.match(text, at, limit)):
            if match[2] in _OWN_SYNTAX:
                break
            at = match.end()
            yield "PLAIN_OPERATION", match.start(1), at


def closing(source: Source, opening: int, limit: int) -> int:
    """The offset just past the bracket that closes the one at `opening`."""
    text, at, unclosed = source.text, opening + 1, [opening]
    while unclosed:
        opener = text[unclosed[-1]]
        match = _BRACKET.search(text, at, limit)
        if not match:
            raise source.error(unclosed[-1], f"this '{opener}' has no '{_CLOSERS[opener]}'")
        mark, (start, at) = match[0], match.span()
        if mark == '"':
            at = string_end(source, start, limit)
        elif mark == "/":
            at = max(at, _next(text, start, limit)[1])
        elif text.startswith("->", start - 1) or (
            opener == "(" and mark in "<>" and text[at : at + 1] == "="
        ):
            continue  # An arrow, or a comparison in an affine set.
        elif mark in _CLOSERS:
            unclosed.append(start)
            if len(unclosed) > MAX_NESTING:
                raise too_deep(source, start)
        elif mark == _CLOSERS[opener]:
            unclosed.pop()
        else:
            raise source.error(start, f"found '{mark}'; expected '{_CLOSERS[opener]}'")
    return at


def string_end(source: Source, opening: int, limit: int) -> int:
    text = source.text
    end = text.find('"', opening + 1, limit)  # Far quicker than a pattern on a long hex string.
    if end > 0 and text.find("\\", opening, end) < 0 and text.find("\n", opening, end) < 0:
        return end + 1
    if match := _STRING.match(text, opening, limit):
        return match.end()
    raise source.error(opening, "this string has no closing quote on its line")


def too_deep(source: Source, offset: int) -> MlirError:
    return source.error(offset, f"this is nested deeper than the limit of {MAX_NESTING}")


def _next(text: str, at: int, limit: int) -> tuple[str, int]:
    """The next character that is neither space nor comment, and its offset."""
    match = _NEXT.match(text, at, limit)
    assert match
    return match[1], match.start(1)


def _is_label(source: Source, after_name: int, limit: int) -> bool:
    """Whether `^name` starts a block, rather than naming one to branch to."""
    mark, at = _next(source.text, after_name, limit)
    if mark == "(":
        mark, _ = _next(source.text, closing(source, at, limit), limit)
    return mark == ":"
