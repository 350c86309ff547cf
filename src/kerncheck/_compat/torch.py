"""The private parts of torch. Importing this module does not import torch."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from kerncheck._compat.hooks import Hook

# Tensors.
tensor_version = Hook("torch:Tensor._version")
unpatched_data_ptr = Hook("torch._C:TensorBase.data_ptr")
tree_leaves = Hook("torch.utils._pytree:tree_leaves")
tree_map_only = Hook("torch.utils._pytree:tree_map_only")
default_device = Hook("torch.utils._device:CURRENT_DEVICE")
tensor_factories = Hook("torch.utils._device:_device_constructors")
run_backward = Hook("torch.autograd:_engine_run_backward")

# Operators and the dispatcher.
op_overload = Hook("torch._ops:OpOverload")
op_overload_packet = Hook("torch._ops:OpOverloadPacket")
op_schema = Hook("torch:ops.aten.abs.default._schema")
op_with_dispatch_key = Hook("torch:ops.aten.abs.default._op_dk")
dispatch_key = Hook("torch._C:DispatchKey")
dispatch_keys = Hook("torch._C:DispatchKeySet")
composite_key = Hook("torch._C:DispatchKey.CompositeImplicitAutograd")
has_kernel = Hook("torch._C:_dispatch_has_kernel_for_dispatch_key")
decompositions = Hook("torch._decomp:decomposition_table")
scoped_library = Hook("torch.library:_scoped_library")
python_kernels = Hook("torch.library:_impls")
"""The kernels that were registered from Python, each as `aten/add.Tensor/CPU`."""

# Function modes and dispatch modes, which torch keeps on two stacks.
dispatch_mode = Hook("torch.utils._python_dispatch:TorchDispatchMode")
no_function_modes = Hook("torch._C:DisableTorchFunction")
no_dispatch_modes = Hook("torch._C:_DisableTorchDispatch")
function_modes = Hook("torch.overrides:_get_current_function_mode_stack")
dispatch_modes = Hook("torch.utils._python_dispatch:_get_current_dispatch_mode_stack")
push_function_mode = Hook("torch.overrides:_push_mode")
pop_function_mode = Hook("torch.overrides:_pop_mode")
push_dispatch_mode = Hook("torch.utils._python_dispatch:_push_mode")
pop_dispatch_mode = Hook("torch.utils._python_dispatch:_pop_mode")

# `torch.compile` and C++ extensions.
dynamo_config = Hook("torch._dynamo:config")
dynamo_counters = Hook("torch._dynamo:utils.counters")
recompile_limit_error = Hook("torch._dynamo:exc.FailOnRecompileLimitHit")
extension_builds = Hook("torch.utils.cpp_extension:JIT_EXTENSION_VERSIONER.entries")
compile_extension = Hook("torch.utils.cpp_extension:_jit_compile")
write_source = Hook("torch.utils.cpp_extension:_maybe_write")

# What the code that Inductor saves calls.
bindings = Hook("torch:_C")
RAW_STREAM = "_cuda_getCurrentRawStream"
empty_on_cuda = Hook("torch:_C._dynamo.guards._empty_strided_cuda")
compile_source = Hook("torch._inductor.async_compile:AsyncCompile.triton")
load_source = Hook("torch._inductor.codecache:PyCodeCache.load")
warm_compile_pool = Hook("torch._inductor.async_compile:AsyncCompile.warm_pool")
run_inductor_kernel = Hook("torch._inductor.runtime.triton_heuristics:CachingAutotuner.run")
choose_gpu_driver = Hook("torch._inductor.runtime.triton_helpers:set_driver_to_gpu")
card_properties = Hook("torch._dynamo.device_interface:CudaInterface.get_device_properties")
card_capability = Hook("torch._dynamo.device_interface:CudaInterface.get_compute_capability")
inductor_grid = Hook(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner._interpret_args_grid"
)

# Names that are only recognised, so that nothing breaks if a release drops one.
COMPILED_MARKS = "_torchdynamo_orig_callable", "dynamo_ctx"
"""The attributes that `torch.compile` gives a function, and a module."""
ASSERTING_FUNCTIONS = ("_check_with", "_assert")
"""The function in which the exception of a failed `torch._check` begins."""
DEVICE_GUARD = "_DeviceGuard"


def written_arguments(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Those that an operator's schema says it writes to."""
    parameters = op_schema.of(func).arguments
    given = {it.name: arg for it, arg in zip(parameters, args, strict=False)} | kwargs
    return [given.get(it.name) for it in parameters if it.alias_info and it.alias_info.is_write]


def is_cuda_binding(owner: object, name: object) -> bool:
    """Whether the attribute is one that only a CUDA build of torch has."""
    return getattr(owner, "__name__", None) == "torch._C" and str(name).startswith("_cuda")


if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode

    EagerMode = TorchDispatchMode
else:

    @cache
    def __getattr__(name: str) -> Any:
        """Defines `EagerMode` on first use, since its base class imports torch."""
        if name != "EagerMode":
            raise AttributeError(name)

        class EagerMode(dispatch_mode.value):
            """A dispatch mode whose first call does not import the whole of dynamo."""

            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                return False

        return EagerMode
