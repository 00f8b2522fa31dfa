"""The limits that stand for a probability have it."""

from scipy.stats import chi2

from conformance.judge.limits import SURELY_SHARP


def test_stopping_after_more_runs_is_as_sure_as_after_the_first():
    # The chance that an allowance as large as the truth is estimated to be under that share of it.
    chances = [chi2.cdf(runs * share**2, runs) for runs, share in SURELY_SHARP.items()]
    assert max(chances) == chances[0] < 0.04
