"""Other values for an example's masks, of the pattern that they show."""

from collections.abc import Iterator

import numpy as np

from conformance.formats import Array, format_of
from conformance.inputs.draws import Draws
from conformance.inputs.harder import is_mask
from conformance.inputs.integers import shuffled


def is_any_mask(values: Array) -> bool:
    """Of Booleans, of the integers 0 and 1, or of floats."""
    kind = format_of(values.dtype).kind
    if kind == "int":
        return values.ndim > 1 and values.size > 1 and values.min() >= 0 and values.max() == 1
    return values.ndim > 0 and values.size > 1 and (kind == "bool" or is_mask(values))


def other_masks(values: Array, draws: Draws) -> Iterator[tuple[str, Array, str]]:
    """Each with its label, and the property of the example that it lacks."""
    rows, first = values.reshape(-1, length := values.shape[-1]), values.flat[0]
    is_first = rows == first
    other = rows[~is_first][0] if not is_first.all() else np.asarray(not first, values.dtype)
    changes = (is_first[:, 1:] != is_first[:, :-1]).sum(-1)
    if length == 1 or _is_banded(values):
        return
    if (changes <= 1).all():  # padding
        is_left = is_first[:, -1].all() or not is_first[:, 0].all()
        kept, padding = (
            (rows[0, -1], other if rows[0, -1] == first else first) if is_left and changes.any() else (first, other)
        )
        places = np.arange(length)[:: -1 if is_left and changes.any() else 1]
        lengths = draws.integers(1, length - 1, len(rows))
        lengths[1:2] = 1
        new = np.where(places < lengths[:, None], kept, padding).astype(values.dtype)
        yield "with other lengths", new.reshape(values.shape), ""
        if len(rows) > 1 and not (rows == padding).all(-1).any():
            new = np.where(np.arange(len(rows))[:, None] == 1, padding, rows).astype(values.dtype)
            yield "with a whole row masked", new.reshape(values.shape), "masks no whole row"
    else:
        yield "shuffled", rows[:, shuffled(length, draws)].reshape(values.shape), ""


def keep_rows_open(resized: Array, example: Array) -> bool:
    """Gives each row back a value that every row of the example has, so that none is wholly masked. It may fail."""
    values = [x for x in np.unique(example) if (example == x).any(-1).all()]
    if len(values) > resized.shape[-1]:
        return False
    for place, value in zip((0, -1), values, strict=False):
        resized[..., place] = np.where((resized == value).any(-1), resized[..., place], value)
    return all((resized == value).any(-1).all() for value in values)


def _is_banded(values: Array) -> bool:
    """As a causal mask or a window is. A kernel may well be told so in another way."""
    if values.ndim < 2 or values.shape[-2] < 3 or (values == values.flat[0]).all():
        return False
    first = values.reshape(-1, *values.shape[-2:])[0]
    return bool((first[1:, 1:] == first[:-1, :-1]).all() and (first != first[0, 0]).any())
