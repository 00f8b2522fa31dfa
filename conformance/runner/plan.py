"""From what the user selected to the list of cases."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from conformance.backends.base import Backend
from conformance.backends.protocol import Failure, OpName, Step, Target
from conformance.backends.registry import traits
from conformance.catalog.array_formula import ArrayFormula
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.forms import form_of
from conformance.catalog.op import Op
from conformance.catalog.tables import Catalog
from conformance.errors import UsageError, require_known, unknown
from conformance.families import call_forms, family_of
from conformance.families.array import in_own_shape
from conformance.families.case import Case
from conformance.files import naming
from conformance.formats import FORMATS, Format, expand_dtypes
from conformance.isolation.messages import request
from conformance.isolation.remote import RemoteBackend
from conformance.program.formula import syntax_tree
from conformance.results import CHECKS, Check, Params, params_text

DEFAULT_CHECKS = (Check.FORWARD, Check.GRAD)
LISTED = 6


@dataclass(frozen=True)
class Selection:
    """Empty means all, and for checks the default ones."""

    targets: Sequence[Target]
    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    checks: Sequence[str] = ()
    params: Params = field(default_factory=dict)
    quick: bool = False
    expected: Sequence[str] = ()  # ops that a whole module had when its baseline was recorded


def plan(
    selection: Selection,
    catalog: Catalog,
    timeout: float = 30.0,
    notes: list[str] | None = None,
    *,
    forms: bool = False,
) -> list[Case]:
    """Ordered by backend, then by op. Without `forms`, an elementwise op has only its plain call.

    `notes` gets a sentence on whatever a user might expect, and that is left out.
    """
    notes = [] if notes is None else notes
    dtypes = expand_dtypes(selection.dtypes)
    require_known("check", selection.checks, CHECKS)
    checks = [check for check in CHECKS if check in (selection.checks or DEFAULT_CHECKS)]
    cases: list[Case] = []
    variants: list[Params] = []
    ops = select_ops(selection, catalog, timeout, notes)
    usual = {} if dtypes else default_dtypes(ops, selection, catalog, timeout)
    for op in ops:
        family, name = family_of(op), op_name(op, catalog)
        formats = [FORMATS[d] for d in ([d for d in op.possible_dtypes if d in dtypes] if dtypes else usual[op.name])]
        others: list[Case] = []
        if forms and isinstance(op, Elementwise):
            further = [FORMATS[d] for d in call_forms.further_dtypes(op) if not dtypes or d in dtypes]
            variants += [params for fmt in formats + further for params in call_forms.variants(op, fmt)]
            others = _in_other_forms(op, formats + further, checks, selection, catalog)
        for fmt in [] if others and selection.params else formats:
            for params in family.variants(op, fmt):
                variants.append(params)
                if all(params.get(key, value) == value for key, value in selection.params.items()):
                    offered = [check for check in checks if check in family.checks(op, fmt, params)]
                    if selection.quick and not dtypes and not selection.params:
                        offered = [check for check in offered if family.in_quick(op, fmt, params, check)]
                    is_unasked = _is_on_request(op, fmt, params) and not selection.params
                    targets = [target for target in selection.targets if not (target.impl and is_unasked)]
                    cases += [Case(t, op, name, fmt, check, params) for t in targets for check in offered]
        cases += others
    if variants:
        _require_params(selection.params, variants)
    if not cases:
        raise UsageError("nothing to compare: none of the selected ops has the selected dtypes and checks")
    if absent := sorted({catalog.find(name).name for name in selection.ops} - {case.op.name for case in cases}):
        raise UsageError(f"{absent[0]} was named, and would be judged nowhere: it lacks the selected dtypes or checks")
    notes += _checks_that_do_not_apply(selection, cases)
    order = {target: position for position, target in enumerate(selection.targets)}
    return sorted(cases, key=lambda case: order[case.target])


def _is_on_request(op: Op, fmt: Format, params: Params) -> bool:
    """Whether sound code may lack this case, as a user's norm may be Euclidean alone."""
    if form := form_of(op.name, fmt.name, params):
        return form.on_request
    return op.family == "reduction" and bool(params)


def _in_other_forms(
    op: Elementwise, formats: Sequence[Format], checks: Sequence[str], selection: Selection, catalog: Catalog
) -> list[Case]:
    """The user's own code and ops get only those that `--param` names, since they may be for plain calls alone."""
    wanted, name, as_form = selection.params, op_name(op, catalog), call_forms.as_form(op)
    targets = [target for target in selection.targets if wanted or not (target.impl or op.name in catalog.own)]
    return [
        Case(target, as_form, name, fmt, check, params)
        for fmt in formats
        for params in call_forms.variants(op, fmt)
        if not wanted or params.items() <= wanted.items()
        for target in targets
        for check in call_forms.checks(op, fmt, params)
        if check in checks and call_forms.suits(traits(target), op, fmt, params, check)
        if wanted or not selection.quick or call_forms.in_quick(op, fmt, params, check)
    ]


def _checks_that_do_not_apply(selection: Selection, cases: Sequence[Case]) -> Iterator[str]:
    had, ops = {(case.op.name, case.check) for case in cases}, sorted({case.op.name for case in cases})
    for check in () if selection.quick else selection.checks:
        if lacking := [op for op in ops if (op, check) not in had]:
            listed = ", ".join(lacking[:LISTED])
            if len(lacking) > LISTED:
                listed += f" and {len(lacking) - LISTED} more"
            yield f"The check {check} does not apply to {listed}: there is no such derivative in the selected dtypes."


def shapes_that_do_not_fit(cases: Sequence[Case], shapes: Sequence[tuple[int, ...]]) -> Iterator[str]:
    for case in {case.op.name: case for case in reversed(cases)}.values():
        for shape in shapes:
            if isinstance(op := case.op, ArrayFormula) and not any(in_own_shape(op, case.params, shape, case.fmt)):
                name, first = next(iter(op.arguments.items()))
                yield f"{op.name} was not tried in the shape {list(shape)}: its {name} has the shape [{first.shape}]."


def default_dtypes(
    ops: Sequence[Op], selection: Selection, catalog: Catalog, timeout: float
) -> dict[str, Sequence[str]]:
    """Each op's own. If the user's function is a ufunc that declares some of them, only those."""
    found: dict[str, Sequence[str]] = {op.name: op.dtype_names for op in ops}
    target = selection.targets[0]
    if not target.impl or target.is_c_function or any(t.backend not in ("numpy", "scipy") for t in selection.targets):
        return found
    elementwise = [op for op in ops if isinstance(op, Elementwise)]
    with RemoteBackend(target, timeout) as backend:
        declared = backend.ask(request(_declared_inputs, [op_name(op, catalog) for op in elementwise]))
    for op, loops in () if isinstance(declared, Failure) else zip(elementwise, declared, strict=True):
        found[op.name] = declared_dtypes(op, loops) or op.dtype_names
    return found


def declared_dtypes(op: Elementwise, loops: Sequence[tuple[str, ...]]) -> list[str]:
    return [name for name in op.dtype_names if tuple(fmt.name for fmt in op.argument_formats(FORMATS[name])) in loops]


def _declared_inputs(backend: Backend, ops: Sequence[OpName]) -> list[list[tuple[str, ...]]]:
    return [backend.impl.declared_inputs(op) if backend.impl else [] for op in ops]


def _require_params(wanted: Params, variants: Sequence[Params]) -> None:
    for key, value in wanted.items():
        if not any(variants):
            raise UsageError(f"--param {key}: the selected ops have no parameter to choose by")
        offered = [params[key] for params in variants if key in params]
        if not offered:
            raise unknown("parameter", key, (name for params in variants for name in params))
        if value not in offered:
            raise unknown("parameter", params_text({key: value}), (params_text({key: other}) for other in offered))


def select_ops(
    selection: Selection, catalog: Catalog, timeout: float = 30.0, notes: list[str] | None = None
) -> list[Op]:
    named = {op.name: op for op in map(catalog.find, selection.ops)}
    target = next((target for target in selection.targets if target.impl), None)
    if target is None:
        return [named[name] for name in sorted(named)] or [catalog.ops[n] for n in catalog.own or catalog.ops]
    if len(named) == 1:
        return list(named.values())
    with RemoteBackend(target, timeout) as backend:
        offers = backend.info.functions
    if offers is None:
        if not named and len(catalog.own) == 1:
            return [catalog.ops[catalog.own[0]]]
        raise UsageError(f"{target.impl} is one function: name the op that it computes with one --op")
    spellings = catalog.spellings
    passed = passed_over(offers, selection, catalog)
    names = [name for name in (*offers, *selection.expected) if name in spellings and name not in passed]
    found = named or {spellings[name].name: spellings[name] for name in names}
    if passed and not found:
        raise UsageError(f"{target.impl} has {', '.join(passed)}, which may be helpers; name those to check with --op")
    if passed and notes is not None:
        notes.append(f"Not checked, since they may be helpers: {', '.join(passed)}. To check one, name it with --op.")
    if not found:
        has = f"it has {', '.join(offers[:8])}" if offers else "it has no function at all"
        raise UsageError(f"{target.impl} has no function that is named like an op ({has}); use FILE:function with --op")
    return [found[name] for name in sorted(found)]


def passed_over(functions: Sequence[str], selection: Selection, catalog: Catalog) -> list[str]:
    """A module's functions that are named like an op of a later release. They may be its author's helpers."""
    ops = {name: catalog.spellings[name] for name in functions if name in catalog.spellings and not selection.ops}
    return [name for name, op in ops.items() if op.since > 1 and op.name not in (*catalog.own, *selection.expected)]


def op_name(op: Op, catalog: Catalog) -> OpName:
    if not op.composition:
        return OpName(op.name, op.aliases, op.family, op.signature)
    with naming(f"[{op.name}]: composition"):
        step = _operand(syntax_tree(op.composition.strip()), op, catalog)
        if not isinstance(step, Step):
            raise UsageError("must call an op")
    return OpName(op.name, op.aliases, op.family, op.signature, step)


def _operand(tree: ast.expr, op: Op, catalog: Catalog) -> Step | int | float:
    match tree:
        case ast.Name(id=name):
            require_known("argument", name, op.argument_names)
            return op.argument_names.index(name)
        case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as constant):
            return -float(_operand(constant, op, catalog))  # type: ignore[arg-type]
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            part = catalog.find(name)
            if part.composition or len(args) != len(part.argument_names):
                raise UsageError(f"{name} must be a plain op, called with {', '.join(part.argument_names)}")
            return Step(op_name(part, catalog), tuple(_operand(arg, op, catalog) for arg in args))
    raise UsageError(f"{ast.unparse(tree)!r} is not an op's call, an argument or a number")
