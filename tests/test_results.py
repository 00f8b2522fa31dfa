"""A check stands in for its name everywhere."""

import msgspec
import pytest

from conformance.errors import UsageError
from conformance.files import toml_value, validate
from conformance.judge.profile import Budget
from conformance.results import Check, Result
from conformance.runner.transcript import Transcript, digest_of, dumps, loads


@pytest.mark.parametrize("name", ["forward", "grad", "jvp", "grad2", "jvp2"])
def test_a_check_is_written_as_its_name(name):
    for write in (repr, ascii, str, format, hash, toml_value, msgspec.json.encode):
        assert write(Check(name)) == write(name)
    assert validate(Check(name), str | list[str]) == name


def test_a_transcript_keeps_its_check():
    result = Result(backend="numpy", mode="eager", op="exp", dtype="float32", check=Check.GRAD, status="pass")
    assert digest_of(loads(dumps(Transcript([], result))).result) == digest_of(result)


def test_a_budget_names_the_check_that_was_meant():
    with pytest.raises(UsageError, match=r"unknown value of checks\[1\]: 'forwad'; did you mean forward,"):
        validate({"checks": ["grad", "forwad"], "ulp": 1}, Budget)
