"""The kinds of input among the points that a case judged."""

from collections.abc import Iterator

import numpy as np

from conformance.judge.ordinary import LABEL, LEAST, MOST, MOST_INTEGER
from conformance.judge.scored import Scored


def kinds_of_input(scored: Scored, label: str) -> Iterator[str]:
    """`label` is the call's. Single values go by the words that the labels of whole arrays have for them."""
    judged = scored.scores.judged
    if not judged.any():
        return
    if isinstance(scored.where, str):
        yield scored.where.partition(", ")[0]
        return
    # Every other call repeats values of the main one, in another layout or form.
    if scored.variant:
        yield label
        return
    for axis in scored.where:
        size, most = np.abs(axis.values[judged]), MOST_INTEGER if axis.of == "integer" else MOST
        kinds = {
            LABEL: (size >= LEAST) & (size <= most),
            "tiny": (size > 0) & (size < LEAST),
            "huge": (size > most) & (size < np.inf),
            "non-finite": ~np.isfinite(size),
        }
        yield from (kind for kind, members in kinds.items() if members.any())
