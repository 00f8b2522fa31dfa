"""For an output that holds the indices of an `argmax` or a sort: which indices point at values that tie."""

from dataclasses import dataclass

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.node import Node


@dataclass(frozen=True)
class OrderingOrigin:
    """The ordering whose result an output is cut from, and the steps from there."""

    ordering: Node
    steps: tuple[Node, ...]

    @property
    def keys(self) -> Node:
        return self.ordering.operands[0]

    def lanes(self, array: Array) -> Array:
        """A row for each set of values that is ordered."""
        moved = np.moveaxis(array, self.ordering.params["axis"], -1)
        return moved.reshape(-1, moved.shape[-1])

    def places(self) -> tuple[Array, Array]:
        """The lane of each element of the output, and its place in that lane's result."""
        numbers = np.empty(self.ordering.shape, np.int64)
        moved = np.moveaxis(numbers, self.ordering.params["axis"], -1)
        moved[...] = np.arange(moved.size).reshape(moved.shape)
        for step in self.steps:
            numbers = step.compute([numbers], step.shape).astype(np.int64)
        return np.divmod(numbers.reshape(-1), moved.shape[-1])


def origin_of(output: Node) -> OrderingOrigin | None:
    node, largest = output, np.iinfo(np.int64).max
    steps: list[Node] = []
    while node.fmt.kind == "int" and (node.op == "cast" or (node.operation.is_view and node.op != "broadcast")):
        largest = min(largest, node.fmt.integer_range[1])
        if node.op != "cast":
            steps.insert(0, node)
        node = node.operands[0]
    if not node.operation.orders or not output.size or node.operands[0].shape[node.params["axis"]] - 1 > largest:
        return None
    return OrderingOrigin(node, tuple(steps))


class Ties:
    def __init__(self, origin: OrderingOrigin, keys: Array, floor: float, factor: float) -> None:
        """A key may be off by `factor` times the sum of `floor` and the farthest that a run moved it."""
        self.origin, self._floor, self._factor = origin, floor, factor
        self._keys = origin.lanes(keys).astype(float)
        self._farthest = np.zeros(self._keys.shape)
        # Where the keys depend on an earlier decision, the runs cannot show all that they might be.
        self._is_unknown = np.isnan(self._keys).any(-1)

    def add(self, noisy: Array, smooth: Array) -> None:
        """The keys in a noise run, and in the same run with every decision made as in the exact one."""
        if smooth is not noisy:
            self._is_unknown |= self.origin.lanes(noisy != smooth).any(-1)
        keys = self.origin.lanes(noisy)
        distance = np.where(keys == self._keys, 0, np.abs(keys - self._keys))
        self._is_unknown |= ~np.isfinite(distance).all(-1)
        np.maximum(self._farthest, distance, out=self._farthest)

    def check(self, got: Array, asked: Array) -> tuple[Array, Array]:
        """Of the elements `asked`: which are surely wrong, and which surely tie with the right index."""
        lanes, places = self.origin.places()
        length = self._keys.shape[-1]
        is_index = (got >= 0) & (got < length)
        index = np.where(is_index, got, 0).astype(np.intp)
        is_wrong = (~is_index | _repeats(lanes * length + index, places, is_index))[asked]
        is_known = ~self._is_unknown[lanes[asked]]
        ties = self._may_stand(lanes[asked], index[asked], places[asked])
        return is_wrong | (is_known & ~ties), ~is_wrong & is_known & ties

    def _may_stand(self, lanes: Array, index: Array, places: Array) -> Array:
        """Whether some keys within their limits would put these indices in these places."""
        needed, rows = np.unique(lanes, return_inverse=True)
        limit = self._factor * (self._farthest[needed] + self._floor)
        with np.errstate(all="ignore"):
            low, high = self._keys[needed] - limit, self._keys[needed] + limit
        if self.origin.ordering.op == "argmax":
            return np.asarray(high[rows, index] >= low.max(-1)[rows])
        reaches_up = high[rows, index] >= np.sort(low)[rows, places]
        return np.asarray(reaches_up & (low[rows, index] <= np.sort(high)[rows, places]))


def _repeats(chosen: Array, places: Array, counted: Array) -> Array:
    """Whether another place has chosen the same. A view may show one place twice."""
    _, first, group = np.unique(np.where(counted, chosen, -1), return_index=True, return_inverse=True)
    return np.isin(group, group[places != places[first][group]])
