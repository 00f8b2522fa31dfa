"""Mistakes in `[tool.conformance]` are refused, with the file's name."""

import pytest

from conformance.errors import UsageError
from conformance.runner.request import options_from, resolve


@pytest.fixture
def request_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(text, **given):
        (tmp_path / "pyproject.toml").write_text(text)
        request = resolve(options_from(given))
        request.gate()
        return request

    return make


@pytest.mark.parametrize(
    "heading",
    [
        *("tool.conformence", "tool.op-conformance", "tool.op_conformance", "tool.Conformance", "tool.comformence"),
        *("tools.conformance", "conformance", '"tool.conformance"'),
    ],
)
def test_a_misnamed_section(request_with, heading):
    with pytest.raises(UsageError, match=r"pyproject.toml: \[.*\] is not read; name it \[tool.conformance\]"):
        request_with(f"[{heading}]\nimpl = 'kernels.py'")


@pytest.mark.parametrize(
    "text",
    [
        "[tool.performance]\nprofile = 'fast'",
        "[tool.conformal]\nseed = 1",
        "[tool.api-conformance]\nstrict = true",
        "[tool.conformant]\nrules = []",
        "[project.optional-dependencies]\nconformance = ['op-conformance']",
        "[tool.poetry.group.conformance]\noptional = true",
        "tool = 1",
    ],
)
def test_other_tools_sections_are_left_alone(request_with, text):
    assert request_with(text, backend="numpy").options.profile == "default"


@pytest.mark.parametrize(
    "line",
    ["impl = ''", "impl = ' '", "baseline = ''", "out = ''", "device = ''", "profile = ''", "op = []", "cases = ['']"],
)
def test_an_empty_value(request_with, line):
    with pytest.raises(UsageError, match=rf"pyproject.toml: \[tool.conformance\]: {line.split()[0]} names nothing"):
        request_with(f"[tool.conformance]\n{line}")


@pytest.mark.parametrize(
    "line",
    [
        *("profile = 'stirct'", "max-ulp = -1", "max-ulp = nan", "timeout = 0", "op = 'tahn'", "param = 'axis'"),
        *("baseline = 'absent.toml'", "cases = 'absent.toml'", "replay = 'absent.json'", "backend = 'numpy:jit'"),
    ],
)
def test_a_bad_value_names_the_file_and_the_key(request_with, line):
    with pytest.raises(UsageError, match=rf"pyproject.toml: \[tool.conformance\]: {line.split()[0]}: "):
        request_with(f"[tool.conformance]\n{line}")


def test_a_misspelt_profile_gets_a_hint_in_a_subfolder_too(request_with, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    with pytest.raises(UsageError, match="did you mean strict"):
        request_with("[tool.conformance]\nprofile = 'stirct'")


def test_the_file_is_not_blamed_for_the_command_line(request_with):
    with pytest.raises(UsageError, match=r"^the ULP limit"):
        request_with("[tool.conformance]\nmax-ulp = 1", max_ulp=-1.0)
