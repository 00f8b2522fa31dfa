"""What the reports of a diagnosis say: each fault once, and as the user's."""

import re

import numpy as np
import torch
from torch_comparisons import faults, normal

import conformance
from conformance.report.bug import bug_report
from conformance.results import read_run

X = np.random.default_rng(0).standard_normal((4, 8)).astype(np.float32)


def cards(folder):
    """The call that each one on the report's first screen blames."""
    page = (folder / "index.html").read_text().partition("<noscript")[0]
    return [re.search(r"\n  (\w+)[ :]", card.partition("<dt>blame")[2])[1] for card in page.split("<article")[1:]]


def bits_of_the_blamed(result):
    lost = {line.line: line.bits_lost for line in result.diagnosed.losses.lines}
    return [lost[finding.blame[0].line] for finding in faults([result])]


def test_a_fault_in_many_gradients_is_one_card_and_leaves_room_for_another(tmp_path, capsys):
    def loss(a, b, c, d, x):
        first = torch.log(torch.sigmoid(a + b + c + d - 200))
        return first, torch.where(x > 0, torch.sqrt(x), 0)

    results = conformance.diagnose(loss, normal(*[8] * 5), vary=(), out=tmp_path)
    assert len(faults(results)) == 6
    assert cards(tmp_path) == ["sigmoid", "sqrt"]
    assert capsys.readouterr().out.count("\nFAIL ") == 2


def test_two_faults_of_one_output_each_get_their_blame_and_their_cure(tmp_path):
    def both(x, y):
        first = np.log(np.exp(x).sum(-1))
        second = np.log1p(np.exp(y)).sum(-1)
        return first + second

    (result,) = conformance.diagnose(both, (X, X[::-1].copy()), quiet=True, out=tmp_path)
    first, second = (finding for finding in result.findings if finding.kind == "nonfinite")
    assert (first.blame[0].code[:5], second.blame[0].code[:6]) == ("first", "second")
    assert not any(label.startswith("y ") for label in first.cells)
    assert "logsumexp" in first.diagnosis.advice[0]
    assert "logaddexp" in second.diagnosis.advice[0]
    assert cards(tmp_path) == ["exp", "exp"]
    assert min(bits_of_the_blamed(result)) > 6


def test_a_line_whose_rounding_cancels_later_is_charged_with_those_bits():
    def through_a_large_number(x):
        y = x + 2**13
        return y - 2**13

    (result,) = conformance.diagnose(through_a_large_number, (X,), vary=(), quiet=True)
    assert 11 < bits_of_the_blamed(result)[0] < 14


def test_a_nan_of_the_formula_itself_is_the_users_and_wants_no_nan(tmp_path, capsys):
    def entropy(x):
        return np.log(x)

    (result,) = conformance.diagnose(entropy, (X,), vary=(), out=tmp_path)
    report = bug_report(result, result.findings[0], read_run(tmp_path / "results.json").environment)
    assert report.startswith("# entropy in float32: the formula is unstable")
    assert "want" not in report.replace("wanted", "") + capsys.readouterr().out.replace(str(tmp_path), "")
    assert bits_of_the_blamed(result) == [24]
