"""What was asked for by name. If that is not judged, the run is no pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.judge.baselines.coverage import fail_unjudged
from conformance.results import Environment, Result


@dataclass(frozen=True)
class Asked:
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()

    def unmet(self, results: Sequence[Result], *, strict: bool, every_case: bool) -> list[str]:
        """A sentence on each. Without `every_case`, someone chose among the cases, so a name may have no result."""
        sentences = []
        for op in self.ops:
            own = [result for result in results if result.op == op]
            if (own or every_case) and not any(result.was_judged or result.status == "error" for result in own):
                why = next((result.reason for result in own if result.reason), "this command cannot try it")
                sentences.append(f"{op} was named, and is judged nowhere: {why}")
        if strict and every_case:
            had = {name for result in results for name in (result.dtype, result.check)}
            absent = [name for name in (*self.dtypes, *self.checks) if name not in had]
            sentences += [f"{name} was named, and none of the selected ops has it" for name in absent]
        return sentences

    def fail_the_unjudged(self, results: Sequence[Result], environment: Environment) -> None:
        """For `--strict`: on each backend, every combination of the names must have a case that was judged."""
        combinations: dict[tuple[object, ...], list[Result]] = {}
        for result in results:
            # A function in the user's module names its op too.
            info = environment.backends.get(result.backend)
            named = self.ops or (info and info.impl)
            key = (named and result.op, self.dtypes and result.dtype, self.checks and result.check)
            combinations.setdefault((result.backend, result.mode, *key), []).append(result)
        for members in combinations.values():
            if all(result.status == "unsupported" for result in members):
                for result in members:
                    fail_unjudged(result, result.reason, "it was asked for, and --strict is on")
