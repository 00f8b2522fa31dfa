"""The numbers that decide a verdict, each with its reason. The budgets of single ops are in `cases/profiles`.

`u` is the largest relative error of one rounding. A deviation is the typical error of a sound kernel at an element.
"""

from conformance.formats import Format

# Severity

# An error is `wrong`, and not just `inaccurate`, beyond this plus `wrong_rtol` of the value.
WRONG_ATOL = 1e-5


def wrong_rtol(fmt: Format) -> float:
    if fmt.part.bits < 16:
        return 4 * fmt.eps
    return {"float16": 1e-2, "bfloat16": 3e-2}.get(fmt.name, 1e-3)


# Noise runs

# The noise is this many times as large as rounding, so that a run also crosses the kinks and jumps nearby.
AMPLIFIED = 3
# A value that is computed anew differs by this share of the errors that it has in a noise run.
RECOMPUTED = 0.5
# More runs only widen an allowance, so a pass can come early. A failure has to outlast them.
STAGES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128)
# With fewer runs than this, deviations are too rough for a failure, and for what a pass says of itself.
STEADY = 8
# Runs come in batches of this many, and every other batch mirrors the one before it.
INDEPENDENT_RUNS = 16
# How far further runs may raise the deviations of many points, and the limit of one. A resolution allows for that.
NOISE_GROWTH, BUDGET_GROWTH = 1.5, 3.0

# One element

# It may be off by this many times the furthest that a run strayed there.
WORST_FACTOR = 3
# An op that promises each element its own digits gets no more deviations than this, and nor does a quiet element.
EACH_ELEMENT = 8
# On inputs that are chosen to be hard, sound algorithms differ this much more from the formula and from each other.
HARD_FACTOR = 3
# An error of up to this many float32 roundings of a typical element is small beside the whole output.
SMALL_PART = 16


def least_error(fmt: Format) -> float:
    """No smaller error counts. Wide formats may flush subnormals on the way, and later steps enlarge what was lost."""
    return fmt.least if fmt.emin > -100 else fmt.tiny * 2**16


# Sums

# A sum of n terms may be off by this plus the root of n, times eps of the terms' magnitudes.
SUM_ROUNDINGS = 4
# Rounding each term moves a sum by about 0.4 u of the terms' norm. This is seven times that.
TERM_ROUNDINGS = 3
# Equal terms all round one way. However many there are, that excuses no more than this share of their sum.
MOST_DRIFT = 1e-3
# Tensor cores cut their sums short. For fp8 they keep 13 bits, and kernels add up in float32 after so many terms.
FP8_SUM_UNIT, FP8_SUM_TERMS = 2.0**-14, 128

# Many elements together. Errors are counted in deviations

# Fewer errors than these may be large, or lean one way, by chance.
FEWEST_FOR_SPREAD, FEWEST_FOR_BIAS = 32, 8
# One point must not decide a test of the points of many calls.
CLIP = 3.0
# The part of the error that the points of many calls may share, as they do that of a rounded constant.
SHARED = 0.125
# No kernel is held to a smaller mean error than this.
LEAST_BIAS = 0.15
# Where this share of the points fails one by one, the test says nothing new.
EXPLAINED_FROM = {"spread": 0.02, "bias": 0.5}


def bias_limit(count: int, shared: float) -> float:
    """Four standard deviations of the mean error, of which `shared` does not average out."""
    return LEAST_BIAS + 4 * max(shared, count**-0.5)


# Baselines

# Under another seed or CPU, errors near a limit come and go. So do the statistics of many points, but less.
SLACK, TOGETHER_SLACK = 4, 1.5
# A fault that is known only along an axis of this length or more does not excuse a wrong result on a small array.
# In bfloat16 a running total can be wrong after some dozens of terms.
LONG_AXIS = 32

# compare

# On a hard input, a failed test counts only if the result is also off by this much in norm.
HARD_TOLERANCE = 1e-3
# A relative error that no allowance should let through unexamined.
LARGE_ERROR = 0.05
# There, a kernel fails if it is this many times as far off as the reference, and as every run with real rounding.
FAR = 8
# After 1 to 7 runs, an allowance of this share of the truth shows that zeros would not pass. Each is as sure as the
# first, by the chi-squared distribution, even if all the elements share one error.
SURELY_SHARP = dict(enumerate((LARGE_ERROR, 0.2, 0.31, 0.38, 0.44, 0.48, 0.52), 1))
# Tiles stand for an example only if their allowance is at most this many times its own. They may be singular.
AS_SHARP = 4
# An example's largest value has exploded if it has grown this many times, which no scaling that we try explains.
EXPLODES = 2.0**30

# Another algorithm

# In 32 and 64 bits, a random error of up to this many u of the norm is tolerated. Such algorithms lose 3 to 5 bits.
RANDOM_ROUNDINGS = 256
# An element is quiet below this share of the typical deviation, and is then judged as if it had this multiple of it.
QUIET, AS_IF_QUIET = 1 / 4, 2
# Of that, this share may repeat.
QUIET_MAY_REPEAT = 1 / 4
# A few loud elements raise the typical deviation to no more than this many times the median.
LOUDEST = 30
# A deviation of this share of the typical size is no rounding, but a jump, as from another order.
JUMPS = 1 / 4

# A wrong formula, or rounding

# Nearby inputs move by two of the coarsest roundings, or by the first share. The second would show a cut operand.
LEAST_MOVE, LARGE_MOVE = 2.0**-12, 2.0**-6
# The calls on them, while there is doubt. A failure needs the second number.
NEARBY_CALLS = (6, 12, 24, 48)
# The probabilities with which chance may bring further calls, and with which it may fail one result.
SUSPECT, CERTAIN = 0.02, 1e-7
# A value's rounding is new once it has moved by this many steps of its dtype.
MOVES_ENOUGH = 0.4
# The noise runs for the roundings that do not move: at first, and before a failure.
FIXED_RUNS = (4, 16)
# The limit is this share of their mean error, as real roundings are smaller than u, plus so many standard deviations.
FIXED_SHARE, FIXED_DEVIATIONS = 0.55, 2.5
# They count this many times for steps in 32 and 64 bits, as polynomials err more, and for operands that are narrowed.
FIXED_FUNCTIONS, FIXED_OPERANDS = 3, 1.5
# Large random errors pass through curved functions, which makes up to this share of them repeat.
OF_THE_RANDOM = 0.25
# A failure is a wrong formula if the part that repeats is this many times the rest, or the rest is allowed.
MOSTLY_REPEATABLE = 4

# Layers

# A layer that differs does not fail if under this share of what the difference would cause is there, later on,
MADE_UP_FOR = 1 / 4
# or if the difference has under this share of the effect of a random one, as in padded rows.
NO_EFFECT = 1 / 8

# diagnose

# How many times the effect of rounding the inputs an error must be, in norm. A 16-bit float has few bits to lose.
UNSTABLE_IN_16_BITS, UNSTABLE = 4, 64
# An overflow in a lower precision fails if the error is this many times what it would be with no end to the range.
SPOILT_BY_OVERFLOW = 4
# The smallest values are also judged by themselves. They are at least this share of all, and get this much more room.
LEAST_PART, ROOM_FOR_A_PART = 1 / 16, 4
