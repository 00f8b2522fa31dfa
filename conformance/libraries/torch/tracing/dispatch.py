"""Runs each operator for real, and builds the nodes of its results."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from conformance.libraries.torch.switches import precision_now
from conformance.libraries.torch.tracing import operators, products, windows
from conformance.libraries.torch.tracing.decompositions import DECOMPOSITIONS
from conformance.libraries.torch.tracing.fallback import fallback
from conformance.libraries.torch.tracing.floats import Floats
from conformance.libraries.torch.tracing.gradients import Gradients
from conformance.libraries.torch.tracing.private import (
    TorchDispatchMode,
    decomposition_table,
    tree_map_only,
)
from conformance.libraries.torch.tracing.signatures import instances_in, signature_of, tensors_in
from conformance.libraries.torch.tracing.tensors import (
    Constant,
    Tensor,
    Tensors,
    format_in,
    is_inside_a_function,
    is_supported,
    to_array,
    whole_storage,
)
from conformance.libraries.torch.tracing.unordered import Orders
from conformance.program.arrays import moving
from conformance.program.arrays.node import (
    BOOL,
    Node,
    cast,
    constant,
    current_source,
    data,
    made_at,
    make,
    placeholder,
    stop_gradient,
)
from conformance.tracing.functions import ELEMENTWISE, elementwise
from conformance.tracing.switches import note_precision
from conformance.tracing.trace import (
    RANDOM,
    Trace,
    Untraceable,
    callers_line,
    fitted,
    with_own_gradient,
)

_RULES = operators.RULES | products.RULES | windows.RULES
_FILLS = {"empty": math.nan, "zeros": 0, "ones": 1, "full": None, "scalar_tensor": None}
_IN_PLACE_NAMES = {"__iand__": "bitwise_and", "__ior__": "bitwise_or", "__ixor__": "bitwise_xor"}
_IN_PLACE_NAMES |= {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}
_INDEXING = ("index", "_unsafe_index", "index_put", "_unsafe_index_put", "_index_put_impl")
# Beside the elementwise functions, these rules take a node wherever they take a number for these arguments.
_TAKE_NODES = ("rsub", "div", "clamp", "clamp_min", "clamp_max", "masked_fill", "fill", "where")
_OPERANDS = ("x", "other", "exponent", "min", "max", "value")
_READ_NO_VALUES = ("is_same_size", "is_set_to", "is_pinned", "_fused_sdp_choice")

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "convolution")


class Dispatch(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, trace: Trace, constants: list[Constant], replaying: Callable[[Node], AbstractContextManager[None]]
    ) -> None:
        super().__init__()
        self.trace, self.tensors, self.floats = trace, Tensors(constants), Floats()
        self.orders = Orders()
        self.gradients = Gradients(self.tensors, replaying)
        self.is_busy = False  # what runs is our own code or an operator's, and not the reference's
        self._is_paused = False
        self._open: list[Any] = []  # the operators whose decompositions are running

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def read(self, tensor: Tensor) -> Node:
        """Inside a decomposition autograd is off, so there `requires_grad` says nothing."""
        node = self.tensors.read(tensor)
        buffer = self.tensors.buffer(tensor)
        if not node.has_gradient or self._open or self.gradients.reaches(tensor) or buffer.is_below_autograd:
            return node
        # Nobody asked for such a stop, so `diagnose` looks through it for the derivative of the forward pass.
        is_inside = buffer.is_from_a_function or (tensor.requires_grad and is_inside_a_function())
        return make("stop_gradient", [node], node.shape, node.fmt, is_inside_a_function=is_inside)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return operator(*args, **kwargs)
        if self._open:
            return self._run(operator, args, kwargs)
        was_busy, self.is_busy = self.is_busy, True
        try:
            with made_at(callers_line(str(operator.overloadpacket))):
                for tensor in tensors_in((args, kwargs)):
                    self.gradients.note(tensor)
                return self._run(operator, args, kwargs)
        finally:
            self.is_busy = was_busy

    def _run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, signature = operator.overloadpacket.__name__, signature_of(operator)
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
            with self:
                return operator.decompose(*args, **kwargs)
        if name in _PRODUCTS and args[0].dtype == torch.float32:
            note_precision(precision_now(args[0].device.type, is_convolution=name == "convolution"))
        if torch.Tag.nondeterministic_seeded in operator.tags and not _is_switched_off(operator, args, kwargs):
            raise Untraceable(f"{operator.overloadpacket} {RANDOM}")
        if hasattr(operator, "impl_aten"):  # one of the `prims` that decompositions are written in
            with self:
                return operator.impl_aten(*args, **kwargs)
        if torch.Tag.inplace_view in operator.tags:
            return self._in_place_view(operator, args, kwargs)
        if signature.is_in_place:
            return self._in_place(operator, args, kwargs)
        if name in _INDEXING and operator.namespace == "aten":
            args = (args[0], self._without_masks(signature.named(args, kwargs)), *args[2:])
        state = {x: self._copy(x, self.read(x)) for x in signature.state(args, kwargs)}
        real = self.orders.run(operator, args, kwargs)
        given, results = tensors_in((args, kwargs)), tensors_in(real)
        storages = [tensor.untyped_storage() for tensor in given if is_supported(tensor)]
        if results and all(format_in(result) and result.untyped_storage() in storages for result in results):
            return real
        if not results:
            self._escape(name, given, real)
        elif not self._factory(operator, given, results[0], signature.named(args, kwargs)):
            self._bind(results, self._nodes_and_state(operator, args, kwargs, results, state))
            if name == "clone" and not self._open and (given[0].is_conj() or given[0].is_neg()):
                self.tensors.buffer(real).is_below_autograd = given[0].requires_grad
        return real

    def _bind(self, results: list[Tensor], nodes: list[Node]) -> None:
        for at, real in enumerate(results):
            shape, fmt = tuple(real.shape), format_in(real)
            # Scratch results, which only a backward pass of PyTorch's own would read, differ between implementations.
            is_there = at < len(nodes) and (not at or nodes[at].size == real.numel())
            self.tensors.bind(
                real, fitted(nodes[at] if is_there else cast(math.nan if fmt.inexact else 0, fmt), shape, fmt)
            )

    def _nodes_and_state(
        self, operator: Any, args: Any, kwargs: Any, results: list[Tensor], state: dict[Tensor, Tensor]
    ) -> list[Node]:
        """The operator has written into its state already, so its decomposition gets copies from before that."""
        if state:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: state.get(x, x), (args, kwargs))
        nodes = self._nodes(operator, args, kwargs, results)
        for tensor, copy in state.items():
            if self.tensors.buffer(copy).memory.writes:
                self.tensors.write(tensor, stop_gradient(self.tensors.read(copy)))
        return nodes

    def _nodes(self, operator: Any, args: Any, kwargs: Any, results: list[Tensor]) -> list[Node]:
        name = operator.overloadpacket.__name__
        if not any(real.numel() for real in results) and name != "nonzero":
            return []
        if operator.namespace == "aten" and (found := self._by_our_rules(operator, args, kwargs, results)):
            return found
        if operator in decomposition_table and operator not in self._open:
            try:
                return self._decomposed(operator, decomposition_table[operator], args, kwargs)
            except Untraceable:
                raise
            except Exception:  # many decompositions cover only some forms of their operator
                pass
        if operator.namespace != "aten" and (found := self._from_inside(operator, args, kwargs, results)):
            return found
        if torch.Tag.dynamic_output_shape in operator.tags:
            self.trace.has_dynamic_shapes = True
        self._note_floats((args, kwargs))
        return fallback(operator, args, kwargs, results, self.read)

    def _by_our_rules(self, operator: Any, args: Any, kwargs: Any, results: list[Tensor]) -> list[Node] | None:
        name, out = operator.overloadpacket.__name__, placeholder(tuple(results[0].shape), format_in(results[0]))
        if name == "nonzero":
            self.trace.guard(cast(self.read(args[0]), BOOL), to_array(args[0]) != 0)
            return [constant(to_array(results[0]), out.fmt)]
        if name in DECOMPOSITIONS:
            return self._decomposed(operator, DECOMPOSITIONS[name], (), signature_of(operator).named(args, kwargs))
        named = {key: self._as_nodes(x) for key, x in signature_of(operator).named(args, kwargs).items()}
        if (plain := name.removeprefix("special_")) in ELEMENTWISE or name in _TAKE_NODES:
            named |= {key: self._followed(named[key]) for key in _OPERANDS if key in named}
        found = _RULES[name](out, name=name, **named) if name in _RULES else None
        if not found and plain in ELEMENTWISE:
            found = elementwise(plain, list(named.values()), out.fmt)
        if not found:
            return None
        self._note_floats(named)
        return [found] if isinstance(found, Node) else list(found)

    def _as_nodes(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return type(argument)(map(self._as_nodes, argument))
        return self.read(argument) if isinstance(argument, torch.Tensor) else argument

    def _from_inside(self, operator: Any, args: Any, kwargs: Any, results: list[Tensor]) -> list[Node] | None:
        """An operator from outside PyTorch is followed into, if it is itself written in operators."""
        constants, guards = self.tensors.constants, self.trace.guards
        operands = list(map(self.read, tensors_in((args, kwargs))))
        counts = len(constants), len(guards)
        with suppress(Exception):
            keys = torch.DispatchKeySet(getattr(torch.DispatchKey, results[0].device.type.upper()))
            nodes = self._decomposed(operator, partial(operator.redispatch, keys), args, kwargs)
            if all(each.storage is None for each in constants[counts[0] :]):
                return nodes
        del constants[counts[0] :], guards[counts[1] :]
        if any(format_in(x).inexact for x in results) and not any(x.fmt.inexact for x in operands):
            raise Untraceable(f"{operator.overloadpacket} cannot be followed, and takes no float that we could widen")
        return None

    def _followed(self, value: Any) -> Any:
        return self.floats.nodes.get(value, value) if isinstance(value, float) else value

    def _note_floats(self, arguments: Any) -> None:
        if floats := instances_in(arguments, (float, complex)):
            self.tensors.constants.append(Constant(current_source(), np.array(floats)))

    def _copy(self, tensor: Tensor, node: Node) -> Tensor:
        copy = tensor.clone()
        self.tensors.bind(copy, node)
        return copy

    def _detached_copy(self, tensor: Tensor) -> Tensor:
        """A decomposition cannot tell which of its arguments are detached, so it gets copies that have no gradient."""
        return tensor if (node := self.read(tensor)) is self.tensors.read(tensor) else self._copy(tensor, node)

    def _decomposed(self, operator: Any, decomposition: Any, args: Any, kwargs: Any) -> list[Node]:
        args, kwargs = tree_map_only(torch.Tensor, self._detached_copy, (args, kwargs))
        self._open.append(operator)
        try:
            with self:
                parts = decomposition(*args, **kwargs)
            if parts is NotImplemented:
                raise NotImplementedError
            return list(map(self.read, tensors_in(parts)))
        finally:
            self._open.pop()

    def _in_place(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, outs = operator.overloadpacket.__name__, signature_of(operator).outs
        targets = tensors_in([kwargs[out] for out in outs] if outs else args[0])
        pure = getattr(
            getattr(torch.ops, operator.namespace), name if outs else _IN_PLACE_NAMES.get(name, name[:-1]), None
        )
        if pure is None:
            raise Untraceable(f"{operator.overloadpacket} works in place, and has no form that does not")
        nodes = self._decomposed(operator, pure, args, {key: kwargs[key] for key in kwargs if key not in outs})
        before = [(target.untyped_storage().nbytes(), self.tensors.read(target)) for target in targets]
        real = operator(*args, **kwargs)
        for target, node, (size, old) in zip(targets, nodes, before, strict=True):
            node = fitted(node, tuple(target.shape), format_in(target))
            if not self._open:
                self.gradients.note_write(target)
            is_unseen = not self._open and not (torch.is_grad_enabled() and target.requires_grad)
            if is_unseen and old.has_gradient:  # autograd goes on as if the old value were still there
                node = with_own_gradient(node, [old], lambda cotangent: [cotangent])
            self.tensors.write(target, node) if size == target.untyped_storage().nbytes() else self.tensors.bind(
                target, node
            )
        return real

    def _in_place_view(self, operator: Any, args: Any, kwargs: Any) -> Any:
        size, flat = args[0].untyped_storage().nbytes(), self.tensors.read(whole_storage(args[0]))
        real = operator(*args, **kwargs)
        if operator.overloadpacket.__name__.startswith("resize") and args[0].untyped_storage().nbytes() != size:
            whole = whole_storage(args[0])
            self.tensors.bind(
                whole, moving.pad(flat, [(0, whole.numel() - flat.size)], math.nan if flat.fmt.inexact else 0)
            )
        return real

    def _without_masks(self, named: dict[str, Any]) -> list[Tensor | None]:
        """Filling under one mask needs no count of its elements, so that mask stays."""
        indices, values = named["indices"], named.get("values")
        if (
            len(indices) == 1
            and indices[0].dtype == torch.bool
            and values is not None
            and not values.ndim
            and not named["accumulate"]
        ):
            return list(indices)
        plain: list[Tensor | None] = []
        for index in indices:
            with self:
                is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
                plain += index.nonzero().unbind(1) if is_mask else [index]
        return plain

    def _factory(self, operator: Any, given: list[Tensor], real: Tensor, named: dict[str, Any]) -> bool:
        """Binds the result of an operator that reads no tensor's values, and says whether this is one."""
        name, fmt = operator.overloadpacket.__name__, format_in(real)
        plain = name.removeprefix("new_").removesuffix("_like").removesuffix("_strided").removesuffix("_permuted")
        if plain in _FILLS:
            value: Any = named.get("fill_value", named.get("s", _FILLS[plain]))
            if plain == "empty":
                whole_storage(real).fill_(value := value if fmt.inexact else 0)
            self._note_floats(value := self._followed(value))
            self.tensors.bind(real, moving.full(tuple(real.shape), value, fmt))
        elif not given:
            self._note_floats(named)
            values = to_array(real)
            is_whole = fmt.kind != "complex" and np.array_equal(np.rint(values.astype(float)), values.astype(float))
            self.tensors.bind(real, constant(values, fmt) if is_whole else data(values))
        return plain in _FILLS or not given

    def _escape(self, name: str, given: list[Tensor], real: Any) -> None:
        """An operator that gives Python a value which depends on a tensor's."""
        if real is not None and name not in _READ_NO_VALUES:
            if name == "equal" and given[0].shape == given[1].shape:
                with self:
                    bool((given[0] == given[1]).all())
                return
            for tensor in given:
                self.trace.guard(node := self.read(tensor), to_array(tensor))
                if name == "_local_scalar_dense" and isinstance(real, float) and node.is_variable:
                    self.floats.note(real, moving.reshape(node, ()))


def _is_switched_off(operator: Any, args: Any, kwargs: Any) -> bool:
    """Attention and recurrent layers are tagged as random for the sake of a dropout, which may be off."""
    named, name = signature_of(operator).named(args, kwargs), operator.overloadpacket.__name__
    switches = ("train", "training", "dropout", "dropout_p", *(["p"] if "dropout" in name else []))
    return name == "mkldnn_rnn_layer" or any(named.get(key) == 0 for key in switches)
