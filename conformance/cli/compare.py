"""`conformance compare`."""

from pathlib import Path

import click

from conformance.cli import options
from conformance.cli.verdict_command import VerdictCommand, publish


@click.command(cls=VerdictCommand)
@click.argument("kernel")
@click.argument("reference")
@click.option("--dtype", metavar="NAME", help="Convert the float arguments and parameters to this dtype.")
@click.option("--device", metavar="NAME", help="Move PyTorch's tensors and modules there.")
@click.option(
    "--check", multiple=True, metavar="NAME,...", help="Of forward and grad. Default: both, where there are gradients."
)
@click.option(
    "--vary", multiple=True, metavar="NAME,...", help="The arguments to make harder, by name or position; '' for none."
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    type=(str, float, float),
    metavar="NAME LO HI",
    help="Keep an argument inside this interval.",
)
@click.option("--no-layouts", is_flag=True, help="Try no memory layout but the example's.")
@click.option("--replay", metavar="FILE", help="Judge only the inputs that a failure saved.")
@click.option("--baseline", metavar="FILE", help="Known findings. Default: none.")
@click.option("--strict", is_flag=True, help="Unreviewed findings fail too.")
@click.option(
    "--seed", type=int, default=0, metavar="N", help="For the models, the example and the harder inputs. Default: 0."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    metavar="SECONDS",
    help="After this long, a call is a hang. Default: 600.",
)
@click.option(
    "--out", metavar="DIR", help="For results.json, index.html, junit.xml and failing inputs. Default: reports/latest."
)
def compare(
    kernel: str, reference: str, dtype: str | None, device: str | None, check: tuple[str, ...], vary: tuple[str, ...],
    ranges: tuple[tuple[str, float, float], ...], no_layouts: bool, replay: str | None, baseline: str | None,
    strict: bool, seed: int, timeout: float | None, out: str | None,
) -> int:  # fmt: skip
    """Check a kernel against a reference function, with no tolerance to choose.

    KERNEL and REFERENCE are FILE.py or FILE.py:NAME. The reference's file has get_inputs(), which returns an example.
    """
    from conformance.comparing import saved_inputs
    from conformance.comparing.driver import gated
    from conformance.comparing.files import Files, split
    from conformance.comparing.isolated import run_isolated
    from conformance.comparing.options import DEFAULT_TIMEOUT, Options
    from conformance.errors import require_known
    from conformance.files import require_writable
    from conformance.formats import GROUPS
    from conformance.judge.baselines.gate import Gate
    from conformance.runner.project import out_folder

    split(kernel), split(reference)
    require_known("float dtype", [dtype] if dtype else [], (*GROUPS["real"], *GROUPS["small"]))
    if replay:  # The models must be built as they were then.
        seed = saved_inputs.load(Path(replay)).seed
    kept = {"--dtype": dtype, "--device": device, "--check": ",".join(check), "--seed": seed, "--timeout": timeout}
    again = [
        *("conformance", "compare", *("./" * file.startswith("-") + file for file in (kernel, reference))),
        *(f"{flag}={value}" for flag, value in kept.items() if value),
        *[f"--vary={','.join(vary)}"] * bool(vary),
        *(str(word) for bounds in ranges for word in ("--range", *bounds)),
        *["--no-layouts"] * no_layouts,
    ]
    folder, gate = out_folder(out), Gate(Path(baseline) if baseline else None, strict=strict)
    chosen = Options(
        tuple(_names(check)), tuple(map(_key, _names(vary))) if vary else None,
        {_key(name): (low, high) for name, low, high in ranges}, not no_layouts, seed, Path(replay) if replay else None,
        folder / "inputs", " ".join(map(saved_inputs.shell_word, again)),
    )  # fmt: skip
    require_writable(folder)
    outcome = run_isolated(
        Files(kernel, reference, dtype or "", device or "", seed), chosen, timeout or DEFAULT_TIMEOUT
    )
    return publish(gated(outcome, gate, chosen, options.command_line()), folder)


def _names(given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


def _key(name: str) -> int | str:
    return int(name) if name.removeprefix("-").isdecimal() else name
