"""What a reference's graph costs, in elements, and an estimate of that at other sizes."""

import math
from collections import Counter
from collections.abc import Mapping

from conformance.comparing.axes import Size
from conformance.comparing.reference import TracedReference


class Work:
    def __init__(self, reference: TracedReference) -> None:
        self._shapes = Counter(node.shape for node in reference.model.program.nodes if not node.operation.is_view)

    def at(self, sizes: Mapping[Size, int]) -> float:
        """An axis that is a multiple of a size may be that size, flattened with others."""

        def factor(shape: tuple[int, ...], old: int, new: int) -> float:
            times = shape.count(old) or int(new > old and math.prod(shape) % old == 0)
            return float((new / old) ** times)

        return sum(
            count * math.prod(shape) * math.prod(factor(shape, x.value, new) for x, new in sizes.items())
            for shape, count in self._shapes.items()
        )
