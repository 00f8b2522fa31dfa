"""The pointwise screen's quick values must agree with the oracle, for every op that can be swept."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from conformance.families.case import Context
from conformance.formats import FORMATS
from conformance.judge.scores import score_real
from conformance.program.formula import parse
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve
from conformance.sweep.bins import Rounded
from conformance.sweep.domain import Domain
from conformance.sweep.static_bound import static_bound
from conformance.sweep.subject import subject_of, sweepable


@dataclass(frozen=True)
class Sample(Domain):
    size: int = 0

    @property
    def table(self):
        return sampled_values(self.fmt, self.size)


@cache
def sampled_values(fmt, size):
    sizes = [0, fmt.least, fmt.tiny, 0.5, 1, 1 + fmt.eps, 1.5, 2, 3, fmt.largest, np.inf]
    draws = np.random.default_rng(size)
    anywhere = fmt.widen(draws.choice(fmt.every_value(), size))
    values = [*sizes, *np.negative(sizes), np.nan, *anywhere[np.isfinite(anywhere)], *draws.normal(0, 4, size)]
    return fmt.array(values)


def assert_estimates_hold(case, settings, size):
    subject, arity = subject_of(case, Context(settings, None, None)), len(case.op.argument_names)
    size = size if arity == 2 else size**2
    domain = Sample(case.fmt, arity, 0, len(sampled_values(case.fmt, size)) ** arity, size=size)
    # The first and the last row are cut short.
    (estimate,), args = subject.estimates(domain, 1, len(domain) - 1), domain.between(1, len(domain) - 1)
    if not subject.fmt.inexact:
        assert np.array_equal(estimate.value, subject.quantity.discrete(args)[0]), case.id
        return 0
    ignored = np.zeros(len(args[0]), bool) if estimate.ignored is None else estimate.ignored
    scale, fmt = Rounded(estimate, subject.fmt), subject.fmt
    (bins, error), barred = scale.bins(got := scale.want.astype(fmt.dtype), 0.5), subject.barred(args)
    index = np.flatnonzero((bins == 0) | ignored)
    exact = subject.quantity.reference([column[index] for column in args]).exact
    scores = score_real(fmt.widen(got)[index], exact, fmt, 0.5)
    if barred is not None:
        scores.leave_out(barred[index])
    differs = (scores.judged == ignored[index]) | scores.failing
    differs |= ~ignored[index] & scores.measured & ~(np.abs(scores.error - error[index]) < 2**-12)
    assert not differs.any(), (case.id, [column[index[differs]][:5] for column in args])
    return len(index) / len(bins)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_what_is_settled_is_what_the_judge_would_pass(dtype):
    request = resolve(Options(backend="numpy", dtype=dtype, check="forward", no_cache=True))
    cases = [case for case in plan(request.selection, request.catalog) if case.op.family == "elementwise"]
    with np.errstate(all="ignore"):
        settled = {c.op.name: assert_estimates_hold(c, request.settings, 60) for c in cases if sweepable(c)}
    assert min(settled[name] for name in ("add", "divide", "pow", "hypot", "maximum", "floor", "tan")) > 0.9


@pytest.mark.parametrize(
    ("formula", "dtype", "kind"),
    [
        ("x + y", "float16", "exact"),
        ("x + y", "bfloat16", "rounds right"),
        ("x / y", "float16", "rounds right"),
        ("floor(x / y)", "float16", "exact"),
        ("floor(x / y)", "bfloat16", None),
        ("sqrt(x * x + y * y)", "bfloat16", "relative"),
        ("x / y - x", "float16", None),
        ("1 / (1 / (x - y))", "float16", None),
        ("exp(x) * y", "float16", None),
        ("x if x / y > 1 else y", "float16", None),
        ("x * x * x * x * x * x * x * x", "bfloat16", None),
    ],
)
def test_a_bound_is_given_only_where_it_holds(formula, dtype, kind):
    bound = static_bound(parse(formula, ("x", "y")), FORMATS[dtype])
    assert (bound and ("exact" if bound.is_exact else "rounds right" if bound.rounds_right else "relative")) == kind
