"""An extension that launches nothing, and uses as much of torch's C++ as it can."""

from torch.utils.cpp_extension import load_inline

FACTOR = 3
SOURCE = (
    f"constexpr int FACTOR = {FACTOR};"
    + r"""
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <assert.h>
using namespace torch::indexing;

std::vector<torch::Tensor> operators(const torch::Tensor& x) {
    auto [most, where] = x.max(1, /*keepdim=*/true);
    auto out = torch::empty({x.size(0), x.size(0)}, x.options());
    at::matmul_out(out, x, x.t());
    auto rows = torch::zeros_like(x, x.options().dtype(torch::kFloat64));
    rows[0] = x[1];
    rows.index_put_({Slice(1, None), 0}, 7);
    auto scaled = x.clone();
    scaled.mul_(FACTOR).add_(x, 2);
    scaled -= 1;
    return {most, where, out, rows, scaled, 1 - x.view({-1}) / 2, x.sum({0, 1}, true),
            torch::cat({x, x}, 1), x.to(torch::kHalf), torch::full({2}, 1.5, torch::kCUDA),
            torch::arange(1, 4, x.options()), x.new_ones({2}), torch::tensor({1, 2})};
}

std::tuple<bool, bool, std::vector<int64_t>, double, std::string> describe(torch::Tensor x) {
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto host = x.cpu();
    return {x.is_cuda(), host.is_cuda(), x.strides().vec(), host.accessor<float, 2>()[1][0],
            c10::str(x.sizes(), x.scalar_type(), x.device(), x.sum().item<int>())};
}

int refuse(torch::Tensor x, int how) {
    TORCH_CHECK(how != 0, "how is ", how);
    if (how == 1) x.data_ptr<double>();
    if (how == 2) throw std::invalid_argument("thrown");
    if (how == 3) x.view({5, 5});
    assert(how != 5);
    try { x.size(9); } catch (const std::exception&) { return how; }
    return -1;
}

float on_the_host(torch::Tensor x, int how) {
    float *values = x.data_ptr<float>(), *own;
    if (how == 0) return values[1];
    if (how == 1) x.accessor<float, 2>()[1][2] = 0;
    if (how == 2) return std::vector<float>(values, values + x.numel())[0];
    if (how == 3) return cudaMalloc(&own, 4), *own;
    return x.cpu().data_ptr<float>()[1];
}

torch::Tensor shift(torch::Tensor x, c10::optional<torch::Tensor> bias, double by) {
    return (bias.has_value() ? x + *bias : x) + by;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.doc() = "Host code";
    m.def("operators", &operators, "Many");
    m.def("describe", describe);
    m.def("refuse", &refuse);
    m.def("on_the_host", &on_the_host);
    m.def("shift", &shift, py::arg("x"), py::arg("bias") = py::none(), py::arg("by") = 0.5);
    m.def("twice", [](int it) { return 2 * it; });
    m.def("twice", [](const std::string& it) { return it + it; });
}

TORCH_LIBRARY_IMPL(host_code, CUDA, m) { m.impl("shift", &shift); }
TORCH_LIBRARY(host_code, m) {
    m.def("shift(Tensor x, Tensor? bias=None, *, float by=2.0) -> Tensor");
    m.def("on_gpu", [](torch::Tensor x) { return x.is_cuda(); });
}
"""
)

extension = load_inline("host_code", SOURCE, with_cuda=True)
