"""References in JAX. Each passes against itself, a slightly spoiled copy fails, and the rest is refused by line."""

import numpy as np
import pytest
from traced_references import arguments_for, cases, lines_of, refused_line, statuses

import conformance
from conformance.formats import FORMATS
from conformance.program.arrays.node import placeholder

jax = pytest.importorskip("jax")
jnp, lax, nn = jax.numpy, jax.lax, jax.nn

SHAPES = {"x": (4, 6), "y": (4, 6), "w": (6, 5), "v": (6,), "q": (1, 4, 2, 4), "image": (1, 2, 5, 5), "m": (4, 4)}


def arrays(dtype="float32"):
    random = np.random.default_rng(0)
    values = {name: random.standard_normal(shape) for name, shape in (SHAPES | {"taps": (4, 2, 3, 3)}).items()}
    if "complex" in dtype:
        values = {name: x + 1j * random.standard_normal(x.shape) for name, x in values.items()}
    values["m"] += 4 * np.eye(4)
    return {name: jnp.asarray(x.astype(dtype)) for name, x in values.items()} | {
        "i": jnp.asarray(np.int32([2, 0, 3, 2]))
    }


def assert_told_apart(function, dtype="float32", error=1e-3, **options):
    args = arguments_for(function, arrays(dtype))
    reference = jax.jit(function)  # compiled once, for all the calls

    def spoiled(*args):
        return jax.tree.map(lambda y: y * (1 + error) if y.dtype.kind not in "iu" else y + 1, reference(*args))

    assert statuses(reference, reference, args, **options) == {"pass"}
    assert statuses(spoiled, reference, args, **options | {"vary": ()}) == {"fail"}


@jax.custom_vjp
def quantised(x):
    return jnp.round(4 * x)


quantised.defvjp(lambda x: (quantised(x), x), lambda x, cotangent: (cotangent * jnp.cos(x),))
straight_through = jax.custom_jvp(jnp.floor)
straight_through.defjvps(lambda tangent, y, x: tangent)

WITH_GRADIENTS = {
    "softmax": lambda x: nn.softmax(x) + nn.log_softmax(x, axis=0),
    "indexing": lambda x, i: x[i, 1:4] + x[::-1, ::2] + jnp.take_along_axis(x, i[:, None], 1),
    "at": lambda x, y, i: x.at[i].add(y).at[i + 2].subtract(y / 3, mode="drop").at[1:3].multiply(y[:2]),
    "conv": lambda image, taps: lax.conv(image, taps, (1, 2), "SAME"),
    "scan": lambda v, x: lax.scan(lambda carry, row: (jnp.tanh(carry + row), carry * row), v, x, reverse=True),
    "custom_vjp": lambda x, y: quantised(x) * y,
    "custom_jvp of one of JAX's functions": lambda x: straight_through(3 * x),
    "solve, of a large matrix": lambda m, x: jnp.linalg.solve(1e6 * m, x),
}
FORWARD = {
    "top_k": lambda x: lax.top_k(x, 3),
    "fft": lambda x, y: jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(y)),
    "max pool": lambda image: lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "SAME"),
    "switch": lambda x, i: lax.switch(i[0], [jnp.sin, jnp.cos, jnp.exp], x),
    "while under vmap": lambda x, i: jax.vmap(lambda row, n: lax.fori_loop(0, n, lambda _, c: 1.5 * c, row))(x, i),
    "integers": lambda i: i * 3 // 2 % 5 << 1,
}
MORE = {
    "attention": lambda q: nn.dot_product_attention(q, 2 * q, q + 1, is_causal=True),
    "logsumexp": lambda x: nn.logsumexp(x, axis=1),
    "activations": lambda x: nn.gelu(x) + nn.gelu(x, approximate=False) + nn.relu(x) + nn.softplus(x) + nn.elu(x),
    "standardize": lambda x: nn.standardize(x),
    "one_hot": lambda x, i: nn.one_hot(i, 4, dtype=x.dtype) @ x,
    "einsum": lambda x, y, w: jnp.einsum("ab,cb,bd->acd", x, y, w),
    "take with a fill": lambda x, i: jnp.take(x, i + 2, axis=0, mode="fill", fill_value=1.5),
    "at set": lambda x, y, i: x.at[i[:3]].set(y[:3]),
    "at max": lambda x, y, i: x.at[i].max(y) + x.at[i].min(y) / 3,
    "sort": lambda x: jnp.sort(x, axis=1),
    "running": lambda x, y: jnp.cumsum(x, 1) + jnp.cumprod(y, 0) + lax.cummax(x, 1, reverse=True),
    "pad": lambda x, y: jnp.pad(x, ((1, 2), (0, 1))) + jnp.pad(y, ((1, 2), (0, 1)), mode="reflect"),
    "inv": lambda m: jnp.linalg.inv(m),
    "cholesky": lambda m: jnp.linalg.cholesky(m @ m.T),
    "det": lambda m: jnp.linalg.det(m),
    "grouped conv": lambda image, taps: lax.conv_general_dilated(
        image, taps[:, :1], (1, 1), ((1, 0), (2, 1)), (2, 1), (1, 2), feature_group_count=2
    ),
    "sum pool": lambda image: lax.reduce_window(image, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 1, 2), "VALID"),
    "fori_loop": lambda x, v: lax.fori_loop(0, 4, lambda step, carry: carry * x[step] + 1, v),
    "cond under vmap": lambda x: jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.sin, jnp.cos, row))(x),
    "dynamic slices": lambda x, i: jax.vmap(lambda row, at: lax.dynamic_update_slice(row, row[:2] * 2, (at,)))(x, i),
    "checkpoint": lambda x: jax.checkpoint(jnp.sin)(x) * lax.stop_gradient(x),
    "a gradient inside": lambda x, w: jax.grad(lambda a: nn.logsumexp(a @ w))(x),
    "ldexp": lambda x, i: jnp.ldexp(x, i[:, None]),
}


@pytest.mark.parametrize("function", cases(WITH_GRADIENTS) + cases(MORE, slow=True))
def test_values_and_gradients(function):
    assert_told_apart(function)


@pytest.mark.parametrize("function", cases(FORWARD))
def test_values(function):
    assert_told_apart(function, check="forward")


def layer(x, w):
    return jnp.tanh(x @ w / 4) * jnp.conj(x[:, 1:])


@pytest.mark.parametrize(("dtype", "error"), [("bfloat16", 0.25), ("float64", 1e-12), ("complex64", 1e-3)])
def test_other_dtypes(dtype, error):
    with jax.enable_x64(dtype == "float64"):
        assert_told_apart(layer, dtype, error)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", ["softmax", "logsumexp", "activations", "standardize", "einsum"])
def test_harder_inputs(name, dtype):
    assert_told_apart((WITH_GRADIENTS | MORE)[name], dtype, 1e-3 if dtype == "float32" else 0.5, vary=None)


def test_fp8_arguments():
    def product(x, w):
        return jnp.dot(x, w, preferred_element_type=jnp.float32)

    args = arguments_for(product, arrays("float8_e4m3fn"))
    assert statuses(product, product, args, check="forward") == {"pass"}
    assert statuses(lambda x, w: product(x, w[::-1]), product, args, check="forward") == {"fail"}


def test_pytrees_keywords_and_numpy_arrays():
    def model(parameters, x, table, *, mask, scale):
        return {"y": jnp.where(mask, x @ parameters["w"][0] + table, 0) * scale, "count": (mask.sum(), None)}

    given = arrays()
    args, kwargs = ({"w": [given["w"]]}, given["x"], np.arange(5.0)), {"mask": given["y"][:, :5] > 0, "scale": 0.3}
    compiled = jax.jit(model)
    results = conformance.compare(compiled, compiled, args, kwargs, vary=())
    assert {name: result.status for result in results for name in result.params.values()} == dict.fromkeys(
        ["y", "count.0", "parameters.w.0", "x"], "pass"
    )


def test_a_weak_dtype_stays_weak():
    args = arrays("bfloat16")["v"], jnp.asarray(2.5)
    (result,) = conformance.compare(lambda v, s: v * s, lambda v, s: v * s, args, vary=(), check="forward")
    assert (result.status, result.result_dtype) == ("pass", "bfloat16")


def test_a_kernel_that_ignores_the_custom_gradient_fails():
    results = conformance.compare(lambda v: jnp.floor(v), lambda v: straight_through(v), (arrays()["v"],), vary=())
    assert {result.check: result.status for result in results} == {"forward": "pass", "grad": "fail"}


@pytest.mark.parametrize(("divisor", "status"), [(6, "pass"), (5, "fail")])
def test_a_pallas_kernel(divisor, status):
    from jax.experimental import pallas

    def body(x, out):
        out[...] = x[...] * lax.rsqrt(jnp.sum(x[...] ** 2, -1, keepdims=True) / divisor)

    x = arrays()["x"]
    kernel = pallas.pallas_call(body, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)
    reference = jax.jit(lambda x: x / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True)))
    assert statuses(kernel, reference, (x,), check="forward") == {status}


def test_the_verdict_on_a_long_vmapped_product_agrees_with_integers():
    """JAX 0.10.2 gets the rows from 32,768 on wrong."""
    w, rows = np.array([[1, 2, 3], [4, -1, 2], [0, 3, -2]]), np.arange(120000).reshape(40000, 3) % 11
    reference = jax.vmap(lambda row: jnp.sum(jnp.square(jnp.asarray(w, "float32") @ row)))
    kernel, x = jax.jit(reference), jnp.asarray(rows, "float32")
    wrong = np.flatnonzero(np.asarray(kernel(x)) != np.square(rows @ w.T).sum(1))
    (result,) = conformance.compare(kernel, reference, (x,), vary=(), check="forward")
    assert result.status == ("fail" if wrong.size else "pass")
    if wrong.size and wrong[0] == 32768:
        assert "from 32,768 on" in result.findings[0].message


def test_each_node_has_the_users_line():
    from conformance.libraries.jax.tracing.tracer import trace

    def step(row):
        return jnp.sin(row)

    def reference(x):
        a = nn.softplus(jnp.tanh(x))
        b = nn.softplus(jnp.tanh(a))
        return lax.map(step, b)

    traced = trace(reference, [np.ones((1, 2), "float32")], [placeholder((1, 2), FORMATS["float32"])], [False])
    both = ["a = nn.softplus(jnp.tanh(x))", "b = nn.softplus(jnp.tanh(a))"]
    assert lines_of(traced, "tanh") == lines_of(traced, "log1p") == both
    assert lines_of(traced, "sin") == ["return jnp.sin(row)"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda v: v + jax.random.normal(jax.random.key(0), v.shape), "random numbers"),
        (lambda v: v + np.random.default_rng().normal(size=6), "random numbers"),
        (lambda v: v * float(v[0]), "values in Python"),
        (lambda v: v[v > 0], "values in Python"),
        (lambda v: jax.pure_callback(np.sin, v, v), "pure_callback runs code"),
        (lambda v: v.at[1].apply(jnp.sin), "apply is not supported"),
        (lambda v: v.at[np.array([1, 1])].multiply(v[:2]), "unique_indices"),
        (lambda v: v.astype(jnp.int4), "int4"),
        (lambda v: lax.while_loop(lambda c: c[0] < 9, lambda c: 2 * c + 3, v), "no gradient of a while loop"),
        (lambda v: lax.linalg.hessenberg(jnp.outer(v, v))[0], "no gradient of hessenberg"),
    ],
)
def test_refusals_name_the_line(function, reason):
    assert refused_line(function, (arrays()["v"],), reason).startswith("(lambda v: ")


def test_an_exported_function_is_refused():
    table, ids = arrays()["x"], arrays()["i"]
    exported = jax.export.export(jax.jit(lambda ids: jnp.exp(table[ids])))(ids)
    assert "exported.call" in refused_line(lambda ids: table + exported.call(ids), (ids,), "call_exported runs code")


def test_a_primitive_that_makes_floats_from_integers_is_refused():
    from jax.extend.core import Primitive

    lookup = Primitive("lookup")
    lookup.def_impl(lambda ids: jnp.asarray(np.exp(np.asarray(ids), dtype="float32")))
    lookup.def_abstract_eval(lambda ids: ids.update(dtype=np.dtype("float32")))
    args = arrays()["m"], arrays()["i"]
    assert "lookup.bind" in refused_line(lambda m, ids: m + lookup.bind(ids), args, "takes no float")
