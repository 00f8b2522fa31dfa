"""`scipy.special`, on NumPy's arrays."""

import scipy
import scipy.special

from conformance.backends.spelling import Vocabulary
from conformance.libraries.numpy.adapter import NumPy
from conformance.libraries.numpy.array_spellings import SCIPY

VOCABULARY = Vocabulary(
    imports="from scipy import special",
    namespaces=("special",),
    spellings={
        **SCIPY,
        "sigmoid": "special.expit",
        "log_sigmoid": "special.log_expit",
        "lgamma": "special.gammaln",
        "spherical_j0": "special.spherical_jn(0, {0})",
        "airy_ai": "special.airy({0})[0]",
        "softmax": "special.softmax({0}, axis={axis})",
        "log_softmax": "special.log_softmax({0}, axis={axis})",
    },
    scope="not in scipy.special, which leaves the other ops to NumPy",
    lacks={"kl_div": "SciPy's kl_div takes two probabilities, and adds their difference"},
    stack="np.stack",
    copy="{0}.copy()",
)


class SciPy(NumPy):
    vocabulary = VOCABULARY

    def version(self) -> str:
        return str(scipy.__version__)
