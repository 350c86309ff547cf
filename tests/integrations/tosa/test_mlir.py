import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from kerncheck.errors import UsageError
from kerncheck.formats import format_of
from kerncheck.integrations.tosa.mlir import (
    Dense,
    Diagnostic,
    MlirError,
    Named,
    Source,
    limits,
    parse,
)
from kerncheck.integrations.tosa.mlir import source as source_module

CORPUS, TOOLS = os.environ.get("KERNCHECK_CORPUS"), os.environ.get("KERNCHECK_TOSA_TOOLS")

FP4 = "!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:f4E2M1FN%s>"
CAST = "(tensor<2x32xf32>) -> (tensor<2x32xf4E2M1FN>, tensor<2x1xf8E8M0FNU>)"

# In the generic form, which every release of tosa-opt reads.
TOSA = f"""
!v = tensor<2xf32>
#b = loc(unknown)
#one = dense<1.0> : !v
module @m attributes {{tosa.target_env = #tosa.target_env<specification_version = "1.1.draft",
    level = "8k", profiles = [pro_fp], extensions = [mxfp]>}} {{
  func.func private @outside(!v {{a.b}}) -> (!v {{a.c = "x"}})
  func.func @main(%a: !v {{a.name = "a"}} loc(#a), %c: tensor<i1>, %x: tensor<2x32xf32>,
      %q: tensor<4x!quant.uniform<i8:f32, 5.000000e-01:-3>>) -> !v attributes {{a.entry}} {{
    %0 = "tosa.cond_if"(%c, %a) ({{ ^bb0(%b: !v): "tosa.yield"(%b) : (!v) -> () }},
      {{ ^bb0(%b: !v): "tosa.yield"(%b) : (!v) -> () }}) : (tensor<i1>, !v) -> !v
    %1 = "tosa.while_loop"(%0) ({{ ^bb0(%b: !v): "tosa.yield"(%c) : (tensor<i1>) -> () }},
      {{ ^bb0(%b: !v): "tosa.yield"(%b) : (!v) -> () }}) : (!v) -> !v loc(callsite(#b at #b))
    %2 = call @outside(%1) : (!v) -> !v loc(fused[#b, "f.py":1:2])  // A comment: "}}
    %3:2 = "tosa.cast_to_block_scaled"(%x) <{{block_size = #tosa.block_size<BLOCK_SIZE_32>}}>
      : {CAST}
    %4 = "tosa.identity"(%2) : (!v) -> !v
    %5 = "tosa.clamp"(%4) <{{min_val = -1.0 : f32, max_val = 0x7F800000 : f32}}> : (!v) -> !v
    %6 = "tosa.transpose"(%5) <{{perms = array<i32: 0>}}> : (!v) -> !v
    %7 = "tosa.const"() <{{values = #one}}> : () -> !v
    %8 = "tosa.const"() <{{values = dense_resource<blob> : !v}}> : () -> !v
    %9 = "tosa.const"() <{{values = dense<[[1, -2]]> : tensor<1x2xi8>}}> : () -> tensor<1x2xi8>
    %10 = "tosa.const"() <{{values = dense<tensor<32x{FP4 % ", {2.0}"}> : 1.5 : f4E2M1FN>}}>
      : () -> tensor<32x{FP4 % ""}>
    %11 = "tosa.const"() <{{values = dense<"0x0000803F00000040"> : !v}}> : () -> !v
    return %6 : !v
  }}
}}
#a = loc("name"("f.py":3:4))
{{-# dialect_resources: {{ builtin: {{ blob: "0x040000000000803F00000040" }} }} #-}}
"""

FOREIGN = """
#map = affine_map<(d0) -> (d0)>
#set = affine_set<(d0) : (d0 - 1 >= 0)>
tosa.variable @v = dense<1.0> : tensor<2xf32>
func.func @main(%a: tensor<2xf32>, %c: tensor<i1>, %f: (i32) -> i32) {
  %0 = arith.constant 0 : index
  %1 = tensor.cast %a : tensor<2xf32> to tensor<?xf32>
  %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%a : tensor<2xf32>) outs(%a : tensor<2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %s = arith.addf %in, %out fastmath<fast> : f32
    linalg.yield %s : f32
  } -> tensor<2xf32>
  scf.for %i = %0 to %0 step %0 { scf.yield }
  %3 = tosa.while_loop (%b = %a) : (tensor<2xf32>) -> tensor<2xf32> {
    tosa.yield %c : tensor<i1>
  } do {
  ^bb0(%b: tensor<2xf32>):
    tosa.yield %b : tensor<2xf32>
  }
  tosa.variable_write @v, %3 : tensor<2xf32>
  %4, %5 = tosa.cond_if %c : tensor<i1> -> (tensor<2xf32>, tensor<i1>) {
    tosa.yield %a, %c : tensor<2xf32>, tensor<i1>
  } else {
    tosa.yield %a, %c : tensor<2xf32>, tensor<i1>
  }
  cf.br ^next(%0 : index)
^next(%n: index):
  %g = constant @main : () -> ()
  return
}
"""


def read(text):
    return parse(Source.of(text))


def walk(operation):
    yield operation
    for region in operation.regions:
        for block in region:
            for inner in block.operations:
                yield from walk(inner)


def find(text, name):
    return next(it for it in walk(read(text)) if it.name == name)


def attribute(text):
    return read(f"module attributes {{a.b = {text}}} {{}}").attributes["a.b"]


def constants(module):
    return [it for op in walk(module) for it in op.attributes.values() if isinstance(it, Dense)]


def names(values):
    return [it.name for it in values]


def outline(module):
    """What a program says, whatever its syntax and the names of its values."""
    operations = [
        (it.name, len(it.results), len(it.operands), it.type if it.results or it.operands else None)
        for it in walk(module)
    ]
    blocks = [block for it in walk(module) for region in it.regions for block in region]
    arguments = [[type for _, type in block.arguments] for block in blocks]
    return operations, arguments, [(it.type, it.array().tobytes()) for it in constants(module)]


def use_fully(text):
    for constant in constants(read(text)):
        constant.check()
        constant.array()
        constant.scales()


@pytest.mark.parametrize(
    "spelling",
    [
        '"tosa.cast_to_block_scaled"(%x#1) <{block_size = #tosa.block_size<BLOCK_SIZE_32>}>',
        "tosa.cast_to_block_scaled %x#1 {block_size = #tosa.block_size<BLOCK_SIZE_32> : i32}",
        "tosa.cast_to_block_scaled %x#1 {block_size = BLOCK_SIZE_32}",
        "tosa.cast_to_block_scaled %x#1 block_size<BLOCK_SIZE_32>",
    ],
)
def test_every_syntax_gives_the_same_operation(spelling):
    operation = find(f"%r:2 = {spelling} : {CAST}", "tosa.cast_to_block_scaled")
    assert (names(operation.results), names(operation.operands)) == (["%r#0", "%r#1"], ["%x#1"])
    assert operation.attributes["block_size"].body == "BLOCK_SIZE_32"
    assert (str(operation.type), operation.offset) == (CAST, len("%r:2 = "))


@pytest.mark.parametrize(
    "text",
    [
        "func.func @f(%a: !t) -> !t { return %a : !t }",
        '"func.func"() <{sym_name = "f", function_type = (!t) -> !t}> '
        '({ ^bb0(%a: !t): "func.return"(%a) : (!t) -> () }) : () -> ()',
    ],
)
def test_a_function_has_its_name_and_its_types_in_place(text):
    text = f"!t = tensor<?xf32>\n{text}"
    function = find(text, "func.func")
    ((block,),) = function.regions
    ((value, type),), signature = block.arguments, function.attributes["function_type"]
    assert (function.attributes["sym_name"], text[value.offset :][:3]) == ("f", "%a:")
    assert (type,) == signature.inputs == signature.results == block.operations[0].type.inputs
    assert text[: signature.results[0].span[1]].endswith("-> !t")


@pytest.mark.parametrize(
    ("written", "text", "shape", "element"),
    [
        ("tensor< 04 x ? x f32 >", "tensor<4x?xf32>", (4, None), "f32"),
        ("tensor<0x4x // A comment>\n i1>", "tensor<0x4xi1>", (0, 4), "i1"),
        ("tensor<*x!e>", "tensor<*x!tosa.mxint8>", None, "!tosa.mxint8"),
        ("tensor<index>", "tensor<index>", (), "index"),
        ('tensor<2xf16,"a>">', 'tensor<2xf16, "a>">', (2,), "f16"),
        ("!tosa.shape< 2 >", "!tosa.shape<2>", None, ""),
    ],
)
def test_types_are_canonical(written, text, shape, element):
    type = read(f"!e = !tosa.mxint8\nmodule attributes {{t = {written}}} {{}}").attributes["t"]
    assert (str(type), type.shape, type.element) == (text, shape, element)
    assert type.is_tensor == bool(element)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[-3 : i8, 0x10, 1.5, true, unit, @f]", [-3, 16, 1.5, True, None, "f"]),
        ("0xFF80 : bf16", -np.inf),
        (r'"a\"\0A\C3\A9"', 'a"\né'),
        (
            '{index = array<i64: 1, -2>, "x y", return = {}}',
            {"index": [1, -2], "x y": None, "return": {}},
        ),
        ("#other.thing<a = ?, b>", Named("other.thing", "a = ?, b")),
    ],
)
def test_attributes(written, value):
    assert attribute(written) == value


def test_a_target_has_parameters():
    target = read(TOSA).attributes["tosa.target_env"]
    assert (target.name, target.parameters["level"]) == ("tosa.target_env", "8k")
    assert target.parameters["profiles"] == [Named("", "pro_fp")]


def test_other_operations_give_what_can_be_told():
    found = {it.name: it for it in walk(read(FOREIGN))}
    first, second = found["func.func"].regions[0]
    assert [names(it.results) for it in first.operations] == [
        *(["%0"], ["%1"], ["%2"], [], ["%3"], [], ["%4", "%5"], [])
    ]
    assert [it.name for it in second.operations] == ["func.constant", "func.return"]
    assert str(found["tensor.cast"].type) == "(tensor<2xf32>) -> tensor<?xf32>"
    assert str(found["arith.constant"].type) == "() -> index"
    assert found["arith.addf"].type is None
    assert names(found["linalg.generic"].operands) == ["%a", "%a"]
    loop = found["tosa.while_loop"]
    assert names(loop.operands) == ["%a"]
    assert [
        [(it.name, type.text) for it, type in block.arguments] for (block,) in loop.regions
    ] == [[("%b", "tensor<2xf32>")]] * 2


@pytest.mark.skipif(not TOOLS, reason="KERNCHECK_TOSA_TOOLS is unset")
@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"], ["--mlir-print-debuginfo"]])
def test_a_program_reads_the_same_after_tosa_opt_prints_it(flags):
    printed = subprocess.check_output([f"{TOOLS}/tosa-opt", *flags], input=TOSA, text=True)
    assert outline(read(printed)) == outline(read(TOSA))


@pytest.mark.skipif(not CORPUS, reason="KERNCHECK_CORPUS is unset")
def test_every_lit_case_parses():
    files = Path(CORPUS, "tosa-lit").glob("*.mlir")
    chunks = [chunk for path in files for chunk in Source.read(path).chunks()]
    assert len(chunks) > 150
    for chunk in chunks:
        text = chunk.text[slice(*chunk.span)]
        code = "\n".join(line.partition("//")[0] for line in text.splitlines())
        operations = [it for it in walk(parse(chunk)) if it.name.startswith("tosa.")]
        assert len(operations) == code.count("= tosa.") + code.count('= "tosa.')


ELEMENTS = "i1 i8 ui8 i16 si32 i64 ui64 f16 bf16 f32 f64 f8E4M3FN f8E5M2 f6E3M2FN f4E2M1FN"


@given(st.sampled_from(ELEMENTS.split()), array_shapes(max_side=4), st.data())
def test_lists_and_hex_strings_hold_the_same_bits(element, shape, data):
    format = format_of(element)
    patterns = st.integers(0, 1 if element == "i1" else 2**format.bits - 1)
    codes = data.draw(arrays(f"u{format.dtype.itemsize}", shape, elements=patterns))
    values = codes.view(format.dtype)

    def spell(code, value):
        if code.ndim:
            return f"[{', '.join(map(spell, code, value))}]"
        if not format.is_float:
            return str(value).lower()
        return f"{float(value):.17e}" if np.isfinite(float(value)) else hex(code)

    for literal in spell(codes, values), f'"0x{codes.tobytes().hex()}"':
        constant = attribute(f"dense<{literal}> : tensor<{'x'.join(map(str, shape))}x{element}>")
        constant.check()
        array = constant.array()
        assert (array.dtype, array.shape, array.tobytes()) == (format.dtype, shape, codes.tobytes())


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("dense<[255, -128, 0x7F]> : tensor<3xi8>", [-1, -128, 127]),
        ('dense<"0x0F08"> : tensor<2xi4>', [-1, -8]),
        ('dense<"0x010000000000FFFFFFFFFFFF"> : tensor<2xi48>', [1, -1]),
        ('dense<["0x80", "0x7F"]> : tensor<2x!tosa.mxint8>', [-128, 127]),
        ("dense<tensor<2xi32> : [1 : i32, 2:i32]>", [1, 2]),
        ("dense<[1, // 5, [\n 2]> : tensor<2xindex>", [1, 2]),
        ("dense<> : tensor<0xindex>", []),
        ("dense<1.00390625000001> : tensor<bf16>", 1.0078125),  # By way of f32 it would be 1.
    ],
)
def test_constants(written, expected):
    attribute(written).check()
    assert attribute(written).array().tolist() == expected


def test_a_long_list_is_read_in_batches():
    values = list(range(-20_000, 20_000))
    constant = attribute(f"dense<{str(values).replace(' 7,', ' 0x7,')}> : tensor<40000xi16>")
    assert constant.array().tolist() == values


def test_resources_and_scales():
    _, resource, _, scaled, _ = constants(read(TOSA))
    assert (resource.array().tolist(), resource.scales()) == ([1, 2], None)
    assert (scaled.array().tolist(), scaled.scales().tolist()) == ([1.5] * 32, [2])
    assert scaled.type.element == FP4 % ""


@pytest.mark.parametrize("literal", ["7", '"0x0700"'])
def test_a_splat_is_not_expanded(literal):
    constant = attribute(f"dense<{literal}> : tensor<32768x32768xi16>")
    assert constant.is_splat
    assert (constant.array().strides, constant.array()[5, 6]) == ((0, 0), 7)
    vast = attribute(f"dense<{literal}> : tensor<{limits.MAX_SPLAT_ELEMENTS + 1}xi16>")
    vast.check()
    with pytest.raises(MlirError, match="past the limit"):
        vast.array()


# The error is expected at the section sign.
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%0 = tosa.gather %a §%b : () -> ()", "found '%b'; expected an attribute or ':'"),
        ("%0 = §gather %a", "found 'gather'; expected an operation"),
        ("tosa.a : (f32 §f32) -> ()", "found 'f32'; expected ')' or ','"),
        ("tosa.a : () ->§\n", "found the end of the text; expected a type"),
        ("func.func @f() { §retrun }", "found 'retrun'; expected an operation or '}'"),
        ("tosa.a {b = §} : () -> ()", "expected an attribute's value"),
        ("tosa.a {b, §b} : () -> ()", "'b' is given twice"),
        ("!t = tensor<4x§f33>", "found 'f33>' in a tensor type"),
        ("!t = tensor<4x§!e>", "!e is not defined"),
        ("tosa.a : (tensor<4xf32§) -> ()", "found ')'; expected '>'"),
        ('#a = §"b\n"', "no closing quote"),
        ("module {} loc(§#a)", "#a is not defined"),
        ("#a = #tosa.target_env<level = §, b = 1>", "found ','"),
        ('§"func.func"() ({}) : () -> ()', "no sym_name"),
        ("tosa.a {b = dense<[1, §256]> : tensor<2xi8>} : () -> ()", "from -128 to 255"),
        ("tosa.a {b = dense<§1> : tensor<2xf32>} : () -> ()", "decimal point"),
        ("tosa.a {b = dense<§[1]> : tensor<2xi8>} : () -> ()", "1 elements; expected 2"),
        ("tosa.a {b = dense<§[[1], [2, 3, 4]]> : tensor<2x2xi8>} : () -> ()", "not nested"),
        ('tosa.a {b = dense<"0x0§g"> : tensor<i8>} : () -> ()', "expected a hex digit"),
        ('tosa.a {b = §dense<"0x0102"> : tensor<3xi8>} : () -> ()', "2 bytes; expected 3"),
        ("tosa.a {b = §dense<1> : tensor<?xi8>} : () -> ()", "static shape"),
        ("tosa.a {b = §dense_resource<c> : tensor<i8>} : () -> ()", "no resource named 'c'"),
        (f'tosa.a {{b = §dense<"0x01"> : tensor<32x{FP4 % ""}>}} : () -> ()', "no scales"),
    ],
)
def test_an_error_points_at_its_place(text, message):
    with pytest.raises(MlirError) as caught:
        for constant in constants(read(text.replace("§", ""))):
            constant.check()
    assert message in caught.value.diagnostic.message
    assert caught.value.diagnostic.offset == text.index("§")


EXCESSES = {
    "regions": "module { " * 10_000,
    "lists": "#a = " + "[" * 10_000,
    "types": "!a = " + "tuple<" * 10_000,
    "rank": f"!a = tensor<{'1x' * 10_000}f32>",
    "size": f"!a = tensor<{'9' * 10_000}xf32>",
    "number": f"#a = {'9' * 10_000}",
    "results": f"%r:{'9' * 10_000} = a.b",
    "results in all": "%r:60000 = a.b\n" * 1000,
    "type bomb": "!a0 = f32" + "".join(f" !a{n + 1} = tuple<!a{n}, !a{n}>" for n in range(99)),
    "attribute bomb": "#a0 = 1" + "".join(f" #a{n + 1} = [#a{n}, #a{n}]" for n in range(99)),
    "alias chain": "#a0 = 1" + "".join(f" #a{n + 1} = [#a{n}]" for n in range(999)),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_limits(excess):
    with pytest.raises(MlirError, match=r"limit|at most|below 2\^63|results"):
        read(EXCESSES[excess])


def test_nesting_up_to_the_limit_is_read():
    depth = limits.MAX_NESTING - 1
    assert len(list(walk(read("module { " * depth + "}" * depth)))) == depth
    assert attribute("#a.b<c = " * depth + "1" + ">" * depth).parameters["c"].name == "a.b"


def test_line_ends_and_chunks_keep_lines_true(tmp_path):
    path = tmp_path / "f.mlir"
    path.write_bytes(b"\xef\xbb\xbfmodule {}\r\n// -----\r\n\r\n\tmodule \x1b {}\r\n")
    first, second = Source.read(path).chunks()
    assert parse(first).offset == 0
    with pytest.raises(MlirError) as caught:
        parse(second)
    heading, line, caret = str(caught.value).split("\n")
    assert heading.startswith(f"{path}:4:9: error: found '\\x1b'; expected ")
    assert (line, caret) == (" module \\x1b {}", "        ^")


def test_a_long_line_is_cut_round_the_caret():
    _, line, caret = str(Diagnostic(Source.of("a" * 5000 + "b" + "a" * 5000), 5000, "")).split("\n")
    assert len(line) < 250
    assert line[len(caret) - 1] == "b"


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b"ML\xefR\r", "bytecode"), (b"\n\xff", "line 2"), (b" " * 9, "limit")],
)
def test_files_that_cannot_be_read(content, message, monkeypatch):
    monkeypatch.setattr(source_module, "MAX_FILE_BYTES", 8)
    if content:
        Path("f.mlir").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        Source.read("f.mlir")


@st.composite
def mutants(draw):
    text = draw(st.sampled_from([TOSA, FOREIGN]))
    random = draw(st.randoms(use_true_random=True))  # Hypothesis would favour the start.
    for _ in range(draw(st.integers(1, 3))):
        at, donor = random.randrange(len(text)), random.randrange(len(text))
        marks = st.text('<>()[]{}"%#!^@:=,-x0.\\/\n', max_size=2) | st.text(max_size=2)
        new = draw(marks | st.just(text[donor : donor + random.randrange(20)]))
        text = text[:at] + new + text[at + draw(st.integers(0, 8)) :]
    return text


@settings(max_examples=1000)
@given(mutants())
def test_only_diagnostics_come_of_damaged_programs(text):
    try:
        use_fully(text)
    except MlirError as error:
        assert 1 <= error.diagnostic.line <= error.diagnostic.source.text.count("\n") + 1
        assert len(str(error).split("\n")) == 3


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*'[],-": ', "1", "2.5", "0xFF", '"0x01"', "true", "i8"]), max_size=8),
    st.sampled_from(["", "0x", "1x", "2x", "1x2x", "2x0x"]),
    st.sampled_from(["i1", "i8", "f32", "!tosa.mxint8"]),
)
def test_a_constant_that_passes_its_check_can_be_read(pieces, sizes, element):
    constant = None
    with suppress(MlirError):
        candidate = attribute(f"dense<{''.join(pieces)}> : tensor<{sizes}{element}>")
        candidate.check()
        constant = candidate
    assert constant is None or constant.array().shape == constant.type.shape


def test_parsing_and_checking_load_neither_torch_nor_llvm():
    program = f"""
import sys
from kerncheck.integrations.tosa.mlir import Source, parse
for operation in parse(Source.of({TOSA!r})).regions[0][0].operations[1].regions[0][0].operations:
    if "values" in operation.attributes:
        operation.attributes["values"].check()
print(*{{"torch", "llvmlite.binding"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize("name", ["tosa.abs %a, %b", '"tosa.abs"(%a, %b)', "other.op %a, %b"])
@pytest.mark.parametrize("gap", [" ", "  ", " // A comment.\n"])
def test_spacing_changes_neither_a_signature_nor_where_its_types_are_found(name, gap):
    types = ["tensor<2x?xf32>", "i8", "tensor<*xbf16>"]
    text = f"%0 = {name} :{gap}({types[0]},{gap}{types[1]}) -> {types[2]}\n" * 2
    operations = parse(Source.of(text)).regions[0][0].operations
    found = [it for each in operations for it in (*each.type.inputs, *each.type.results)]
    assert [it.text for it in found] == [text[slice(*it.span)] for it in found] == types * 2
    assert len({it.span for it in found}) == 6


@pytest.mark.parametrize("name", ["tosa.abs", "tosa.yield", "other.op"])
@pytest.mark.parametrize("end", ["", " loc(unknown)", " // A comment."])
def test_an_operation_reads_the_same_whatever_comes_before_it(name, end):
    last = f"%1 = {name} %0, %long.name, %2 : (i8, i8, i8) -> tensor<2xi8>{end}"
    firsts = "%0 = tosa.abs %a : (i8) -> i8  \n", "%0 = tosa.abs %a : (i8) -> (i8)\n"
    one, other = (parse(Source.of(it + last)).regions[0][0].operations[1] for it in firsts)
    assert repr(one) == repr(other)
