"""Keeps harder inputs within the domains that the example shows, and says of others what they take for granted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.formats import Array, format_of
from conformance.inputs.domains import ShownDomain, domains_of
from conformance.inputs.harder import Cotangents, Variant, Varied, inner_bounds


class ShownDomains:
    def __init__(self, arrays: Sequence[Varied]) -> None:
        self._arrays = {array.position: array for array in arrays}
        self._domains = {
            array.position: domains_of((fmt := format_of(array.values.dtype)).widen(array.values), fmt)
            for array in arrays
        }

    def _broken(self, position: int, values: Array) -> list[ShownDomain]:
        fmt = format_of(values.dtype)
        with np.errstate(all="ignore"):
            return [each for each in self._domains.get(position, ()) if not each.holds(fmt.widen(values), fmt)]

    def keeps(self, position: int, values: Array) -> bool:
        return not self._broken(position, values)

    def shows_any(self, position: int) -> bool:
        return bool(self._domains.get(position))

    def restored(self, position: int, values: Array, otherwise: Array) -> Array:
        """Near values that have all the example's properties."""
        if not self._broken(position, values):
            return values
        array, fmt = self._arrays[position], format_of(values.dtype)
        new, spare = fmt.widen(values), fmt.widen(otherwise)
        with np.errstate(all="ignore"):
            for domain in self._domains[position]:
                new = domain.restore(new, spare)
            new = fmt.array(np.clip(new, *inner_bounds(array.bounds, fmt)) if array.bounds else new)
        return otherwise if self._broken(position, new) else new

    def variants_for(self, variant: Variant) -> Iterator[Variant]:
        """One that keeps the domains, if any is left of it, and then one that breaks them."""
        broken = [(at, each) for at, values in variant.changed.items() for each in self._broken(at, values)]
        if not broken:
            yield replace(variant, leaves=self._left_range(variant))
            return
        restored = {at: self.restored(at, values, self._arrays[at].values) for at, values in variant.changed.items()}
        changed = {at: values for at, values in restored.items() if self._differs(at, values)}
        if changed or variant.cotangents is not Cotangents.USUAL:
            yield replace(kept := replace(variant, changed=changed), leaves=self._left_range(kept))
        at, domain = broken[0]
        assumption = f"{self._arrays[at].name} {domain.words}"
        yield replace(variant, label=f"{variant.label}, outside the example's domain", breaks=assumption)

    def _differs(self, position: int, values: Array) -> bool:
        """By more than scaling it there and back would round."""
        fmt, example = format_of(values.dtype), self._arrays[position].values
        return not np.allclose(fmt.widen(values), fmt.widen(example), 4 * fmt.eps, 0, equal_nan=True)

    def _left_range(self, variant: Variant) -> str:
        """A range that may be chance, as that of `rand` is, and that the variant leaves."""
        for at, values in variant.changed.items():
            if at in self._arrays and (fmt := format_of(values.dtype)).kind == "float":
                old, new = (fmt.widen(each) for each in (self._arrays[at].values, values))
                for words, low, high in (("is from 0 to 1", 0, 1), ("is negative", -np.inf, 0)):
                    if low <= old.min() <= old.max() <= high and not low <= new.min() <= new.max() <= high:
                        return f"{self._arrays[at].name} {words}"
        return ""
