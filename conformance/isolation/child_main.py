"""The script that a child process starts with: `child_main.py MODULE ARGUMENT...`.

It loads the copy of the package that it is part of, which is the parent's. The search path may lead to another.
"""

import os
import runpy
import sys
from importlib.util import module_from_spec, spec_from_file_location


def main() -> None:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = spec_from_file_location("conformance", os.path.join(package, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["conformance"] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
