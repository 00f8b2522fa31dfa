"""The spellings of NumPy and SciPy, and of the namespaces that follow NumPy's."""

from conformance.backends.spelling import Spelling

# These are imported where they are used, since each takes longer than all the rest.
_LINALG, _FFT = "__import__('scipy.linalg').linalg", "__import__('scipy.fft').fft"


def standard(xp: str, conjugate: str = "vh.conj()") -> dict[str, Spelling]:
    """What the Array API standard has."""
    return {
        "sort": f"{xp}.sort({{0}}, axis={{axis}})",
        **{name: f"{xp}.fft.{name}({{0}})" for name in ("fft", "ifft", "rfft")},
        "solve": f"{xp}.linalg.solve({{0}}, {{1}})",
        "matrix_inverse": f"{xp}.linalg.inv({{0}})",
        **{name: f"{xp}.linalg.{name}({{0}})" for name in ("det", "cholesky")},
        **{name: f"tuple({xp}.linalg.{name}({{0}}))" for name in ("qr", "eigh")},
        "svd": f"(lambda u, s, vh: (s, u, {conjugate}.mT))(*{xp}.linalg.svd({{0}}, full_matrices=False))",
    }


NUMPY: dict[str, Spelling] = {
    **standard("np"),
    "embedding": "np.take({0}, {1}, axis=0)",
    "scatter_add": "(lambda out: np.add.at(out, ({1}, np.arange(out.shape[1])), {2}) or out)({0}.copy())",
    "logcumsumexp": "np.logaddexp.accumulate({0}, axis={axis})",
}
SCIPY: dict[str, Spelling] = {
    "cdist": "__import__('scipy.spatial').spatial.distance.cdist({0}, {1}, 'minkowski', p={p})",
    **{name: f"{_FFT}.{name}({{0}})" for name in ("fft", "ifft", "rfft")},
    "solve": _LINALG + ".solve({0}, {1})",
    "matrix_inverse": _LINALG + ".inv({0})",
    "det": _LINALG + ".det({0}, check_finite=False)",
    "cholesky": _LINALG + ".cholesky({0}, lower=True)",
    "matrix_exp": _LINALG + ".expm({0})",
    "qr": _LINALG + ".qr({0}, mode='economic')",
    "eigh": _LINALG + ".eigh({0})",
    "svd": f"(lambda u, s, vh: (s, u, vh.conj().mT))(*{_LINALG}.svd({{0}}, full_matrices=False))",
}
