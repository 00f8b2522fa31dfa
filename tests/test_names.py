"""One word, one meaning."""

import re
import tomllib
from collections import defaultdict
from pathlib import Path

import conformance


def test_no_class_name_is_defined_twice():
    package, homes = Path(conformance.__file__).parent, defaultdict(list)
    for path in sorted(package.rglob("*.py")):
        for name in re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE):
            homes[name].append(path.relative_to(package).as_posix())
    assert homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_every_package_is_listed_for_the_wheel():
    root = Path(__file__).parents[1]
    listed = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(root).parts) for path in root.glob("conformance/**/__init__.py")}
    assert found - set(listed) == set()
