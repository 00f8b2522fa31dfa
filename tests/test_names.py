"""One word, one meaning."""

import re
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
