"""Number formats as data, with rounding, packing and zero-copy NumPy and torch views."""

from kerncheck.formats.arrays import (
    Array,
    as_complex,
    as_numpy,
    as_pairs,
    as_torch,
    is_complex,
    is_tensor,
    placeholder,
    without_repeats,
)
from kerncheck.formats.catalog import ROUNDING_MODES, Rounding
from kerncheck.formats.format import FORMATS, Format, format_of, torch_dtype, widen

__all__ = [
    "FORMATS",
    "ROUNDING_MODES",
    "Array",
    "Format",
    "Rounding",
    "as_complex",
    "as_numpy",
    "as_pairs",
    "as_torch",
    "format_of",
    "is_complex",
    "is_tensor",
    "placeholder",
    "torch_dtype",
    "widen",
    "without_repeats",
]
