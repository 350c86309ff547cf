"""Whole programs, through the functions and the commands that users call."""

# ruff: noqa: E501

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from integrations.tosa.oracle import needs_tools, run_reference_model
from processes import assert_one_line, forked, kerncheck

import kerncheck as kc
from kerncheck.formats import FORMATS
from kerncheck.spec.oracles import TosaFunction
from kerncheck.storage import packed_npy

FP4 = "!tosa.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:f4E2M1FN>"
LOOKUP = """\
// Quantises a table, and takes two rows for each index.
func.func @main(%table: tensor<1x9x64xf32>, %indices: tensor<1x3xi32>) -> (tensor<*xf32>, tensor<*xf4E2M1FN>) {
  %two = "tosa.const"() {values = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %q:2 = tosa.cast_to_block_scaled %table {block_size = #tosa.block_size<BLOCK_SIZE_32>} : (tensor<1x9x64xf32>) -> (tensor<*xf4E2M1FN>, tensor<?x?x?xf8E8M0FNU>)
  %data, %scale = tosa.row_gather_block_scaled %q#0, %q#1, %indices, %two block_size<BLOCK_SIZE_32> : (tensor<*xf4E2M1FN>, tensor<?x?x?xf8E8M0FNU>, tensor<1x3xi32>, tensor<1xi32>) -> (tensor<*xf4E2M1FN>, tensor<*xf8E8M0FNU>)
  %rows = tosa.cast_from_block_scaled %data, %scale {block_size = BLOCK_SIZE_32} : (tensor<*xf4E2M1FN>, tensor<*xf8E8M0FNU>) -> tensor<*xf32>
  return %rows, %data : tensor<*xf32>, tensor<*xf4E2M1FN>
}
"""
SUCCESSORS = f"""\
func.func @main(%table: tensor<1x9x64xf32>, %indices: tensor<1x3xi32>) -> (tensor<1x6x64xf32>, tensor<1x6x9xf32>) {{
  %two = "tosa.const"() <{{values = dense<2> : tensor<1xi32>}}> : () -> tensor<1xi32>
  %zero = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
  %q = tosa.cast %table : (tensor<1x9x64xf32>) -> tensor<1x9x64x{FP4}>
  %g = tosa.row_gather %q, %indices, %two : (tensor<1x9x64x{FP4}>, tensor<1x3xi32>, tensor<1xi32>) -> tensor<1x6x64x{FP4}>
  %rows = tosa.cast %g : (tensor<1x6x64x{FP4}>) -> tensor<1x6x64xf32>
  %m = tosa.matmul_t %g, %q, %zero, %zero : (tensor<1x6x64x{FP4}>, tensor<1x9x64x{FP4}>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x6x9xf32>
  return %rows, %m : tensor<1x6x64xf32>, tensor<1x6x9xf32>
}}
"""
WITH_OTHERS = LOOKUP.replace(
    "  return %rows,", "  %abs = tosa.abs %rows : (tensor<*xf32>) -> tensor<*xf32>\n  return %abs,"
)
TABLE = np.random.default_rng(0).normal(size=(1, 9, 64)).astype(np.float32)
INDICES = np.array([[7, 0, 3]], np.int32)


def snapped(table):
    return kc.ops.mx_dequantize.reference(*kc.ops.mx_quantize.reference(table, "e2m1", "tosa"))


def test_an_error_has_its_place_and_both_values():
    Path("a.mlir").write_text(LOOKUP.replace("1x3xi32", "2x3xi32").replace("?x?x?", "1x?x?"))
    process = kerncheck("tosa", "verify", "a.mlir")
    heading, line, caret = process.stderr.splitlines()
    assert heading == (
        "a.mlir:5:19: error: tosa.row_gather_block_scaled: "
        "axis 0 of indices (N) is 2; expected 1, as axis 0 of scale (N) is"
    )
    assert line[caret.index("^") :].startswith("tosa.row_gather")
    assert (process.returncode, process.stdout) == (1, "FAIL: 1 error\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%q#1, %indices", "%q#2, %indices", "%q#2 is not defined"),
        ("%rows =", "%two =", "%two is defined twice"),
        ("%indices: tensor<1x3xi32>", "%indices: tensor<1x3xi64>", "%indices is used as"),
        ("-> (tensor<*xf32>, ", "-> (tensor<*xf16>, ", "as @main declares"),
        ("%q:2", "%q:3", "it has 3 results, and types for 2"),
        ("  return %rows, %data : tensor<*xf32>, tensor<*xf4E2M1FN>\n", "", "expected a return"),
        ("dense<2>", "dense<[2, 3]>", "2"),
    ],
)
def test_values_are_followed(old, new, message):
    assert message in kc.tosa.verify(LOOKUP.replace(old, new)).errors[0].message


def test_inference_rewrites_nothing_but_types():
    text = kc.tosa.infer(LOOKUP).text
    assert "*" not in text and "?" not in text
    assert "-> (tensor<1x6x64xf32>, tensor<1x6x64xf4E2M1FN>) {" in text
    assert "%two block_size<BLOCK_SIZE_32> : (tensor<1x9x64xf4E2M1FN>, tensor<1x9x2xf8E8" in text
    assert text.startswith("// Quantises") and kc.tosa.verify(text)


def test_a_row_count_that_is_not_constant_leaves_the_rows_unknown():
    header, _, *rest = LOOKUP.splitlines()[1:]
    text = "\n".join([header.replace("(%table", "(%two: tensor<1xi32>, %table"), *rest])
    text = kc.tosa.infer(text).text
    assert "-> (tensor<1x?x64xf32>, " in text
    assert kc.tosa.validate(text).targets[0].extensions == ("dynamic", "mxfp")
    verdict = kc.tosa.validate(text, spec_version="1.1", profiles="pro_fp", extensions="mxfp")
    assert "row_count is not a constant" in str(verdict)


def test_inference_finds_what_only_refined_types_show():
    text = LOOKUP.replace("1x3xi32", "2x3xi32")
    assert kc.tosa.verify(text) and not kc.tosa.infer(text)


def test_a_value_keeps_its_type_for_a_reader_that_may_need_it():
    cast = "  %c = tensor.cast %rows : tensor<*xf32> to tensor<*xf32>\n  return %c,"
    text = kc.tosa.infer(LOOKUP.replace("  return %rows,", cast)).text
    assert "tensor<1x6x2xf8E8M0FNU>) -> tensor<*xf32>" in text
    assert not kc.tosa.verify(text).errors


def test_the_least_target_and_what_another_lacks():
    Path("a.mlir").write_text(kc.tosa.infer(LOOKUP).text)
    flags = "--spec-version 1.1.draft --level 8k --profile pro_fp --extension mxfp"
    assert kerncheck("tosa", "validate", "a.mlir").stdout.startswith(f"target: {flags}\nPASS")
    process = kerncheck("tosa", "validate", "a.mlir", *flags.replace("mxfp", "mx_common").split())
    assert process.returncode == 1
    assert process.stderr.count("the target lacks extension mxfp") == 3
    assert kc.tosa.validate(SUCCESSORS).targets[0].extensions == ("mx_common", "mx_fp4e2m1")


def test_an_error_that_no_target_mends_does_not_enlarge_the_least_one():
    verdict = kc.tosa.validate(LOOKUP)
    assert "expected a known rank" in str(verdict)
    assert verdict.targets == kc.tosa.validate(kc.tosa.infer(LOOKUP).text).targets


def test_a_modules_own_target_and_its_level():
    def verdict(level):
        target = f'specification_version = "1.1.draft", level = "{level}", profiles = [pro_fp]'
        module = f"module attributes {{tosa.target_env = #tosa.target_env<{target}, extensions = [mxfp]>}}"
        body = kc.tosa.infer(LOOKUP.replace("1x3xi32", "1x16777216xi32")).text
        return kc.tosa.validate(f"{module} {{\n{body}}}")

    assert verdict("none")
    assert "out_data has 2,147,483,648 bytes; expected at most 2^31 - 1" in str(verdict("8k"))


def test_other_operators_are_named_and_never_passed():
    Path("a.mlir").write_text(WITH_OTHERS)
    for command in ("verify", "infer"):
        process = kerncheck("tosa", command, "a.mlir")
        assert process.returncode == 3
        assert "not checked: tosa.abs (1)" in process.stdout + process.stderr
    assert_one_line(kerncheck("tosa", "run", "a.mlir", "--output", "out"), "a.mlir:7", "tosa.abs")
    assert kc.tosa.verify("func.func @f() { return }").verdict == "inconclusive"


def test_a_run_reads_and_writes_packed_files():
    Path("a.mlir").write_bytes(b"\xef\xbb\xbf" + LOOKUP.replace("\n", "\r\n").encode())
    np.save("table.npy", TABLE)
    np.save("indices.npy", INDICES)
    command = "tosa run a.mlir --input table.npy indices.npy --output out"
    assert forked(*command.split()).returncode == 0
    assert np.array_equal(np.load("out/output_0.npy"), snapped(TABLE)[:, [7, 8, 0, 1, 3, 4]])
    assert np.load("out/output_1.npy").shape == (1, 6, 32)
    assert packed_npy.read(Path("out/output_1.npy"), FORMATS["e2m1"], 64).shape == (1, 6, 64)
    assert_one_line(forked(*command.split(), "--input", "table.npy"), "indices.npy has no --input")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([TABLE, INDICES + 1], r":5: tosa.row_gather_block_scaled: indices\[0, 0\] is 8"),
        ([TABLE[:, 1:], INDICES], r"input 0 is f32\[1, 8, 64\]; expected tensor<1x9x64xf32>"),
        ([TABLE], "@main takes 2"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(kc.UsageError, match=message):
        kc.tosa.run(LOOKUP, inputs)


@needs_tools
def test_the_successors_run_as_in_the_reference_model(tmp_path):
    inputs, f32 = [(TABLE, FORMATS["f32"]), (INDICES, FORMATS["i32"])], FORMATS["f32"]
    theirs = run_reference_model(SUCCESSORS, inputs, [(f32, 64), (f32, 9)], tmp_path)
    ours = kc.tosa.run(SUCCESSORS, [TABLE, INDICES])
    assert np.array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)


def test_a_kernel_is_checked_against_a_function():
    def kernel(table, indices, count=2):
        rows = snapped(table)[0, (indices[0, :, None] + np.arange(2) % count).ravel()][None]
        return rows, rows @ snapped(table).mT

    Path("a.mlir").write_text(SUCCESSORS)
    op = TosaFunction(mlir="a.mlir:main").load({}, None, None).op
    kc.check(kernel, op, arrays="numpy", effort=0.1).assert_passed()
    assert kc.check(
        lambda t, i: kernel(t, i, 1), op, arrays="numpy", effort=0.1, bundles=None
    ).findings

    source = "import kerncheck as kc\ndef f(table, indices):\n"
    Path("k.py").write_text(source + "    return kc.tosa.run('a.mlir', [abs(table), indices])\n")
    assert forked("run", "k.py:f", "--mlir", "a.mlir", "--effort", "0.1").returncode == 1
    assert forked("replay", next(Path(".kerncheck").iterdir())).returncode == 1


def test_verifying_loads_neither_torch_nor_llvm():
    code = f"import sys, kerncheck as kc; assert kc.tosa.validate({SUCCESSORS!r})\n"
    subprocess.run(
        [sys.executable, "-c", code + "assert not {'torch', 'llvmlite.binding'} & {*sys.modules}"],
        check=True,
    )


WORDS = [
    "%q#0",
    "%two",
    "tensor<*xf32>",
    "tensor<1xi32>",
    "i32",
    "!tosa.shape<2>",
    FP4,
    "0",
    "?",
    "",
]


@given(st.sampled_from([LOOKUP, SUCCESSORS]), st.data())
def test_only_diagnostics_come_of_a_damaged_program(text, data):
    words = text.replace(",", " , ").replace("(", "( ").replace(")", " )").split(" ")
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(words) - 1))
        words[at] = data.draw(st.sampled_from(WORDS + words))
    for check in kc.tosa.verify, kc.tosa.infer, kc.tosa.validate:
        assert str(check(" ".join(words)))


def test_an_operation_whose_refined_types_have_no_rules_is_not_run():
    program = f"""\
func.func @main(%a: tensor<1x4x32xf32>, %b: tensor<2x4x32xf32>) -> tensor<2x4x4xf32> {{
  %zero = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
  %q = tosa.cast %a : (tensor<1x4x32xf32>) -> tensor<?x4x32x{FP4}>
  %m = tosa.matmul_t %q, %b, %zero, %zero : (tensor<?x4x32x{FP4}>, tensor<2x4x32xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x4xf32>
  return %m : tensor<2x4x4xf32>
}}
"""
    with pytest.raises(kc.UsageError, match=r":4: kerncheck cannot run tosa\.matmul_t"):
        kc.tosa.run(program, [np.ones((batch, 4, 32), np.float32) for batch in (1, 2)])
