"""What the spellings of several libraries need."""

from typing import Any

from conformance.backends.spelling import Site, Spelling, Unsupported


def has(site: Site, position: int) -> bool:
    return site.args[position] != "None"


def dimensions(site: Site) -> int:
    """Of an image's space."""
    return len(site.shape) - 2


def each(site: Site, name: str) -> list[int]:
    """A parameter's value along each axis of space."""
    value = site[name]
    return [value] * dimensions(site) if isinstance(value, int) else list(value)


def padding_pairs(site: Site) -> list[tuple[int, int]]:
    """The padding before and after each axis of space."""
    widths: list[Any] = each(site, "padding")
    return [(width, width) if isinstance(width, int) else tuple(width) for width in widths]


def is_evenly_padded(site: Site) -> bool:
    return all(isinstance(width, int) for width in each(site, "padding"))


def is_cut(site: Site) -> bool:
    return min(map(min, padding_pairs(site))) < 0


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def only_with(template: str, **values: object) -> Spelling:
    """For a function that lacks these parameters, and acts as if they had these values."""

    def spell(site: Site) -> str:
        for name, value in values.items():
            require(site[name] == value, f"the library's {site.op} has no {name} but {value!r}")
        return site.fill(template)

    return spell


def to_last(site: Site) -> list[int]:
    """The order of axes that puts the channels last."""
    return [0, *range(2, len(site.shape)), 1]


def from_last(site: Site) -> list[int]:
    return [0, len(site.shape) - 1, *range(1, len(site.shape) - 1)]


def rope_table(site: Site, function: str) -> str:
    """For a library that takes the cosines and sines: a NumPy table, computed in float64."""
    batch, _, positions, width = site.shape
    speeds = f"{site['base']!r} ** (-np.arange(0, {width}, 2) / {width})"
    angles = f"np.outer({site['offset']} + np.arange({positions}), {speeds})"
    return f"np.tile(np.{function}({angles}), ({batch}, 1, 1))"


def has_aligned_corners(site: Site) -> bool:
    """The nearest pixel is the same either way."""
    return bool(site["align_corners"]) and site["method"] != "nearest"
