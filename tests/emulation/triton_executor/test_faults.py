"""What is reported of wrong kernels: stray accesses, limits, races and undefined lanes."""

import mmap

import pytest
import torch
import triton
import triton.language as tl
from emulation.triton_executor.support import copy, fault_of, interpreted, line_of

from kerncheck.tracing.trace import Region, Unjudged


@triton.jit
def peek(x, out, offset):
    tl.store(out, tl.load(x + offset))


def test_a_write_past_the_end_is_stopped_before_it_happens():
    arena = torch.zeros(32)
    out = arena[8:16]
    region = Region("y", out.data_ptr(), out.data_ptr() + 32)
    fault = fault_of(
        lambda: copy[(1,)](torch.ones(9), out, 9, 16),
        region_of=lambda address: region if region.start <= address < region.stop else None,
    )
    line = line_of(copy, "tl.store")
    assert (fault.kind, fault.site) == ("out-of-bounds", f"support.py:{line}")
    assert fault.message == f"line {line} writes 1 element past the end of `out`"
    assert not arena.any()


@pytest.mark.parametrize(
    ("size", "offset", "where"),
    [
        (4, -3, "3 elements before the start of `x`"),
        (4, 2**40, f"{2**40 - 3} elements past the end of `x`"),
        (4, -(2**47), f"{2**47} elements before the start of `x`"),
        (4, 2**60, "far outside every tensor"),
        (0, 0, "1 element past the end of `x`"),
    ],
)
def test_stray_reads(size, offset, where):
    fault = fault_of(lambda: peek[(1,)](torch.zeros(size), torch.zeros(1), offset))
    assert fault.kind == "out-of-bounds"
    assert fault.message.endswith(f"reads {where}")


@pytest.mark.parametrize("compiles", [False, True])
def test_landing_in_another_argument_is_still_out_of_bounds(compiles):
    x, out = torch.zeros(4), torch.zeros(4)
    distance = (out.data_ptr() - x.data_ptr()) // 4
    with torch.device("cpu"):  # Under a torch function mode, as in a check.
        fault = fault_of(lambda: peek[(1,)](x, out, distance), compiles=compiles)
    assert fault.kind == "out-of-bounds"


def test_a_stray_atomic_is_blamed_on_the_line_of_the_helper():
    @triton.jit
    def bump(pointer):
        tl.atomic_add(pointer + 2, 1)

    @triton.jit
    def kernel(counts):
        bump(counts)

    fault = fault_of(lambda: kernel[(1,)](torch.zeros(2)))
    assert (
        fault.message
        == f"line {line_of(bump, 'atomic')} updates 1 element past the end of `counts`"
    )


def test_a_misaligned_access_is_a_crash():
    @triton.jit
    def kernel(x):
        tl.load((x + 1).to(tl.pointer_type(tl.int32)))

    assert fault_of(lambda: kernel[(1,)](torch.zeros(16, dtype=torch.int8))).kind == "crash"


def test_addresses_from_a_table_are_checked_and_never_followed_blindly():
    @triton.jit
    def kernel(table, offset):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + offset, 1)

    x = torch.zeros(4)
    assert "past the end" in fault_of(lambda: kernel[(1,)](torch.tensor([x.data_ptr()]), 4)).message
    assert fault_of(lambda: kernel[(1,)](torch.tensor([0]), 0)).kind == "out-of-bounds"
    with interpreted(), pytest.raises(Unjudged, match="belongs to no tensor"):
        kernel[(1,)](torch.tensor([2**40]), 0)


@pytest.mark.parametrize(("offset", "where"), [(12, "5 elements past"), (-3, "3 elements before")])
def test_an_address_computed_from_an_argument_is_checked_against_it(offset, where):
    @triton.jit
    def kernel(x, offset):
        tl.store((x.to(tl.int64) + 4 * offset).to(tl.pointer_type(tl.float32)), 1)

    x = torch.zeros(32)[8:16]
    region = Region("x", x.data_ptr(), x.data_ptr() + 32)
    fault = fault_of(
        lambda: kernel[(1,)](x, offset),
        region_of=lambda address: region if region.start <= address < region.stop else None,
    )
    assert where in fault.message


def test_a_volatile_load_is_a_read_like_any_other():
    @triton.jit
    def kernel(x, out, n):
        i = tl.arange(0, 8)
        tl.store(out, tl.sum(tl.load(x + i, i < n, volatile=True)))

    x, out = torch.ones(5), torch.zeros(1)
    with interpreted() as trace:
        kernel[(1,)](x, out, 5)
    assert trace.caveats == {"if masked-off lanes read as 0"}
    assert "reads 1 element past" in fault_of(lambda: kernel[(1,)](x, out, 6)).message


@pytest.mark.parametrize("grid", [(1, 65_536), (1, 1, 65_536), (2**31,)])
def test_a_grid_past_the_limit_does_not_run(grid):
    out = torch.zeros(1)
    assert fault_of(lambda: copy[grid](torch.ones(1), out, 1, 1)).kind == "launch-limit"
    assert out == 0


def test_a_block_past_the_limit():
    x = torch.zeros(1)
    assert fault_of(lambda: copy[(1,)](x, x, 1, 2**21)).kind == "launch-limit"


@triton.jit
def first_column(x, out, stride, WIDE: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out + row, tl.load(x + (row.to(tl.int64) if WIDE else row) * stride))


def gibibytes(count):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    return torch.frombuffer(mmap.mmap(-1, count * 2**30, flags), dtype=torch.int8)


@pytest.mark.parametrize("rows", [3, 5])
def test_an_offset_that_wraps_is_a_limit(rows):
    x = gibibytes(rows)
    x[:: 2**30] = torch.arange(rows)
    out = torch.zeros(rows)
    fault = fault_of(lambda: first_column[(rows,)](x, out, 2**30, False))
    assert fault.kind == "launch-limit"
    assert "32-bit offset into `x`" in fault.message
    with interpreted():
        first_column[(rows,)](x, out, 2**30, True)
    assert out.tolist() == list(range(rows))


def test_an_undefined_lane_is_not_said_to_wrap():
    @triton.jit
    def kernel(x, rows, out, n, stride):
        i = tl.arange(0, 4)
        tl.store(out + i, tl.load(x + tl.load(rows + i, i < n) * stride), i < n)

    rows = torch.zeros(3, dtype=torch.int32)
    with interpreted() as trace:
        kernel[(1,)](gibibytes(3), rows, torch.zeros(3), 3, 2**31 // 90)
    assert not trace.faults


def test_a_wrap_on_the_way_to_a_small_offset_is_a_limit_too():
    @triton.jit
    def kernel(x, i, n):
        tl.load(x + i * n // n)

    x = torch.zeros(50_000)
    assert fault_of(lambda: kernel[(1,)](x, 49_999, 50_000)).kind == "launch-limit"
    assert fault_of(lambda: kernel[(1,)](x, 60_000, 50_000)).kind == "out-of-bounds"


def test_a_wrapper_is_checked_against_the_tensor_inside_it():
    class Tail:
        def __init__(self, tensor):
            self.tensor, self.dtype = tensor, tensor.dtype

        def data_ptr(self):
            return self.tensor.data_ptr() + 8

    x, out = Tail(torch.arange(4.0)), torch.zeros(1)
    with interpreted():
        peek[(1,)](x, out, -1)
    assert out == 1
    assert "1 element past the end of `x`" in fault_of(lambda: peek[(1,)](x, out, 2)).message


def races_of(kernel, *args, programs=3):
    with interpreted() as trace:
        kernel[(programs,)](*args)
    assert {fault.kind for fault in trace.faults} == {"race"}
    return trace.faults


def test_two_writers():
    @triton.jit
    def kernel(out):
        tl.store(out, tl.program_id(0))

    (race,) = races_of(kernel, torch.zeros(1))
    assert race.only_writes


def test_a_lost_update_names_both_lines():
    @triton.jit
    def kernel(out):
        total = tl.load(out)
        tl.store(out, total + 1)

    load, store = line_of(kernel, "tl.load"), line_of(kernel, "tl.store")
    race = races_of(kernel, torch.zeros(1))[0]
    assert not race.only_writes
    assert race.message == (
        f"line {load} reads an element of `out` that another program writes at line {store}"
    )


def test_overwriting_what_another_program_read_through_an_alias():
    @triton.jit
    def shift(x, out):
        tl.store(out + tl.program_id(0), tl.load(x + tl.program_id(0) + 1))

    x = torch.arange(4.0)
    (race,) = races_of(shift, x, x)
    assert "another program reads" in race.message


def test_zeroing_what_others_add_to():
    @triton.jit
    def kernel(out):
        if tl.program_id(0) == 0:
            tl.store(out, 0)
        tl.atomic_add(out, 1)

    assert not races_of(kernel, torch.zeros(1))[0].only_writes


def test_an_atomic_that_nobody_waits_for_orders_nothing():
    @triton.jit
    def kernel(counter, out):
        tl.atomic_add(counter, 1)
        tl.store(out, tl.program_id(0))
        tl.atomic_add(counter, 1)

    races_of(kernel, torch.zeros(1), torch.zeros(1))


def test_a_store_after_the_counter_is_not_ordered_by_it():
    @triton.jit
    def kernel(partial, counter):
        ticket = tl.atomic_add(counter, 1)
        tl.store(partial + tl.program_id(0), 1)
        if ticket == 2:
            tl.store(partial + 3, tl.load(partial))

    races_of(kernel, torch.zeros(4), torch.zeros(1, dtype=torch.int32))


@pytest.mark.parametrize("use", ["mask", "where", "sum", "branch"])
@pytest.mark.parametrize("shift", [0, 2])
def test_a_read_races_only_if_its_value_is_used(use, shift):
    @triton.jit
    def double(x, SHIFT: tl.constexpr, USE: tl.constexpr):
        lanes = tl.arange(0, 4)  # Two elements of its own, and two of a neighbour's.
        block = x + 2 + 2 * tl.program_id(0) - SHIFT + lanes
        values, own = tl.load(block), lanes // 2 == SHIFT // 2
        if USE == "where":
            values += tl.sum(tl.where(own, values, 0))
        elif USE == "sum":
            values += tl.sum(values)
        elif USE == "branch" and tl.sum(values) == 6:
            values += 1
        tl.store(block, values * 2, own)

    x = torch.ones(10)
    with interpreted() as trace:
        double[(3,)](x, shift, use)
    assert bool(trace.faults) == (use in ("sum", "branch"))
    if not trace.faults:
        assert x.tolist() == [1, 1, *[2 if use == "mask" else 6] * 6, 1, 1]


@triton.jit
def add_first(x, stride, used, IS_ATOMIC: tl.constexpr):
    """Each program reads its own element and the next one's, and uses the first `used`."""
    lanes, own = tl.arange(0, 2), x + tl.program_id(0) * stride
    total = tl.sum(tl.where(lanes < used, tl.load(own + lanes * stride), 0))
    if IS_ATOMIC:
        tl.atomic_add(own, total)
    else:
        tl.store(own, tl.load(own) + total)


@pytest.mark.parametrize("used", [1, 2])
@pytest.mark.parametrize(("is_atomic", "stride"), [(True, 3), (True, 2**25), (False, 2**25)])
def test_so_too_with_atomics_and_in_a_huge_tensor(is_atomic, stride, used):
    x = gibibytes(1).view(torch.float32) if stride > 3 else torch.zeros(10)
    x[: 4 * stride : stride] = 1
    with interpreted() as trace:
        add_first[(3,)](x, stride, used, is_atomic)
    assert bool(trace.faults) == (used == 2)
    assert x[: 4 * stride : stride].tolist() == [1 + used] * 3 + [1]


def test_a_read_of_what_others_add_to_races_even_in_the_last_program():
    @triton.jit
    def kernel(total, out):
        tl.store(out, tl.load(total), tl.program_id(0) == 2)
        tl.atomic_add(total, 1)

    races_of(kernel, torch.zeros(1), torch.zeros(1))


@pytest.mark.parametrize(("use", "depends"), [("sum", True), ("where", False), ("other", False)])
def test_masked_lanes_are_noted_only_if_they_matter(use, depends):
    @triton.jit
    def kernel(x, out, n, USE: tl.constexpr):
        i = tl.arange(0, 8)
        values = tl.load(x + i, i < n, other=0 if USE == "other" else None)
        tl.store(x + i, values * 1, i < n)
        if USE == "where":
            values = tl.where(i < n, values, 0)
        tl.store(out, tl.sum(values * 2))

    out = torch.zeros(1)
    with interpreted() as trace:
        kernel[(1,)](torch.ones(5), out, 5, use)
    assert out == 10
    assert len(trace.notes) == depends
    assert all(
        note.startswith(f"test_faults.py:{line_of(kernel, 'tl.sum')}") for note in trace.notes
    )


@triton.jit
def doubled(x):
    return x * 2


@pytest.mark.parametrize(
    ("how", "depends"),
    [
        *((how, False) for how in ("same", "narrower", "called", "as an index")),
        *((how, True) for how in ("wider", "transposed", "otherwise", "carried", "as a mask")),
    ],
)
def test_a_store_with_a_mask_may_still_depend_on_masked_lanes(how, depends):
    @triton.jit
    def kernel(x, out, n, HOW: tl.constexpr):
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 4)[None, :]
        own, mask = rows * 4 + columns, (rows < n) & (columns < 2)
        tile = tl.load(x + own, mask)
        if HOW == "narrower":
            mask &= rows > 0
        elif HOW == "called":
            tile = doubled(tile)
        elif HOW == "as an index":
            tile = tl.load(x + tile % 16, mask)
        elif HOW == "wider":
            mask = rows < n
        elif HOW == "transposed":
            tile = tile.T
        elif HOW == "otherwise":
            tile = tl.where(mask, 0, tile).T
        elif HOW == "carried":
            for _ in range(n):
                tile = tile.T
        elif HOW == "as a mask":
            mask = tile > 50
        tl.store(out + own, tile, mask)

    with interpreted() as trace:
        kernel[(1,)](torch.arange(16), torch.zeros(16), 3, how)
    assert bool(trace.caveats) == depends
