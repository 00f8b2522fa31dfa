"""What only this checkout has: short names for the plug-in's options, and a check that its own code is what runs."""

from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent


def pytest_addoption(parser):
    for name in ("backend", "op", "dtype", "check"):
        parser.addoption(
            f"--{name}",
            action="append",
            dest=f"conformance_{name}",
            metavar="NAME",
            help=f"short for --conformance-{name}",
        )


def pytest_configure(config):
    plugin = config.pluginmanager.get_plugin("conformance")
    if plugin is None:
        raise pytest.UsageError('the conformance plug-in is not loaded; install it with `pip install ".[pytest]"`')
    package = Path(plugin.__file__).resolve().parent
    if package != CHECKOUT / "conformance" and (changed := _first_difference(package)):
        pytest.exit(
            f"{changed} differs from the installed copy in {package}, which is the one that would run; "
            'install again, or once with `pip install -e ".[pytest]"`',
            returncode=2,
        )
    plugin.use_own_package()


def _first_difference(package):
    cases = package / "cases" if (package / "cases").is_dir() else package.parent / "cases"
    for ours, theirs, pattern in (
        (CHECKOUT / "conformance", package, "[!.]*.py"),
        (CHECKOUT / "cases", cases, "[!.]*.toml"),
    ):
        for path in sorted(ours.rglob(pattern)):
            installed = theirs / path.relative_to(ours)
            if not installed.is_file() or installed.read_bytes() != path.read_bytes():
                return path.relative_to(CHECKOUT)
    return None
