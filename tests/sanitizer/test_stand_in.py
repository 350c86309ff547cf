"""What real programs ask of CUDA."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import triton
from sanitizer import kernels
from sanitizer.kernels import copied, launch

import kerncheck as kc


@pytest.fixture(autouse=True)
def report():
    with kc.sanitize(back_end=False, bundles=None) as report:
        yield report
    assert not report.findings and not report.record.unchecked


def test_streams_and_events():
    stream, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in "ab")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        start.record()
        out = copied(torch.ones(3, device="cuda"))
        end.record(stream)
    end.synchronize()
    assert out.is_cuda and out.tolist() == [1, 1, 1] and start.elapsed_time(end) > 0


def test_do_bench_calls_once_and_is_remarked_on():
    with kc.sanitize() as report:
        calls = []
        assert len(triton.testing.do_bench(lambda: calls.append(1), quantiles=[0.5, 0.2, 0.8])) == 3
    assert calls == [1] and "say nothing of a GPU" in str(report)


def test_a_graph_has_no_effect_until_it_replays():
    x, count, graph = torch.zeros(70).cuda(), torch.zeros(1).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        out = copied(x, 2) + 1
        count += 1
        launch(kernels.atomic_sum, x, count)
    assert count.item() == 0
    for value in 1, 2:
        x.fill_(value)
        graph.replay()
        assert out.tolist() == [2 * value + 1] * 70
    assert count.item() == 2 + 70 * 3


def test_generators():
    generator = torch.Generator("cuda").manual_seed(5)
    state = generator.get_state()
    first, second = (torch.rand(4, device="cuda", generator=generator) for _ in range(2))
    assert state.view(torch.int64).tolist() == [5, 0] and not torch.equal(first, second)
    assert torch.equal(torch.rand(4, device="cuda", generator=generator.set_state(state)), first)
    torch.manual_seed(7)
    assert torch.cuda.default_generators[0].initial_seed() == 7
    state, first = torch.cuda.get_rng_state(), torch.rand(4, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device="cuda"), first)


def test_autocast():
    class Wide(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return copied(x)

    x = torch.ones(4, 4, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.float16
        assert (y := x @ x).dtype == torch.float16
        assert y.softmax(-1).dtype == Wide.apply(y[0]).dtype == torch.float32
    assert (x @ x).dtype == torch.float32


def test_products_with_another_type_for_the_result():
    x = torch.full((1, 2), 257.0, device="cuda", dtype=torch.float16)
    assert torch.mm(x, x.T, out_dtype=torch.float32).item() == 2 * 257**2


def test_threads():
    def work(size):
        x = torch.ones(size, device="cuda")
        return x.is_cuda and copied(x).sum().item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(1, 30))) == list(range(1, 30))


def test_a_test_may_mock_the_card(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
        assert torch.cuda.get_device_capability() == (7, 0)
    assert torch.cuda.get_device_capability() == (9, 0)


def test_a_cpu_tensor_is_refused_as_on_a_card():
    with pytest.raises(ValueError, match="is a CPU tensor"):
        launch(kernels.copy, torch.ones(3))


def test_code_that_inductor_has_saved():
    call = runpy.run_path(str(Path(__file__).with_name("saved_by_inductor.py")))["call"]
    x = torch.randn(300, device="cuda")
    assert torch.equal(call([x])[0], x.relu())


def test_a_kernel_that_is_registered_for_one_of_torchs_operators():
    library = torch.library.Library("aten", "IMPL")
    library.impl("sign", lambda x: copied(x, 5), "CUDA")
    assert (torch.ones(2).cuda().sign()[0], torch.ones(2).sign()[0]) == (5, 1)
    del library
    assert torch.ones(2).cuda().sign()[0] == 1


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_torchs_own_kernel_still_serves_the_host_and_its_numbers(dtype, shape):
    x = torch.full(shape, 7, dtype=dtype)
    wanted = [x * 0.1, x * 3]
    library = torch.library.Library("aten", "IMPL")
    library.impl("mul.Tensor", lambda x, y: x, "CUDA")
    torch.testing.assert_close([x * 0.1, x * 3], wanted, rtol=0, atol=0)


def test_a_checkpoint_loads_onto_the_card():
    torch.save(torch.ones(2), "weights.pt")
    assert copied(torch.load("weights.pt", map_location="cuda")).is_cuda


def test_a_default_device_for_a_block():
    with torch.device("cuda"):
        assert torch.ones(2).is_cuda
    assert not torch.ones(2).is_cuda
