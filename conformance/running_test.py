"""What the pytest plug-in tells `assert_matches`. Pytest loads it in every project, so it imports nothing of ours."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar


@dataclass
class RunningTest:
    name: str
    out: Path | None = None  # the folder of the whole run's report, if there is to be one
    baseline: Path | None = None  # for the calls that name none
    calls: int = 0
    ended: int = 0  # those of its calls that gave a result
    runs: list[str] = field(default_factory=list)  # of its calls, as JSON, until the plug-in takes them

    current: ClassVar["RunningTest | None"] = None
