"""The screen for points that no piece describes: pairs, steps, and whatever oscillates fast."""

from collections.abc import Sequence

import numpy as np

from conformance.runner.sweep.docket import Docket, select
from conformance.runner.sweep.subject import Outputs


def screen_pointwise(start: int, stop: int, members: Sequence[tuple[Docket, Outputs]]) -> None:
    for docket, outputs in members:
        docket.add(np.arange(start, stop), select(outputs, np.arange(stop - start)))
