"""A stand-in for a GPU, whose tensors compute on the CPU, claim to be on CUDA, and refuse to mix with others.

It finds a tensor that is left behind or an operator that CUDA lacks, and runs the branches for a GPU. It says nothing
of the arithmetic of CUDA's own kernels.
"""

import os
import weakref
from functools import cache

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# TorchScript's fused groups then run as plain operators. With 0, its slow interpreter runs their generated code.
os.environ.setdefault("PYTORCH_TENSOREXPR_FALLBACK", "2")
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
ANSWERS = {"device": CUDA, "is_cpu": False, "is_cuda": True}
CPU_FORMS = {"_scaled_dot_product_flash_attention_for_cpu"}  # which torch chose by the real device
FLOATS_ONLY = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "convolution", "_convolution", "segment_reduce"}
FLOATS_ONLY |= {"_upsample_bilinear2d_aa", "upsample_bilinear2d", "max_pool2d_with_indices", "avg_pool2d", "im2col"}
# The host needs a value of these, or the size of their result, before it can go on.
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "unique_dim", "bincount"}
WAITING |= {"unique_consecutive", "_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}
MAY_MIX = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo):
        return self.clone()


def names_cuda(value):
    return isinstance(value, torch.device | str) and str(value).startswith("cuda")


def check(name, arguments, options):
    tensors = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
    remote = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if remote and name in ("numpy", "__array__"):
        raise TypeError("A CUDA tensor is no NumPy array.")
    if remote and name == "interpolate" and not arguments[0].is_floating_point():
        raise TypeError("CUDA does not resize bytes.")
    if name in ("__getitem__", "__setitem__"):  # indices may lie on the CPU, and a slice may be copied across
        indexed = any(isinstance(part, torch.Tensor | list) for part in tree_leaves(arguments[1]))
        if isinstance(arguments[0], OnDevice) or not indexed:
            tensors = [value for value in (arguments[0], *arguments[2:]) if indexed and isinstance(value, torch.Tensor)]
        else:
            tensors = [value for value in tensors if value.dim() > 0 or value is not arguments[-1]]
        remote = any(isinstance(tensor, OnDevice) for tensor in tensors)
    scalars_pass = name not in ("stack", "cat")
    local = [t for t in tensors if not isinstance(t, OnDevice) and (t.dim() > 0 or not scalars_pass)]
    if remote and local and name not in MAY_MIX:
        raise RuntimeError(f"{name} has tensors on both CUDA and the CPU.")
    return remote if name != "__getitem__" else isinstance(arguments[0], OnDevice)


@cache
def runs_on_cuda(operator):
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CUDA")


class Kernels(TorchDispatchMode):
    """Holds each operator that would run on the GPU against what CUDA has, and counts launches, waits and bytes."""

    def __init__(self):
        super().__init__()
        self.active, self.launches, self.live, self.peak, self.storages = True, 0, 0, 0, set()
        self.waits = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if not self.active or operator.is_view:
            return result
        name = operator.overloadpacket.__name__.rstrip("_")
        if torch.version.cuda and name not in CPU_FORMS and not runs_on_cuda(operator):
            raise RuntimeError(f"CUDA has no kernel for {operator}.")
        if name in FLOATS_ONLY and not arguments[0].is_floating_point():
            raise RuntimeError(f"CUDA has no kernel for {operator} on {arguments[0].dtype}.")
        self.launches += "empty" not in name
        masks = name in ("index", "index_put") and any(i is not None and i.dtype == torch.bool for i in arguments[1])
        self.waits += name in WAITING or masks or (name == "repeat_interleave" and "output_size" not in (options or {}))
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
                self.hold(tensor.untyped_storage())
        return result

    def hold(self, storage):
        if id(storage) not in self.storages:
            self.storages.add(id(storage))
            self.live += storage.nbytes()
            self.peak = max(self.peak, self.live)
            weakref.finalize(storage, self.release, id(storage), storage.nbytes())

    def release(self, key, size):
        self.storages.remove(key)
        self.live -= size


class StandIn(TorchFunctionMode):
    def __enter__(self):
        self.kernels = Kernels().__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.kernels.__exit__(*error)

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        first = arguments[0] if arguments else None
        if name == "__get__" and isinstance(first, OnDevice) and function.__self__.__name__ in ANSWERS:
            return ANSWERS[function.__self__.__name__]
        if function is torch.device or name == "_parse_to":
            return function(*arguments, **options)
        target = options.get("device") or {"cpu": CPU, "cuda": CUDA}.get(name)
        if name == "to" and len(arguments) > 1 and not isinstance(arguments[1], torch.dtype | None):
            place = arguments[1]
            target = (CUDA if isinstance(place, OnDevice) else CPU) if isinstance(place, torch.Tensor) else place
            arguments = first, CPU if names_cuda(place) else place, *arguments[2:]
        if target is None:
            remote = check(name, arguments, options)
        else:
            remote = names_cuda(target)
            options |= {"device": CPU} if "device" in options else {}
        self.kernels.active = remote
        self.kernels.waits += isinstance(first, OnDevice) and (name == "tolist" or not (target is None or remote))
        result = first if name == "cuda" else function(*arguments, **options)
        if name in ("copy_", "expand_as", "view_as"):
            remote = isinstance(first, OnDevice)
        if target is not None and result is first and remote != isinstance(first, OnDevice):
            result = result.clone()
        kind = OnDevice if remote else torch.Tensor
        if target is None and not remote:
            return result
        return tree_map_only(torch.Tensor, lambda t: t if type(t) is kind else t.as_subclass(kind), result)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr("visrec_torch.solvers.smo._triton_works", False)
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    return StandIn


@pytest.fixture
def kernels():
    return Kernels
