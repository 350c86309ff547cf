"""Programs that wait for one another."""

import pytest
import torch
import triton
import triton.language as tl
from emulation.triton_executor.support import interpreted

from kerncheck.tracing.trace import InfiniteLoop


@triton.jit
def normalise(x, out, arrived, WAITS: tl.constexpr):
    own, count = tl.program_id(0), tl.num_programs(0)
    lanes = tl.arange(0, 256)
    tl.store(x + own, own + 1)
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < count - (0 if WAITS == "for all" else 1):
        pass
    tl.store(out + own, tl.sum(tl.load(x + lanes, lanes < count, other=0)) + own)


@pytest.mark.parametrize("programs", [2, 7, 200])
@pytest.mark.parametrize("waits", ["for all", "for one too few"])
def test_a_barrier_across_the_grid(programs, waits):
    x, out, arrived = (torch.zeros(it, dtype=torch.int32) for it in (programs, programs, 1))
    with interpreted() as trace:
        normalise[(programs,)](x, out, arrived, waits)
    if waits == "for all":
        assert not trace.faults
        assert out.tolist() == [programs * (programs + 1) // 2 + it for it in range(programs)]
    else:
        assert {fault.kind for fault in trace.faults} == {"race"}


def test_each_program_waits_for_the_next():
    @triton.jit
    def kernel(totals, flags):
        own = tl.program_id(0)
        while tl.load(flags + own + 1, volatile=True) == 0:
            pass
        tl.store(totals + own, tl.load(totals + own + 1) + own)
        tl.atomic_xchg(flags + own, 1)

    totals, flags = torch.zeros(21), torch.tensor([0] * 20 + [1], dtype=torch.int32)
    with interpreted() as trace:
        kernel[(20,)](totals, flags)
    assert not trace.faults
    assert totals[0] == sum(range(20))


def test_a_barrier_of_more_programs_than_fit_on_the_card_hangs():
    @triton.jit
    def kernel(arrived):
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < tl.num_programs(0):
            pass

    with interpreted(max_steps=30_000), pytest.raises(InfiniteLoop):
        kernel[(5000,)](torch.zeros(1, dtype=torch.int32))


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_lock_orders_only_those_who_take_it(is_shared):
    @triton.jit
    def kernel(total, first, second):
        lock = first if tl.program_id(0) % 2 == 0 else second
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0)

    total, first, second = (torch.zeros(1, dtype=torch.int32) for _ in range(3))
    with interpreted() as trace:
        kernel[(3000,)](total, first, first if is_shared else second)
    assert total == 3000
    assert bool(trace.faults) != is_shared


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="Triton is too old")
def test_polling():
    @triton.jit
    def kernel(flag, x):
        if tl.program_id(0) == 0:
            tl.atomic_poll(flag, 1)
            tl.store(x + 1, tl.load(x) + tl.atomic_load(flag))
        else:
            tl.store(x, 7)
            tl.atomic_store(flag, 1)

    x = torch.zeros(2)
    with interpreted() as trace:
        kernel[(2,)](torch.zeros(1, dtype=torch.int32), x)
    assert (x.tolist(), trace.faults) == ([7, 8], [])


def test_a_program_may_change_memory_while_it_waits():
    @triton.jit
    def kernel(flag, tries):
        if tl.program_id(0) == 0:
            while tl.atomic_add(flag, 0) == 0:
                tl.store(tries, tl.load(tries) + 1)
        else:
            tl.atomic_xchg(flag, 1)

    flag, tries = torch.zeros(1, dtype=torch.int32), torch.zeros(1)
    with interpreted(max_steps=1000) as trace:
        kernel[(2,)](flag, tries)
    assert tries > 0
    assert not trace.faults


@triton.jit
def fence(TEXT: tl.constexpr):
    tl.inline_asm_elementwise(TEXT, "=r", [], tl.int32, False, 1)


@triton.jit
def message(data, flags, out, sent, SEND: tl.constexpr, TAKE: tl.constexpr, HOW: tl.constexpr):
    if tl.program_id(0) == 0:
        tl.store(data, 7, cache_modifier=".wt" if HOW == "written through" else "")
        fence("membar.gl;" if HOW == "fenced" else "fence.acq_rel.cta;")
        tl.atomic_xchg(flags + sent, 1, sem=SEND, scope="cta" if HOW == "cta" else "gpu")
        fence("membar.gl;")  # Too late.
    else:
        while tl.atomic_add(flags, 0, sem=TAKE) == 0:
            pass
        tl.store(out, tl.load(data))


@pytest.mark.parametrize(
    ("send", "take", "how", "lack"),
    [
        ("release", "acquire", "", None),
        ("release", "relaxed", "", None),  # No cache can have an older value.
        ("relaxed", "relaxed", "fenced", None),
        ("relaxed", "acquire", "written through", None),
        ("relaxed", "acquire", "", "does not release"),
        ("acquire", "acquire", "", "does not release"),
        ("acq_rel", "acquire", "cta", "does not release"),
    ],
)
def test_a_store_is_published_only_by_a_release(send, take, how, lack):
    data, flags, out = (torch.zeros(1, dtype=torch.int32) for _ in range(3))
    with interpreted() as trace:
        message[(2,)](data, flags, out, 0, send, take, how)
    assert [lack in it.message for it in trace.faults] == [True] * bool(lack)


def test_a_wait_for_another_element_orders_nothing():
    data, flags, out = torch.zeros(1), torch.tensor([1, 0, 0], dtype=torch.int32), torch.zeros(1)
    with interpreted() as trace:
        message[(2,)](data, flags, out, 2, "release", "acquire", "")
    assert [it.kind for it in trace.faults] == ["race"]


@pytest.mark.parametrize(
    ("sem", "cache", "races"),
    [("acquire", "", False), ("relaxed", ".cg", False), ("relaxed", "", True)],
)
def test_a_lock_must_acquire_what_may_be_cached(sem, cache, races):
    @triton.jit
    def kernel(total, lock, SEM: tl.constexpr, CACHE: tl.constexpr):
        while tl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
            pass
        tl.store(total, tl.load(total, cache_modifier=CACHE) + 1)
        tl.atomic_xchg(lock, 0, sem="release")

    with interpreted() as trace:
        kernel[(3,)](torch.zeros(1), torch.zeros(1, dtype=torch.int32), sem, cache)
    assert ["does not acquire" in it.message for it in trace.faults] == [True] * races


def test_the_last_to_count_may_read_sums_and_reset_a_relaxed_counter():
    @triton.jit
    def kernel(total, counter, out):
        early = tl.load(total)
        tl.atomic_add(total, 2, sem="relaxed")
        if tl.atomic_add(counter, 1, sem="relaxed") == tl.num_programs(0) - 1:
            tl.store(out, tl.where(tl.num_programs(0) == 1, early + 2, tl.load(total)))
            tl.store(counter, 0)

    total, counter, out = (torch.zeros(1, dtype=torch.int32) for _ in range(3))
    with interpreted() as trace:
        kernel[(5,)](total, counter, out)
    assert (out, total, counter, trace.faults) == (10, 10, 0, [])


def test_inductors_decoupled_look_back():
    from torch._inductor.runtime import triton_helpers

    @triton.jit
    def add(a, b):
        return a + b

    @triton.jit
    def kernel(scratch, out, SCAN: tl.constexpr, ADD: tl.constexpr):
        own = tl.program_id(0)
        tl.store(out + own, SCAN(scratch, own.to(tl.int64), own, ADD))

    scratch, out = torch.zeros(60, dtype=torch.uint64), torch.zeros(20)
    with interpreted() as trace:
        kernel[(20,)](scratch, out, triton_helpers.exclusive_scan_decoupled_lookback_64, add)
    assert (out[-1], trace.faults) == (sum(range(19)), [])
