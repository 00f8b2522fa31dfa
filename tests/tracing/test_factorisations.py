"""Linear algebra in a reference has a truth of our own, and an allowance that follows the matrix's conditioning."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from traced_references import arguments_for, cases, statuses

import conformance

pytestmark = pytest.mark.filterwarnings("ignore:.*the same code")


def arrays(dtype, condition=10):
    random = np.random.default_rng(0)

    def drawn(*shape):
        return random.standard_normal(shape) + (1j * random.standard_normal(shape) if "complex" in dtype else 0)

    def matrix(m, n):
        k = min(m, n)
        u, v = (np.linalg.qr(drawn(size, k))[0] for size in (m, n))
        return u * np.geomspace(1, 1 / condition, k) @ v.conj().T

    half = matrix(4, 4)
    values = {
        "a": matrix(4, 4), "stack": np.stack([matrix(4, 4), matrix(4, 4)]), "tall": matrix(7, 4), "wide": matrix(4, 6),
        "definite": scipy.linalg.sqrtm(half @ half.conj().T), "rank2": drawn(5, 2) @ drawn(2, 4),
        "b": drawn(4, 3), "v": drawn(4), "y": drawn(7, 2),
    }  # fmt: skip
    return {name: x.astype(dtype) for name, x in values.items()}


def assert_judged(function, args, error):
    """It passes against itself with no fallback, and a relative error of this size would fail."""
    for result in conformance.compare(function, function, args, vary=(), layouts=False):
        assert (result.status, result.compared.fallbacks) == ("pass", [])
        assert result.resolution < error


IN_NUMPY = {
    "solve": lambda stack, a, b, v: (np.linalg.solve(a, b), np.linalg.solve(stack, v), np.linalg.inv(stack)),
    "determinants": lambda stack: (np.linalg.det(stack), *np.linalg.slogdet(stack), scipy.linalg.det(stack[0])),
    "cholesky": lambda definite: (np.linalg.cholesky(definite), scipy.linalg.cholesky(definite)),
    "qr": lambda tall, wide: (*np.linalg.qr(tall, "complete"), *np.linalg.qr(wide), np.linalg.qr(tall, "r")),
    "pivoted qr": lambda tall: scipy.linalg.qr(tall, mode="economic", pivoting=True)[:2],
    "eigh": lambda a, definite: (*np.linalg.eigh(a), np.linalg.eigvalsh(a, "U"), *scipy.linalg.eigh(a, definite)),
    "eig": lambda a: (*np.linalg.eig(a), scipy.linalg.eigvals(a)),
    "svd": lambda tall, wide: (*np.linalg.svd(tall), *scipy.linalg.svd(wide, False), np.linalg.svdvals(wide)),
    "pinv": lambda wide, rank2: (np.linalg.pinv(wide), np.linalg.pinv(rank2, 1e-4), scipy.linalg.pinv(rank2)),
    "lstsq": lambda tall, y, wide, v: (*np.linalg.lstsq(tall, y)[:2], scipy.linalg.lstsq(wide, v)[0]),
    "one triangle": lambda a, b: (
        scipy.linalg.solve(a, b, assume_a="sym", check_finite=False),
        scipy.linalg.solve_triangular(a, b, trans="C", lower=True),
    ),
    "cho_solve": lambda definite, b: [
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite, lower), b) for lower in (False, True)
    ],
    "lu": lambda tall, a, v: (*scipy.linalg.lu(tall), scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), v, 1)),
    "expm": lambda a: scipy.linalg.expm(3 * a),
}


@pytest.mark.parametrize(("dtype", "error"), [("complex64", 1e-3), ("float64", 1e-11)])
@pytest.mark.parametrize("function", cases(IN_NUMPY))
def test_numpy(function, dtype, error):
    assert_judged(function, arguments_for(function, arrays(dtype)), error)


def in_torch(torch):
    la = torch.linalg
    return {
        "solve": lambda stack, a, b: (la.solve(a, b), la.solve(a, b.mT, left=False), la.inv(stack)),
        "determinants": lambda stack: (la.det(stack), la.slogdet(stack)[1]),
        "cholesky": lambda definite, b: (
            la.cholesky(definite, upper=True),
            torch.cholesky_solve(b, la.cholesky(definite)),
            torch.cholesky_inverse(la.cholesky(definite)),
        ),
        "triangular": lambda a, b: la.solve_triangular(a, b.mT, upper=False, left=False),
        "lu": lambda tall, a, b: (*la.lu(tall)[1:], la.lu_solve(*la.lu_factor(a), b, adjoint=True)),
        "qr": lambda tall, wide: (*la.qr(tall), *la.qr(wide)),
        "reflections": lambda tall, v, y: (la.householder_product(tall, v / 3), torch.ormqr(tall, v / 3, y)),
        "eigh": lambda a: [abs(x) for x in la.eigh(a)],
        "eig": lambda a: [abs(x) for x in la.eig(a)],
        "svd": lambda tall: [abs(x) for x in (*la.svd(tall, full_matrices=False), la.matrix_norm(tall, "nuc"))],
        "least squares": lambda rank2, tall, y: (la.pinv(rank2), la.lstsq(tall, y, driver="gelsd").solution),
        "matrix_exp": lambda a: la.matrix_exp(a),
    }


@pytest.mark.parametrize(
    ("dtype", "error"), [("complex64", 1e-3), pytest.param("float64", 1e-11, marks=pytest.mark.slow)]
)
def test_torch_with_gradients(dtype, error):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(x, requires_grad=True) for name, x in arrays(dtype).items()}
    for function in in_torch(torch).values():
        assert_judged(function, arguments_for(function, tensors), error)


def test_jax_with_gradients():
    jax = pytest.importorskip("jax")
    la = jax.numpy.linalg

    @jax.jit
    def function(a, definite, tall, b):
        return la.solve(a, b), la.cholesky(definite), *la.eigh(a), *la.qr(tall), *la.svd(tall, full_matrices=False)

    assert_judged(function, tuple(map(jax.numpy.asarray, arguments_for(function, arrays("float32")))), 1e-3)


@pytest.mark.parametrize(
    "function",
    [np.linalg.inv, np.linalg.det, scipy.linalg.expm, lambda a: np.linalg.eigh(a)[1], lambda a: np.linalg.svd(a)[0]],
)
def test_a_small_error_fails(function):
    assert statuses(lambda a: function(a) * np.float32(1.001), function, (arrays("float32")["a"],)) == {"fail"}


def solved_by_qr(a, b):
    q, r = np.linalg.qr(a)
    return scipy.linalg.solve_triangular(r, q.T @ b)


@pytest.mark.parametrize(("dtype", "condition"), [("float32", 1e3), ("float64", 1e7)])
def test_on_an_ill_conditioned_matrix_stable_solvers_pass_and_the_normal_equations_fail(dtype, condition):
    given = arrays(dtype, condition)
    a, b = given["a"], given["a"] @ given["b"]
    for kernel in (solved_by_qr, scipy.linalg.solve, lambda a, b: scipy.linalg.lstsq(a, b)[0]):
        assert statuses(kernel, np.linalg.solve, (a, b)) == {"pass"}
    assert statuses(lambda a, b: scipy.linalg.solve(a.T @ a, a.T @ b), np.linalg.solve, (a, b)) == {"fail"}


def test_a_constant_matrix_has_its_conditioning_too():
    def second_difference():
        return np.float32(2 * np.eye(64) - np.eye(64, k=1) - np.eye(64, k=-1))

    def reference(v):
        return scipy.linalg.solve(second_difference(), v)

    assert statuses(lambda v: solved_by_qr(second_difference(), v), reference, (np.ones(64, np.float32),)) == {"pass"}


def test_cholesky_is_judged_sharply_however_the_variables_are_scaled():
    scales = np.float32([1, 1, 1e2, 1e4])
    covariance = scales[:, None] * arrays("float32")["definite"] * scales

    def wrong_in_the_small_row(a):
        return scipy.linalg.cholesky(a, lower=True) * np.float32([[1.001], [1], [1], [1]])

    assert statuses(lambda a: scipy.linalg.cholesky(a, lower=True), np.linalg.cholesky, (covariance,)) == {"pass"}
    assert statuses(wrong_in_the_small_row, np.linalg.cholesky, (covariance,)) == {"fail"}


@pytest.mark.parametrize("function", [scipy.linalg.qr, scipy.linalg.svd, scipy.linalg.eigh, scipy.linalg.eig])
def test_vectors_that_are_not_unique_raise_no_alarm(function):
    for matrix in (np.zeros((3, 3), np.float32), np.ones((3, 3), np.float32), np.eye(3, dtype=np.float32)):
        assert statuses(function, function, (matrix,)) <= {"pass", "unsupported"}


def test_a_function_of_eigenvectors_passes_with_other_signs():
    def square_root(a, signs=1):
        values, vectors = np.linalg.eigh(a)
        return vectors * signs * np.sqrt(values) @ (vectors * signs).T

    args = (arrays("float32")["definite"],)
    assert statuses(lambda a: square_root(a, np.float32([1, -1, -1, 1])), square_root, args) == {"pass"}


def test_the_gradient_of_a_nearly_singular_reflection_may_lose_digits():
    torch = pytest.importorskip("torch")
    vectors = torch.tensor(arrays("float32")["tall"][:, :2], requires_grad=True)
    factors = 1.001 / (1 + vectors.detach().tril(-1).square().sum(0))
    product = torch.linalg.householder_product
    assert statuses(product, product, (vectors, factors.requires_grad_())) == {"pass"}


def test_a_fault_that_the_library_has_in_float64_too_is_found():
    """The gradient of a singular matrix's determinant is its cofactors, and not zero."""
    torch = pytest.importorskip("torch")
    args = (torch.tensor([[1.0, 2], [0, 0]], requires_grad=True),)

    def closed_form(a):
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]

    assert statuses(closed_form, torch.linalg.det, args, check="grad") == {"pass"}
    assert statuses(lambda a: closed_form(a) * 0, torch.linalg.det, args, check="grad") == {"fail"}


TIMES = np.linspace(0, 1, 30)
POWERS, SAMPLES = np.vander(TIMES, 9), np.cos(4 * TIMES)


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda a, y: np.linalg.solve(a.T @ a, a.T @ y), "fail"),
        (lambda a, y: np.linalg.inv(a.T @ a) @ a.T @ y, "fail"),
        (lambda a, y: scipy.linalg.cho_solve(scipy.linalg.cho_factor(a.T @ a), a.T @ y), "fail"),
        (lambda a, y: np.linalg.lstsq(a, y)[0], "pass"),
        (solved_by_qr, "pass"),
    ],
)
def test_diagnose_gives_the_true_error_of_least_squares_in_float64(function, status):
    with mpmath.workdps(60):
        exact = mpmath.lu_solve(mpmath.matrix(POWERS), mpmath.matrix(SAMPLES))
        error = float(mpmath.norm(mpmath.matrix(function(POWERS, SAMPLES)) - exact) / mpmath.norm(exact))
    (result,) = conformance.diagnose(function, (POWERS, SAMPLES), vary=(), quiet=True)
    assert result.status == status
    assert result.compared.error == pytest.approx(error, rel=0.01, abs=0)
