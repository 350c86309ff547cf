"""A torch extension for the tests of `sanitize`."""

from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>

extern "C" int cublasSscal_v2(float *);

__global__ void twice_kernel(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}

torch::Tensor twice(torch::Tensor x, int n) {
    auto y = torch::empty_like(x);
    twice_kernel<<<2, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}

__global__ void like_poison_kernel(int8_t *y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = threadIdx.x == 0 ? 0 : threadIdx.x % 2 ? 127 : -11;
}

torch::Tensor like_poison(torch::Tensor x, int n) {
    auto y = torch::empty_like(x, torch::kInt8);
    like_poison_kernel<<<1, 64>>>(y.data_ptr<int8_t>(), n);
    return y;
}

torch::Tensor by_cublas(torch::Tensor x) {
    auto y = torch::empty_like(x);
    cublasSscal_v2(y.data_ptr<float>());
    return y;
}
"""
DECLARED = """
torch::Tensor twice(torch::Tensor x, int n);
torch::Tensor like_poison(torch::Tensor x, int n);
torch::Tensor by_cublas(torch::Tensor x);
"""

extension = load_inline(
    "sanitized", DECLARED, SOURCE, functions=["twice", "like_poison", "by_cublas"]
)
