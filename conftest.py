"""Short names for the plug-in's options. Only this checkout has them: elsewhere they could collide."""


def pytest_addoption(parser):
    for name in ("backend", "op", "dtype", "check"):
        parser.addoption(
            f"--{name}",
            action="append",
            dest=f"conformance_{name}",
            metavar="NAME",
            help=f"short for --conformance-{name}",
        )
