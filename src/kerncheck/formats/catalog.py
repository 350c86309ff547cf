"""Every number format as plain data, and the names that it goes by."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

Rounding: TypeAlias = Literal["nearest", "nearest-away", "toward-zero", "up", "down"]
ROUNDING_MODES: tuple[Rounding, ...] = get_args(Rounding)


@dataclass(frozen=True, eq=False, repr=False)
class Encoding:
    """The bits and range of a format: all that the codec needs. `Format` adds array operations.

    An integer format is described as a float whose values are all subnormal: they are evenly
    spaced, `min_normal` apart.
    """

    name: str
    type_name: str
    """That of `dtype`, in NumPy or else in ml_dtypes."""
    bits: int
    is_float: bool
    digits: int
    """Bits of the significand, the hidden one included."""
    max: float
    min: float
    """The lowest finite value. Both limits are exact Python ints for an integer format."""
    min_normal: float
    has_nan: bool = False
    has_inf: bool = False
    has_negative_zero: bool = False

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Format({self.name!r})"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.type_name)

    @property
    def epsilon(self) -> float:
        """The spacing of the values just above 1."""
        return math.ldexp(1, 1 - self.digits) if self.is_float else self.min_normal


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    """ml_dtypes takes most of a second to import, and so waits until one of its types is used."""
    scalar: type = getattr(np if hasattr(np, name) else import_module("ml_dtypes"), name)
    return np.dtype(scalar)


def _float(
    name: str, type_name: str, bits: int, digits: int, least_power: int, most: float, specials: str
) -> Encoding:
    return Encoding(
        name,
        type_name,
        bits=bits,
        is_float=True,
        digits=digits,
        max=most,
        min=2.0**least_power if "unsigned" in specials else -most,
        min_normal=2.0**least_power,
        has_nan="nan" in specials,
        has_inf="inf" in specials,
        has_negative_zero="-0" in specials,
    )


def _integer(name: str, code: str, step: float = 1) -> Encoding:
    limits = np.iinfo(code)
    return Encoding(
        name,
        np.dtype(code).name,
        bits=limits.bits,
        is_float=False,
        digits=limits.max.bit_length(),
        max=limits.max * step,
        min=limits.min * step,
        min_normal=step,
    )


ENCODINGS = (
    _float("f64", "float64", 64, 53, -1022, (2 - 2**-52) * 2.0**1023, "nan inf -0"),
    _float("f32", "float32", 32, 24, -126, (2 - 2**-23) * 2.0**127, "nan inf -0"),
    _float("f16", "float16", 16, 11, -14, 65504.0, "nan inf -0"),
    _float("bf16", "bfloat16", 16, 8, -126, (2 - 2**-7) * 2.0**127, "nan inf -0"),
    _float("e4m3", "float8_e4m3fn", 8, 4, -6, 448.0, "nan -0"),
    _float("e5m2", "float8_e5m2", 8, 3, -14, 57344.0, "nan inf -0"),
    _float("e4m3fnuz", "float8_e4m3fnuz", 8, 4, -7, 240.0, "nan"),
    _float("e5m2fnuz", "float8_e5m2fnuz", 8, 3, -15, 57344.0, "nan"),
    _float("e2m3", "float6_e2m3fn", 6, 4, 0, 7.5, "-0"),
    _float("e3m2", "float6_e3m2fn", 6, 3, -2, 28.0, "-0"),
    _float("e2m1", "float4_e2m1fn", 4, 2, 0, 6.0, "-0"),
    _float("e8m0", "float8_e8m0fnu", 8, 1, -127, 2.0**127, "nan unsigned"),
    _integer("mxint8", "i1", step=2**-6),
    *(_integer(f"{kind}{8 * size}", f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)),
    Encoding("bool", "bool", bits=8, is_float=False, digits=1, max=1, min=0, min_normal=1),
)

# Lower-case spellings from MLIR, torch, Triton, oneDNN and safetensors.
ALIASES = {
    "f64": "fp64 double",
    "f32": "fp32 float single",
    "f16": "fp16 half",
    "e4m3": "f8e4m3fn e4m3fn f8_e4m3 fp8e4m3 fp8e4nv",
    "e5m2": "f8e5m2 f8_e5m2 fp8e5m2 fp8e5",
    "e4m3fnuz": "f8e4m3fnuz f8_e4m3fnuz fp8e4b8",
    "e5m2fnuz": "f8e5m2fnuz f8_e5m2fnuz fp8e5b16",
    "e2m3": "f6e2m3fn f6_e2m3",
    "e3m2": "f6e3m2fn f6_e3m2",
    "e2m1": "f4e2m1fn f4_e2m1 f4",
    "e8m0": "f8e8m0fnu f8_e8m0",
    "mxint8": "!tosa.mxint8",
    "i8": "si8 s8",
    "i16": "si16 short",
    "i32": "si32 s32 int",
    "i64": "si64 long",
    "u8": "ui8",
    "u16": "ui16",
    "u32": "ui32",
    "u64": "ui64",
    "bool": "i1 bool_",
}
