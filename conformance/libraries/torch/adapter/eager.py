"""PyTorch in eager mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import isfunction, signature
from operator import attrgetter

import numpy as np
import torch
from torch.autograd import forward_ad

from conformance.backends import cpu
from conformance.backends.base import Backend, Failed, Function, Tensor, function_of
from conformance.backends.protocol import Failure, OpName
from conformance.backends.refusals import Refusals, describe
from conformance.backends.reproducer import Script
from conformance.backends.spelling import (
    Site,
    Unsupported,
    Vocabulary,
    lacking,
    of_rank,
    product,
    reinterpret,
)
from conformance.errors import UsageError
from conformance.formats import FORMATS, GROUPS, Array, name_of
from conformance.libraries.torch.array_spellings import SPELLINGS
from conformance.results import CHECKS, Check

# NumPy cannot hand these over, so their bits travel as integers.
_BY_BITS = (*GROUPS["small"], "bfloat16")


def _reduction(function: str, more: str = "", *, needs_axes: bool = False) -> Callable[[Site], str]:
    def spell(site: Site) -> str:
        if site["axis"] == ():
            raise Unsupported("PyTorch reads an empty tuple of axes as all axes")
        if site["axis"] is None and needs_axes:
            return site.fill(f"torch.{function}({{0}}, dim=tuple(range({{0}}.ndim)), keepdim={{keepdims}})")
        return site.fill(f"torch.{function}({{0}}, dim={{axis}}, keepdim={{keepdims}}{more})")

    return spell


def _vector_norm(site: Site) -> str:
    return _reduction("linalg.vector_norm", ", ord={ord}" if "ord" in site.given else "")(site)


def _prod(site: Site) -> str:
    if site["axis"] is None or (site.shape and len(site.axes) == len(site.shape) > 1):
        flat = site.fill("torch.prod({0})")
        return f"{flat}.reshape({site.kept_shape})" if site["keepdims"] else flat
    if len(site.axes) != 1:
        raise Unsupported("torch.prod takes one axis, or all")
    return site.fill(f"torch.prod({{0}}, dim={site.axes[0]}, keepdim={{keepdims}})")


def _polygamma(site: Site) -> str:
    """The order is a Python integer. Each order sees only its own points, as others might hang it."""
    n, x = site.args
    orders = np.unique(site.arrays[0]).tolist()
    if len(orders) == 1 and site.arrays[0].shape == site.arrays[1].shape:
        return f"torch.polygamma({orders[0]}, {x})"
    source = x
    for order in orders or [0]:
        chosen = f"{n} == {order}"
        source = f"torch.where({chosen}, torch.polygamma({order}, torch.where({chosen}, {x}, 1)), {source})"
    return source


def _in_place(function: str, others: Sequence[str]) -> str | None:
    name = function.rpartition(".")[2]
    if hasattr(torch.Tensor, f"{name}_"):
        return f"a.{name}_({', '.join(others)})"
    activation = getattr(torch.nn.functional, name, None)
    if isfunction(activation) and "inplace" in signature(activation).parameters:
        return f"torch.nn.functional.{name}(a, inplace=True)"
    return None


VOCABULARY = Vocabulary(
    imports="import torch",
    namespaces=("torch", "torch.special", "torch.nn.functional", "torch.linalg"),
    spellings={
        **SPELLINGS,
        "rint": "torch.round",
        "sign": lambda site: site.fill("torch.sgn" if np.iscomplexobj(site.arrays[0]) else "torch.sign"),
        "log_sigmoid": "torch.nn.functional.logsigmoid",
        "gelu_tanh": "torch.nn.functional.gelu({0}, approximate='tanh')",
        **{name: f"torch.special.bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
        **{name: f"torch.special.modified_bessel_{name}" for name in ("k0", "k1")},
        **{f"{name}e": f"torch.special.scaled_modified_bessel_{name}" for name in ("k0", "k1")},
        "spherical_j0": "torch.special.spherical_bessel_j0",
        "polygamma": _polygamma,
        "equal": "torch.eq",
        "bitwise_invert": "torch.bitwise_not",
        "astype": "{0}.to({dtype})",
        "bitcast": reinterpret("{0}.clone(memory_format=torch.contiguous_format).view({dtype})"),
        **{name: _reduction(name) for name in ("sum", "mean", "argmin", "argmax")},
        "logsumexp": _reduction("logsumexp", needs_axes=True),
        **{name: _reduction(name, ", correction={correction}") for name in ("var", "std")},
        "min": _reduction("amin", needs_axes=True),
        "max": _reduction("amax", needs_axes=True),
        "vector_norm": _vector_norm,
        "prod": _prod,
        "cumulative_sum": "torch.cumsum({0}, dim={axis})",
        "cumulative_prod": "torch.cumprod({0}, dim={axis})",
        "softmax": "torch.softmax({0}, dim={axis})",
        "log_softmax": "torch.log_softmax({0}, dim={axis})",
        **dict.fromkeys(("matmul", "batch_matmul"), product("torch.matmul")),
        "vecdot": "torch.linalg.vecdot({0}, {1}, dim={axis})",
        "identity": "torch.clone",
        "stop_gradient": "torch.detach",
        "diag": of_rank(1, "torch.diag"),
        "diag_part": of_rank(2, "torch.diagonal"),
        "squeeze": lambda site: site.fill(
            "torch.squeeze({0})" if site["axis"] is None else "torch.squeeze({0}, {axis})"
        ),
        "unstack": "torch.unbind({0}, dim={axis})",
        "rank": "torch.tensor({0}.dim(), device={0}.device)",
        "shape": "torch.tensor({0}.shape, dtype=torch.int64, device={0}.device)",
        "size": "torch.tensor({0}.numel(), device={0}.device)",
    },
    scope="PyTorch has no {op}",
    lacks={
        **lacking("pixel_shuffle and its inverse order the channels otherwise", "depth_to_space space_to_depth"),
        **lacking("PyTorch's fake quantisation takes a scale, not a range", "quantize_and_dequantize"),
    },
    stack="torch.stack",
    copy="{0}.clone()",
    in_place=_in_place,
    constant="torch.full((), {value}, dtype={like}.dtype, device={like}.device)",
    channels_last="{0}.movedim(1, -1).contiguous().movedim(-1, 1)",
)

STEPS: dict[str, str] = {
    Check.GRAD: "{i}.requires_grad_()\ntorch.autograd.grad(f({args}), {i}, seed)[0]",
    Check.JVP: """with torch.autograd.forward_ad.dual_level():
    {i} = torch.autograd.forward_ad.make_dual({i}, seed)
    tangent = torch.autograd.forward_ad.unpack_dual(f({args})).tangent
tangent""",
    Check.GRAD2: """{i}.requires_grad_(), {j}.requires_grad_()
value = f({args})
(slope,) = torch.autograd.grad(value, {i}, torch.ones_like(value), create_graph=True)
torch.autograd.grad(slope, {j}, seed)[0]""",
    Check.JVP2: """def slope({args}):
    return torch.func.jvp(lambda {i}: f({args}), ({i},), (torch.ones_like({i}),))[1]
torch.func.jvp(lambda {j}: slope({args}), ({j},), (seed,))[1]""",
}


class Torch(Backend):
    vocabulary = VOCABULARY
    checks = CHECKS
    integer_results = {"total": "int64", "running total": "int64"}
    refusals = Refusals(
        calls={
            "RuntimeError": "not implemented for|not supported for|[Uu]nsupported (input )?dtype"
            "|Input dtype must be|Expected mat_a to be|Expected inputs of BF16 type"
            "|bool(ean)? tensors? (is|are) not supported|[Bb]oolean inputs not supported"
            "|does(n't| not) support (complex|bool|automatic differentiation)|only supports? floating"
            "|[Ee]xpected a floating point|Expected both inputs to be Half, Float or Double"
            "|is not yet implemented for|with two bool tensors is not supported"
            "|Promotion for .* is not supported|is intended to be used with"
            "|is not currently implemented for the MPS device|Could not run .* '(CPU|CUDA|MPS|XPU)' backend"
            "|_mm is (only|not) supported on|Rowwise scaling is not|_scaled_mm only supports per-tensor"
            "|high precision output types are supported",
            "TypeError": "the MPS framework doesn't support|to the MPS backend but it does not have support",
        },
        modes={
            "RuntimeError": "vmap fallback|Batching rule not implemented|must override the setup_context"
            "|does not have vmap support|NYI: querying is_contiguous inside of vmap|vmap over .* isn't supported"
        },
        derivatives={
            "RuntimeError": "derivative for .* is not implemented|Trying to use forward AD with"
            "|You must implement (either )?the (jvp|backward)|marked with @once_differentiable"
            "|no autograd formula was registered"
        },
    )

    def configure(self) -> None:
        try:
            self.device = torch.empty(0, device=self.target.device).device
        except Exception as error:
            raise UsageError(f"torch has no device {self.target.device!r} here: {describe(error)[:200]}") from None
        if self.device.type == "meta":
            raise UsageError("torch's device 'meta' holds no values")
        torch.set_num_threads(1)
        self._make_device_current()
        for name, value in self._switches().items():
            owner, _, switch = name.rpartition(".")
            setattr(attrgetter(owner)(torch.backends), switch, value)

    def _make_device_current(self) -> None:
        """Triton launches on the current device, whatever device its tensors are on."""
        if select := getattr(torch.get_device_module(self.device), "set_device", None):
            select(self.device)

    @contextmanager
    def calling(self, op: OpName) -> Iterator[None]:
        self._make_device_current()
        # On a CPU with AMX, PyTorch hands float8 products to oneDNN even if oneDNN is kept from AMX, and that raises.
        if op.name != "scaled_matmul" or not cpu.onednn_lacks_amx():
            yield
            return
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
        try:
            yield
        finally:
            torch.backends.mkldnn.enabled = before

    def _switches(self) -> dict[str, bool]:
        """Under `torch.backends`. By default, CUDA may add up a product of 16-bit floats in 16 bits."""
        return {
            "cuda.matmul.allow_tf32": self.target.tf32,
            "cudnn.allow_tf32": self.target.tf32,
            "cuda.matmul.allow_fp16_reduced_precision_reduction": False,
            "cuda.matmul.allow_bf16_reduced_precision_reduction": False,
        }

    def settings(self) -> dict[str, str]:
        found = {}
        for name in self._switches():
            try:
                found[name] = str(attrgetter(name)(torch.backends))
            except RuntimeError:
                # PyTorch will not say, once the user's code has set the newer switch.
                name = name.replace("allow_tf32", "fp32_precision")
                found[name] = str(attrgetter(name)(torch.backends))
        return found

    @property
    def setup_source(self) -> str:
        switches = {} if self.device.type == "cpu" and not self.target.tf32 else self._switches()
        lines = (f"torch.backends.{name} = {value}" for name, value in switches.items())
        # In a notebook that has imported PyTorch, the environment comes too late.
        return "\n".join(["torch.set_num_threads(1)", *lines])

    def version(self) -> str:
        return str(torch.__version__)

    def cpu_path(self) -> str:
        return cpu.normalise(torch.backends.cpu.get_cpu_capability())

    def device_name(self) -> str:
        name_of = getattr(torch.get_device_module(self.device), "get_device_name", None)
        return str(name_of(self.device)) if name_of else ""

    def free_memory(self) -> int | None:
        memory_of = getattr(torch.get_device_module(self.device), "mem_get_info", None)
        return int(memory_of(self.device)[0]) if memory_of else None

    def put(self, array: Array) -> Tensor:
        copy = np.array(array, order="C")
        if (name := name_of(copy.dtype)) not in _BY_BITS:
            return torch.from_numpy(copy).to(self.device)
        return torch.from_numpy(copy.view(f"u{copy.itemsize}")).view(getattr(torch, name)).to(self.device)

    def get(self, tensor: Tensor) -> Array:
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in FORMATS:
            raise Failed(Failure("dtype" if self.impl else "unsupported", f"the result's dtype is {name}"))
        # A derivative that is known to be zero has no memory behind it.
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor._is_zerotensor() else tensor
        if name in _BY_BITS:
            bits = tensor.detach().resolve_neg().view(getattr(torch, f"uint{FORMATS[name].bits}"))
            return np.asarray(bits.numpy(force=True)).view(FORMATS[name].dtype)
        return np.asarray(tensor.numpy(force=True))

    def is_array(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def on_device(self, tensor: Tensor) -> bool:
        return bool(tensor.device == self.device)

    def dtype_source(self, name: str) -> str:
        if name not in vars(torch):
            raise Unsupported(f"PyTorch has no {name}")
        return f"torch.{name}"

    def grad(self, f: Function, args: Sequence[Tensor], wrt: Sequence[int], cotangent: Tensor) -> Sequence[Tensor]:
        leaves = [args[i].requires_grad_() for i in wrt]
        return pull_back(f(*self._editable(args)), leaves, cotangent)

    def jvp(self, f: Function, args: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(arg, cotangent) if i == wrt else arg for i, arg in enumerate(args)]
            return forward_ad.unpack_dual(f(*duals)).tangent

    def grad2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        args = [arg.detach().requires_grad_(i in (first, second)) for i, arg in enumerate(args)]
        value = f(*self._editable(args))
        (slope,) = pull_back(value, [args[first]], torch.ones_like(value), create_graph=True)
        return pull_back(slope, [args[second]], cotangent)[0]

    def jvp2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        return push_forward_twice(f, args, first, second, cotangent)

    def _editable(self, args: Sequence[Tensor]) -> Sequence[Tensor]:
        """Autograd forbids changing a leaf in place, which would hide the gradient of a kernel that does."""
        return [arg.clone() if self.impl and arg.is_contiguous() else arg for arg in args]

    def script(self, check: str) -> Script:
        return Script(self.put_source, STEPS, setup=self.setup_source)

    def put_source(self, source: str, dtype: str) -> str:
        move = "" if self.target.device == "cpu" else f".to({self.target.device!r})"
        if dtype in _BY_BITS:
            bits = f"({source}).view('u{FORMATS[dtype].dtype.itemsize}')"
            return f"torch.from_numpy({bits}).view(torch.{dtype}){move}"
        return f"torch.from_numpy({source}){move}"


def push_forward_twice(f: Function, args: Sequence[Tensor], first: int, second: int, tangent: Tensor) -> Tensor:
    """Only `torch.func` can nest forward mode."""

    def slope(*inner: Tensor) -> Tensor:
        return torch.func.jvp(function_of(f, inner, [first]), (inner[first],), (torch.ones_like(inner[first]),))[1]

    return torch.func.jvp(function_of(slope, args, [second]), (args[second],), (tangent,))[1]


def pull_back(value: Tensor, leaves: Sequence[Tensor], cotangent: Tensor, **options: bool) -> Sequence[Tensor]:
    if value is None or not value.requires_grad:
        return [None] * len(leaves)
    return list(torch.autograd.grad(value, leaves, cotangent, allow_unused=True, **options))
