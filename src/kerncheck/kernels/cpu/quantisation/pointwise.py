"""`abs`, `cast` and `quantize_rows`."""

from typing import Any

import numpy as np

from kerncheck import simd
from kerncheck.formats import FORMATS, Array, Format, Rounding, codec, format_of
from kerncheck.kernels.cpu.quantisation.rows import Job, vectors
from kerncheck.ops.quantize_rows import column, result_format
from kerncheck.simd import Input, Int, Output, Value, f32, f64, team, u8


def magnitudes(out: Array, x: Array) -> Job:
    return Job(_abs[format_of(x)], gathers=True)


def cast(out: Array, x: Array, dtype: Any, saturate: bool, rounding: Rounding) -> Job:
    return Job(_cast[format_of(x), format_of(dtype), bool(saturate), rounding], gathers=True)


def quantize_rows(
    out: Array,
    x: Array,
    scale: Array,
    offset: Array | None,
    rounding: Rounding = "nearest",
    divides: bool = False,
) -> Job:
    def views(out: Array, x: Array, *per_row: Array) -> list[Array]:
        return [out, x, *(np.array(column(it, x), ndmin=x.ndim, copy=None) for it in per_row)]

    formats = [None if it is None else format_of(it) for it in (x, scale, offset)]
    kernel = _quantize[*formats, FORMATS[result_format(offset)], rounding, divides]
    if offset is None:  # The kernel then ignores its last array.
        return Job(lambda *arguments: kernel(*arguments, arguments[-1]), per_row=1, views=views)
    return Job(kernel, per_row=2, views=views)


@team.kernel
def _abs(format: Format, /, start: Int, stop: Int, table: Input, outs: Output, xs: Input) -> None:
    for out, x in vectors(start, stop, table, outs, xs):
        codes, sign = x.gather(format), 1 << format.bits - 1
        if format.min >= 0:
            out.store(codes)
        elif not format.is_float:
            out.store(abs(codes.view(format.dtype)))
        elif format.has_negative_zero:
            out.store(codes & sign - 1)
        else:  # The sign alone is NaN.
            out.store(simd.where(codes == sign, codes, codes & sign - 1))


@team.kernel
def _cast(
    source: Format,
    target: Format,
    saturate: bool,
    rounding: Rounding,
    /,
    start: Int,
    stop: Int,
    table: Input,
    outs: Output,
    xs: Input,
) -> None:
    for out, x in vectors(start, stop, table, outs, xs):
        codes = x.gather(source)
        if target.dtype == bool:
            out.store(((codec.decode(source, codes) if source.is_float else codes) != 0).to(u8))
        elif source.is_float:
            out.store(_rounded(target, codec.decode(source, codes), rounding, saturate))
        else:
            out.store(_from_integers(source, target, codes, rounding, saturate))


def _rounded(target: Format, values: Value, rounding: Rounding, saturate: bool = False) -> Value:
    """NaN becomes zero in a format that has none."""
    values = values if target.has_nan else simd.where(values == values, values, 0)
    return codec.encode(target, values, rounding, saturate)


def _from_integers(
    source: Format, target: Format, codes: Value, rounding: Rounding, saturate: bool
) -> Value:
    whole = (codes != 0).to(u8) if source.dtype == bool else codes.view(source.dtype)
    if not target.is_float and target.epsilon == 1:
        if saturate:
            whole = simd.maximum(whole, int(max(source.min, target.min)))
            whole = simd.minimum(whole, int(min(source.max, target.max)))
        return whole.to(target.dtype)
    if target.bits == 64 or (target.bits, rounding) == (32, "nearest"):
        return whole.to(target.dtype)
    if source.bits < 64:
        return codec.encode(target, codec.decode(source, codes), rounding, saturate)
    # What f64 would round away is folded into one bit, so that only `encode` rounds.
    sticky = (whole | (whole & 2047) + 2047) & -2048
    is_long = abs(whole.to(f64)) >= 2.0**53
    return codec.encode(target, simd.where(is_long, sticky, whole).to(f64), rounding, saturate)


@team.kernel
def _quantize(
    source: Format,
    scale_format: Format,
    offset_format: Format | None,
    target: Format,
    rounding: Rounding,
    divides: bool,
    /,
    start: Int,
    stop: Int,
    table: Input,
    outs: Output,
    xs: Input,
    scales: Input,
    offsets: Input,
) -> None:
    per_row = [scales, offsets] if offset_format else [scales]
    for out, x, scale, *offset in vectors(start, stop, table, outs, xs, *per_row):
        values, factor = x.values(source).to(f32), scale.spread_or_load(scale_format).to(f32)
        values = (values / factor).rint() if divides else values * factor
        if offset_format:
            values += offset[0].spread_or_load(offset_format).to(f32)
        out.store(_rounded(target, values, rounding))
