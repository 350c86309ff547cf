"""A small typed vector layer on LLVM.

A kernel is a Python function that runs once, on symbolic values, and so writes its own vector IR::

    @simd.kernel
    def scale(dtype, /, x: simd.Input, out: simd.Output, size: simd.Int, factor: simd.Float):
        for span in simd.spans(0, size, lanes=16):
            span.store(out, span.load(x, dtype) * factor.to(dtype))

    scale[simd.f32](x, out, x.size, 0.5)

Parameters before the slash are constants, chosen in brackets; each choice compiles once. Python's
own `if` and `for` act at that time, and `when`, `loop` and `spans` act when the kernel runs.

Kernels release the GIL and check no bounds. Importing this package does not load LLVM.
"""

from kerncheck.simd.control import Variable, loop, repeat, set_bits, when
from kerncheck.simd.kernels import has_half_conversion, kernel, vector_bytes
from kerncheck.simd.memory import LINE, Pointer, Span, fence, spans
from kerncheck.simd.parameters import Float, Input, Int, Output
from kerncheck.simd.strided import contiguous
from kerncheck.simd.values import (
    Value,
    constant,
    external,
    f16,
    f32,
    f64,
    fma,
    i32,
    i64,
    iota,
    mask_of,
    maximum,
    minimum,
    shuffle,
    transpose,
    u8,
    u32,
    u64,
    unsigned,
    vector,
    where,
)
from kerncheck.simd.walk import Walk, boxes, merged, walk
