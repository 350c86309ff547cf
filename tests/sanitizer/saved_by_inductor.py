"""A ReLU, in the form in which Inductor saves its code."""

import torch
from torch._inductor.async_compile import AsyncCompile

empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda
get_raw_stream = torch._C._cuda_getCurrentRawStream
async_compile = AsyncCompile()

SOURCE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

triton_helpers.set_driver_to_gpu()
CARD = DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90, warp_size=32)

@triton_heuristics.pointwise(
    size_hints={"x": 512},
    filename=__file__,
    triton_meta={
        "signature": {"source": "*fp32", "result": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": CARD,
        "constants": {},
        "configs": [{}],
    },
    inductor_meta={"grid_type": "Grid1D", "kernel_name": "relu", "mutated_arg_names": []},
    min_elem_per_thread=0,
)
@triton.jit
def relu(source, result, xnumel, XBLOCK: tl.constexpr):
    at = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(result + at, triton_helpers.maximum(0, tl.load(source + at, at < xnumel)), at < xnumel)
"""
relu = async_compile.triton("relu", SOURCE, device_str="cuda")
async_compile.wait(globals())


def call(args):
    with torch.cuda._DeviceGuard(0):
        torch.cuda.set_device(0)
        result = empty_strided_cuda((300,), (1,), torch.float32)
        relu.run(args[0], result, 300, stream=get_raw_stream(0))
    return (result,)
