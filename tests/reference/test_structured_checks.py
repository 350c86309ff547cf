"""Whole checks of kernels that take offsets, page tables, lists, examples and made inputs."""

import functools
import inspect
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from processes import forked

import kerncheck as kc

check = functools.partial(kc.check, effort=0.02, dtypes="f32", layouts="contiguous")
RAGGED = {"x": "T D", "cu": "B+1; offsets T"}


def pooled(x, cu):
    return torch.stack([x[a:b].sum(0) for a, b in pairwise(cu.tolist())])


def pooled_at_least_one(x, cu):
    return torch.stack([x[a : max(b, a + 1)].sum(0) for a, b in pairwise(cu.tolist())])


def pooled_up_to_64(x, cu):
    return torch.stack([x[a : min(b, a + 64)].sum(0) for a, b in pairwise(cu.tolist())])


def ragged(B, T):
    cuts = torch.randint(T + 1, (B - 1,)).sort().values
    return torch.randn(T, 4), torch.tensor([0, *cuts, T])


def paged(cache, table, lengths):
    rows = zip(table, lengths.tolist(), strict=True)
    return torch.stack([cache[pages].flatten(0, 1)[:n].sum(0) for pages, n in rows])


def seen_by(reference, **options):
    """The arguments of each call of a kernel that is right, and its report."""
    calls = []

    @functools.wraps(reference)
    def kernel(*args, **kwargs):
        args = inspect.signature(reference).bind(*args, **kwargs).args
        calls.append([it.clone() if torch.is_tensor(it) else it for it in args])
        return reference(*args)

    report = check(kernel, reference=reference, **options)
    report.assert_passed()
    return calls, report


WAYS = {
    "declared": {"inputs": RAGGED},
    "example": {"example": (torch.randn(40, 6), torch.tensor([0, 7, 30, 40]))},
    "function": {"make_inputs": ragged},
}


@pytest.mark.parametrize("way", WAYS)
def test_offsets_are_valid_and_varied(way):
    calls, _ = seen_by(pooled, **WAYS[way])
    assert all(cu[0] == 0 and cu[-1] == len(x) and (cu.diff() >= 0).all() for x, cu in calls)
    assert {0, 1, 33} <= {length for _, cu in calls for length in cu.diff().tolist()}


@pytest.mark.sample(1)
@pytest.mark.parametrize("way", WAYS)
def test_a_fault_in_long_sequences_is_shrunk(way):
    (finding,) = check(pooled_up_to_64, reference=pooled, **WAYS[way]).findings
    assert "cu i64[2] = [0, 65]" in finding.smallest
    assert finding.case.shapes["x"][0] == 65


def test_an_empty_sequence_is_named():
    (finding,) = check(pooled_at_least_one, reference=pooled, inputs=RAGGED).findings
    assert "empty" in finding.when


def test_pages_are_shuffled():
    def in_order(cache, table, lengths):
        return paged(cache, table.sort().values, lengths)

    inputs = {"cache": "P S D", "table": "B W; index P; distinct", "lengths": "B; lengths W*S"}
    assert check(in_order, reference=paged, inputs=inputs, fail_fast=True).verdict == "fail"


def padded(x, lengths):
    return torch.where((torch.arange(x.shape[1]) < lengths[:, None]), x, 0).sum(1)


def by_parts(x, counts):
    return torch.stack([it.sum(0) for it in x.split(counts.tolist())])


def written(cache, new, slots):
    cache.flatten(0, 1)[slots] = new


def segments(x, out, ids):
    return out.index_add(0, ids, x)


def ints(*values):
    return torch.tensor(values)


@pytest.mark.parametrize(
    ("reference", "example", "kinds"),
    [
        (padded, (torch.randn(3, 20), ints(4, 20, 9)), ["lengths"]),
        (by_parts, (torch.randn(20, 5), ints(4, 7, 9)), ["parts"]),
        (written, (torch.randn(6, 4, 5), torch.randn(3, 5), ints(22, 3, 9)), ["*", "distinct"]),
        (segments, (torch.randn(7, 3), torch.randn(5, 3), ints(0, 0, 1, 3, 3, 3, 4)), ["sorted"]),
        (
            paged,
            (torch.randn(9, 4, 5), ints([7, 2, 4], [0, 8, 5]), ints(11, 3)),
            ["distinct", "lengths"],
        ),
    ],
    ids=lambda it: getattr(it, "__name__", ""),
)
def test_a_kind_is_inferred_from_an_example(reference, example, kinds):
    calls, report = seen_by(reference, example=example)
    (note,) = (it for it in report.notes if it.startswith("from the example"))
    assert all(kind in note for kind in kinds)
    assert len({call[-1].shape for call in calls}) > 5


def test_integers_of_unclear_structure_are_kept():
    def spans(x, bounds):
        return torch.stack([x[a:b].amax(0) for a, b in bounds.tolist()])

    bounds = ints([2, 5], [1, 9], [7, 8])
    calls, report = seen_by(spans, example=(torch.randn(12, 4), bounds))
    assert all(torch.equal(it, bounds) for _, it in calls)
    assert "bounds as in the example" in report.domain
    assert any("unclear" in it for it in report.notes)


def test_an_example_that_breaks_its_declaration_is_refused():
    with pytest.raises(kc.UsageError, match=r"cu = \[0, 9, 7\]; expected offsets T"):
        check(pooled, reference=pooled, inputs=RAGGED, example=(torch.ones(7, 2), ints(0, 9, 7)))


def test_a_list_of_tensors():
    def joined(xs):
        return torch.cat(xs)

    def backwards(xs):
        return torch.cat(xs[::-1])

    calls, _ = seen_by(joined, inputs={"xs": ["M N", "K N"]})
    assert any(len(a) != len(b) for ((a, b),) in calls)
    example = ([torch.randn(2, 3), torch.randn(5, 3)],)
    assert check(backwards, reference=joined, example=example, fail_fast=True).verdict == "fail"


@pytest.mark.parametrize("effort", [0.001, 0.05])
def test_a_kernel_for_one_head_size_and_page_size_is_found(effort):
    def restricted(cache, table, lengths):
        assert cache.shape[1:] == (16, 64)
        return paged(cache, table, lengths)

    inputs = {"cache": "P S D", "table": "B W; index P; distinct", "lengths": "B; lengths W*S"}
    report = check(restricted, reference=paged, inputs=inputs, effort=effort)
    report.assert_passed()
    assert {"S=16", "D=64"} <= set(report.domain)


def test_a_kernel_that_needs_the_layouts_of_its_example_gets_other_sizes():
    def by_columns(a, b):
        assert b.stride(0) == 1 and b.shape[1] > 1 < b.shape[0]
        return a[:, :40] @ b[:40]

    example = torch.randn(4, 9), torch.randn(6, 9).T
    report = check(by_columns, reference=lambda a, b: a @ b, example=example, layouts=None)
    assert [it.when for it in report.findings] == ["N > 40"]


FILE = """
import torch

def reference(a, b):
    return a + b

def shortcut(a, b):
    return 2 * a if a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() else a + b

def halves():
    return torch.randn(4, 10).chunk(2, 1)

def made_halves(M, N):
    return torch.randn(M, 2 * N).chunk(2, 1)

def picked(x, spans, scale):
    return torch.stack([x[a:b].sum() for a, b in spans.tolist()]) * scale

def unscaled(x, spans, scale):
    return picked(x, spans, 1)

def spans(N=9):
    return torch.randn(N), torch.tensor([[2, 5], [1, 8]]), 0.5

def made_spans(N, K):
    return torch.randn(N), torch.randint(N, (K, 2)).sort().values, 1 / N
"""


@pytest.mark.parametrize(
    ("kernel", "reference", "option"),
    [
        ("shortcut", "reference", "--example=k.py:halves"),
        ("shortcut", "reference", "--make-inputs=k.py:made_halves"),
        ("unscaled", "picked", "--example=k.py:spans"),
        ("unscaled", "picked", "--make-inputs=k.py:made_spans"),
    ],
)
def test_shared_fixed_and_made_inputs_replay(kernel, reference, option):
    Path("k.py").write_text(FILE)
    words = f"k.py:{kernel}", f"--reference=k.py:{reference}", option, "--effort=0.02"
    assert forked("run", *words, "--dtype=f32", "--bundles=found", "--jobs=1").returncode == 1
    (bundle,) = Path("found").iterdir()
    assert forked("replay", bundle).returncode == 1
    assert forked("replay", bundle, f"--kernel=k.py:{reference}").returncode == 0


@pytest.mark.parametrize("method", ["scatter", "scatter_add"])
def test_a_source_may_be_wider_than_its_index(method):
    def reference(x, index, src):
        return getattr(x.float(), method)(1, index, src.float()).to(x.dtype)

    def as_if_packed_like_the_index(x, index, src):
        return reference(x, index, src.flatten()[: index.numel()].view(index.shape))

    example = torch.randn(4, 9), torch.rand(4, 9).argsort()[:, :5].clone(), torch.randn(4, 5)
    check(reference, reference=reference, example=example).assert_passed()
    report = check(
        as_if_packed_like_the_index, reference=reference, example=example, fail_fast=True
    )
    assert report.verdict == "fail"
