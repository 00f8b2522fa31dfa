"""Gives a kernel's Python the meaning that Triton's compiler gives it."""

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import interpreter_semantic as semantic
from triton.runtime.jit import JITFunction

from conformance.libraries.triton import libdevice
from conformance.libraries.triton.patching import replace, wrap

# By the id of a function that a kernel may call: that function, and what is run in its place.
_STAND_INS: dict[int, tuple[Any, Any]] = {}


class StaticAssertion(AssertionError):
    """On a GPU it stops the compiler, and an autotuner then goes on to its next configuration."""


def _static_assert(condition: Any, msg: str = "") -> None:
    if not condition:
        raise StaticAssertion(msg)


def _count(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named_hints: Any) -> Iterator[Any]:
    """A loop's counter is a tensor, in the widest dtype of its bounds."""
    bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
    kind = reduce(semantic.integer_promote_impl, [semantic.to_tensor(bound).dtype for bound in bounds])
    return (semantic.scalar_constant(value, kind) for value in range(*bounds))


def _extreme(of_numbers: Any, of_tensors: Any, *args: Any) -> Any:
    return reduce(of_tensors, args) if any(isinstance(x, tl.tensor) for x in args) else of_numbers(*args)


def _callee(function: Any) -> Any:
    """It is looked up at each call, since a file may have imported it before the interpreter was prepared."""
    if found := _STAND_INS.get(id(function)):
        return found[1]
    if isinstance(function, FunctionType) and (function.__module__ or "").endswith(".libdevice"):
        return libdevice.function_named(function.__name__)
    return partial(function, _semantic=semantic) if tl.core.is_builtin(function) else function


def _connect(is_and: bool, left: Any, later: Callable[[], Any]) -> Any:
    """Python would take a whole block for true, and drop it from `a and b`."""
    if not isinstance(left, tl.tensor):
        return later() if bool(left) == is_and else left
    if not isinstance(right := later(), tl.tensor):
        return left if bool(right) == is_and else right
    return (left != 0) & (right != 0) if is_and else (left != 0) | (right != 0)


def _negate(x: Any) -> Any:
    return x == 0 if isinstance(x, tl.tensor) else not x


def _call_of(helper: Callable[..., Any], *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_triton{helper.__name__}", ast.Load()), list(args), [])


class _AsCompiled(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = ast.copy_location(_call_of(_callee, node.func), node)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        is_and, nothing = ast.Constant(isinstance(node.op, ast.And)), ast.arguments([], [], None, [], [], None, [])
        joined = reduce(lambda left, right: _call_of(_connect, is_and, left, ast.Lambda(nothing, right)), node.values)
        return ast.copy_location(joined, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return ast.copy_location(_call_of(_negate, node.operand), node) if isinstance(node.op, ast.Not) else node


@cache
def rewritten(function: FunctionType) -> FunctionType:
    """Triton's own rewriting would lose the function's closure, and put names into its module."""
    lines, first = inspect.getsourcelines(function)
    head = ["if True:\n"] if lines[0][0].isspace() else []
    tree = ast.increment_lineno(ast.parse("".join(head + lines)), first - 1 - len(head))
    tree = ast.fix_missing_locations(interpreter.ASTTransformer().visit(_AsCompiled().visit(tree)))
    constants = compile(tree, function.__code__.co_filename, "exec").co_consts
    code = next(each for each in constants if isinstance(each, CodeType) and each.co_name == function.__code__.co_name)
    closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    names = {
        **vars(interpreter),
        **function.__globals__,
        **{name: cell.cell_contents for name, cell in closure},
        **{f"_triton{helper.__name__}": helper for helper in (_callee, _connect, _negate)},
    }
    made = FunctionType(code, names, function.__name__, function.__defaults__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _call_from_a_kernel(jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    return rewritten(jitted.fn)(*args, **kwargs)


def _as_method(jitted: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: jitted(*args, **kwargs)


def _with_rewritten_combiner(plain: Any, operation: Any, terms: Any) -> Any:
    operation.combine_fn = SimpleNamespace(fn=rewritten(operation.combine_fn.fn))
    return plain(operation, terms)


def install() -> None:
    # The interpreter would patch the language anew for each call of a function, which takes most of its time.
    patched = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    for module in (tl, tl.core):
        replace(module, range=_count, static_assert=_static_assert)
    stand_ins = [(plain, getattr(owner, name)) for owner, name, plain in patched._changes if inspect.ismodule(owner)]
    stand_ins += [(range, _count), (min, partial(_extreme, min, tl.minimum)), (max, partial(_extreme, max, tl.maximum))]
    _STAND_INS.update({id(pair[0]): pair for pair in stand_ins})
    # What was defined earlier is a `JITFunction`, as is Triton's own `tl.sum`, which is a method of tensors too.
    for kind in (interpreter.InterpretedFunction, JITFunction):
        replace(kind, __call__=_call_from_a_kernel)
    for name, method in list(vars(tl.tensor).items()):
        if isinstance(method, JITFunction):
            setattr(tl.tensor, name, _as_method(method))
    wrap(interpreter.ReduceOps, generic_reduce=_with_rewritten_combiner)
    wrap(interpreter.ScanOps, generic_scan=_with_rewritten_combiner)
