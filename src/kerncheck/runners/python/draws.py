"""The random numbers that a kernel draws for itself."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from kerncheck.cases.call import Call
from kerncheck.formats import FORMATS
from kerncheck.runners.binding import Kernel, parameters_of


@contextmanager
def seeded(call: Call) -> Iterator[None]:
    """So that a call draws the same numbers from torch in every process, and another call not."""
    import torch

    starts = (it.values.flat[:16] for it in call.operands.values() if it.values is not None)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(zlib.crc32(b"".join(it.tobytes() for it in starts)))
        yield


def may_take_a_seed(kernel: Kernel, call: Call) -> bool:
    """Whether it has an argument that is an integer, or a tensor of them."""
    scalars = [*call.attrs.values(), *(it.default for it in parameters_of(kernel).values())]
    formats = (FORMATS[it.format] for it in call.operands.values() if it.format != "bool")
    return any(type(it) is int for it in scalars) or not all(it.is_float for it in formats)
