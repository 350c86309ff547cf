"""Looks up a number format, and rounds, decodes and packs arrays in it."""

import sys
from collections.abc import Mapping
from dataclasses import astuple
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from kerncheck import simd
from kerncheck.errors import UsageError, require_known, unknown
from kerncheck.formats import codec, packing
from kerncheck.formats.arrays import Array, as_numpy, torch_equivalent
from kerncheck.formats.catalog import ALIASES, ENCODINGS, ROUNDING_MODES, Encoding, Rounding
from kerncheck.simd.threads import parallel_ranges

if TYPE_CHECKING:
    import torch


class Format(Encoding):
    """A number format. Get one from `FORMATS` or `format_of`; each exists only once.

    >>> e2m1 = kc.formats.FORMATS["e2m1"]
    >>> rounded = e2m1.round([0.7, 100.0])
    >>> e2m1.decode(rounded).tolist(), e2m1.ulp([4.0]).tolist()
    ([0.5, 6.0], [2.0])
    >>> e2m1.decode(e2m1.unpack(e2m1.pack(rounded))).tolist()
    [0.5, 6.0]
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return format_of, (self.name,)

    def ulp(self, values: object) -> Array:
        """This format's spacing at each value, as f64.

        It stops shrinking at the subnormal spacing and keeps growing past `max`. For a float
        format it is infinite at an infinity or NaN.
        """
        wide = widen(values)
        if not self.is_float:
            return np.full(wide.shape, self.epsilon)
        spacing = np.empty(wide.shape)
        np.bitwise_and(wide.view(np.int64), 0x7FF << 52, out=spacing.view(np.int64))
        np.maximum(spacing, self.min_normal, out=spacing)
        spacing *= self.epsilon
        return spacing

    def round(self, values: object, mode: Rounding = "nearest", saturate: bool = False) -> Array:
        """Rounds an array, a tensor or numbers once, from f64, to a new array of `dtype`.

        Args:
            values: A format that has no NaN refuses it.
            mode: "nearest" (ties to even), "nearest-away", "toward-zero", "up" or "down".
            saturate: Whether an overflow gives the nearest limit. If not it gives infinity, or
                NaN in a format that has only that, or the limit in one that has neither.
        """
        require_known("rounding mode", ROUNDING_MODES, mode)
        array = as_numpy(values)
        if array.dtype.kind in "iu" and self.dtype.kind in "iu" and self.epsilon == 1:
            limits = np.iinfo(array.dtype)  # f64 would lose the low bits of a large integer.
            low, high = max(self.min, limits.min), min(self.max, limits.max)
            return np.array(np.clip(array, low, high), self.dtype)
        wide = widen(array)
        if not self.has_nan and np.isnan(wide).any():
            raise UsageError(f"values hold NaN, which {self} cannot represent")
        return _convert(_encode[self, mode, bool(saturate)], wide, self.dtype)

    def decode(self, codes: object) -> Array:
        """The f64 values of `codes`: an array of `dtype`, or integers that are bit patterns."""
        array = as_numpy(codes)
        if array.dtype != self.dtype:
            array = self._from_patterns(array)
        if self.is_float and self.bits < 64:
            return _convert(_decode[self], array, simd.f64)
        wide = array.astype(np.float64)
        if not self.is_float:
            wide *= self.epsilon
        return wide

    def pack(self, values: Array) -> Array:
        """`values`, of `dtype`, as bytes: `bits` each along the last axis, low bits first."""
        array = as_numpy(values)
        if array.dtype != self.dtype:
            raise UsageError(f"values are {array.dtype}; expected {self.dtype} to pack as {self}")
        return packing.pack(array, self.bits)

    def unpack(self, packed: Array, length: int | None = None) -> Array:
        """The inverse of `pack`. `length` is that of the last axis; by default, all that fit."""
        return packing.unpack(as_numpy(packed), self.bits, length).view(self.dtype)

    def _from_patterns(self, array: Array) -> Array:
        if array.dtype.newbyteorder("=") == self.dtype:
            return array.astype(self.dtype)
        if array.dtype.kind not in "iu":
            raise UsageError(f"codes are {array.dtype}; expected {self.dtype} or integers")
        patterns = array.astype(simd.unsigned(self.dtype))
        if array.itemsize > self.dtype.itemsize or self.bits < 8:
            outside = array[(array < 0) | (array >= 1 << self.bits)]
            if outside.size:
                raise UsageError(f"code {outside[0]} does not fit the {self.bits} bits of {self}")
        return patterns.view(self.dtype)


FORMATS: Mapping[str, Format] = MappingProxyType(
    {encoding.name: Format(*astuple(encoding)) for encoding in ENCODINGS}
)

_BY_DTYPE: dict[np.dtype[Any], Format] = {}
"""Those that have been seen."""
_BY_NAME = {
    **{format.type_name: format for format in FORMATS.values()},  # i8 comes after mxint8.
    **{alias: FORMATS[name] for name, aliases in ALIASES.items() for alias in aliases.split()},
    **FORMATS,
}
_PREFIXES = ("torch", "np", "numpy", "ml_dtypes", "tl")


def format_of(what: object) -> Format:
    """The format of `what`: a name in any usual spelling, a dtype, an array or a tensor.

    >>> kc.formats.format_of("torch.bfloat16"), kc.formats.format_of(np.zeros(3, np.int8))
    (Format('bf16'), Format('i8'))
    """
    if isinstance(what, Format):
        return what
    dtype = what if isinstance(what, type) else getattr(what, "dtype", what)
    if isinstance(dtype, np.dtype) and dtype in _BY_DTYPE:
        return _BY_DTYPE[dtype]
    name = _name_of(dtype)
    prefix, _, rest = name.partition(".")
    format = _BY_NAME.get((rest if prefix in _PREFIXES else name).lower())
    if format is None:
        raise unknown("format", name, FORMATS)
    if isinstance(dtype, np.dtype):
        _BY_DTYPE[dtype] = format
    return format


def torch_dtype(format: object) -> "torch.dtype":
    """The torch type that stores `format`, which is anything that `format_of` takes.

    >>> kc.formats.torch_dtype("e4m3")
    torch.float8_e4m3fn
    """
    return torch_equivalent(format_of(format).dtype)


def _name_of(dtype: object) -> str:
    torch = sys.modules.get("torch")
    if isinstance(dtype, str) or (torch and isinstance(dtype, torch.dtype)):
        return str(dtype)
    if isinstance(dtype, np.dtype | type):
        return np.dtype(dtype).name
    return type(dtype).__name__


def widen(values: object) -> Array:
    """`values`, an array or tensor of any format, as f64. One that is f64 already is not copied.

    >>> kc.formats.widen(np.float16([0.1])).tolist()
    [0.0999755859375]
    """
    array = as_numpy(values)
    if array.dtype == simd.f64:
        return array
    return format_of(array).decode(array)


def _convert(kernel: Any, source: Array, dtype: np.dtype[Any]) -> Array:
    """Run an elementwise kernel into a new array, on several threads if that pays."""
    source = simd.contiguous(source)
    result = np.empty(source.shape, dtype)
    parallel_ranges(kernel, source.size, source, result)
    return result


@simd.kernel
def _encode(
    format: Format,
    mode: Rounding,
    saturate: bool,
    /,
    start: simd.Int,
    stop: simd.Int,
    values: simd.Input,
    codes: simd.Output,
) -> None:
    for span in simd.spans(start, stop, lanes=16):
        span.store(codes, codec.encode(format, span.load(values, simd.f64), mode, saturate))


@simd.kernel
def _decode(
    format: Format, /, start: simd.Int, stop: simd.Int, codes: simd.Input, values: simd.Output
) -> None:
    for span in simd.spans(start, stop, lanes=16):
        loaded = span.load(codes, simd.unsigned(format.dtype))
        span.store(values, codec.decode(format, loaded).to(simd.f64))
