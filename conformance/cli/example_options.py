"""What `compare` and `diagnose` have in common on the command line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from conformance.comparing.options import CompareOptions
    from conformance.judge.baselines.gate import Gate

_OPTIONS = (
    click.option("--inputs", metavar="FILE.py", help="Take get_inputs() from this file, as for an ONNX model."),
    click.option("--dtype", metavar="NAME", help="Convert the float arguments and parameters to this dtype."),
    click.option("--device", metavar="NAME", help="Move PyTorch's tensors and modules there."),
    click.option(
        "--check", multiple=True, metavar="NAME,...",
        help="Of forward and grad. Default: both, where there are gradients.",
    ),
    click.option(
        "--vary", multiple=True, metavar="NAME,...",
        help="The arguments to make harder, by name or position; '' for none.",
    ),
    click.option(
        "--range", "ranges", multiple=True, type=(str, float, float), metavar="NAME LO HI",
        help="Keep an argument inside this interval.",
    ),
    click.option(
        "--precision", metavar="NAME",
        help="What may be rounded to: tf32, float16, bfloat16, int8 or float8_e4m3fn. Default: the code's own dtypes.",
    ),
    click.option("--replay", metavar="FILE", help="Judge only the inputs that a failure saved."),
    click.option("--baseline", metavar="FILE", help="Known findings. Default: none."),
    click.option("--strict", is_flag=True, help="Unreviewed findings, assumptions and lost bits fail too."),
    click.option(
        "--seed", type=int, default=0, metavar="N",
        help="For the models, the example and the harder inputs. Default: 0.",
    ),
    click.option(
        "--out", metavar="DIR",
        help="For results.json, index.html, junit.xml and failing inputs. Default: reports/latest.",
    ),
)  # fmt: skip


def example_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def chosen_from(command: str, targets: Sequence[str], given: dict[str, Any]) -> "tuple[CompareOptions, Gate, Path]":
    """The options, the gate, and the folder for the reports."""
    from conformance.comparing import saved_inputs
    from conformance.comparing.files import split
    from conformance.comparing.options import CompareOptions
    from conformance.errors import require_known
    from conformance.files import require_writable
    from conformance.formats import GROUPS
    from conformance.judge.baselines.gate import Gate
    from conformance.runner.project import out_folder

    for target in targets:
        split(target)
    require_known("float dtype", filter(None, [given["dtype"]]), (*GROUPS["real"], *GROUPS["small"]))
    replay, baseline = (Path(given[key]) if given[key] else None for key in ("replay", "baseline"))
    # In a replay, the models must be built as they were then.
    seed, vary = saved_inputs.load(replay).seed if replay else given["seed"], given["vary"]
    kept = {key: given.get(key) for key in ("inputs", "dtype", "device", "precision", "backend")}
    kept |= {"check": ",".join(given["check"]), "seed": seed}
    again = [
        *("conformance", command, *(f"./{file}" if file.startswith("-") else file for file in targets)),
        *(f"--{key}={value}" for key, value in (kept | {"timeout": given.get("timeout")}).items() if value),
        *([f"--vary={','.join(vary)}"] if vary else []),
        *(str(word) for bounds in given["ranges"] for word in ("--range", *bounds)),
        *(f"--outputs={names}" for names in given.get("outputs", ())),
        *(["--strict"] if given["strict"] else []),
        *(f"--no-{name}" for name in ("layouts", "shapes", "keywords") if given.get(f"no_{name}")),
        *(f"--may-write={names}" for names in given.get("may_write", ())),
    ]
    folder, gate = out_folder(given["out"]), Gate(baseline, strict=given["strict"])
    chosen = CompareOptions(
        tuple(_names(given["check"])), tuple(map(_key, _names(vary))) if vary else None,
        {_key(name): (low, high) for name, low, high in given["ranges"]}, not given.get("no_layouts"), seed, replay,
        folder / "inputs", " ".join(map(saved_inputs.shell_word, again)),
        tuple(map(_key, _names(given["outputs"]))) if given.get("outputs") else None,
        given["precision"], given["strict"], not given.get("no_shapes"), not given.get("no_keywords"),
        tuple(map(_key, _names(given.get("may_write", ())))), given.get("backend"), may_be_gated=True,
    )  # fmt: skip
    require_writable(folder)
    return chosen, gate, folder


def _names(given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


def _key(name: str) -> int | str:
    return int(name) if name.removeprefix("-").isdecimal() else name
