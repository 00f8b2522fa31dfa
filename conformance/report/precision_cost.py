"""What a lower precision costs, in words, for every output format. Nothing here is escaped."""

import re

from conformance.report import compared
from conformance.report.text import amount, columns, counted, listed, shorten
from conformance.results import ERROR_CAP, Check, LayerCost, PrecisionCost, Result, Run

HEADINGS = ("layer", "share of the error", "largest value", "of the range")
LAYERS_SHOWN, _KEPT_LISTED = 5, 6
_BLOCK_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")
# Beyond this factor between the two, the emulation that gave the shares has missed something.
_AGREES = 2


def costs(run: Run) -> list[tuple[Result, PrecisionCost]]:
    return [(result, cost) for result in run.results if result.diagnosed and (cost := result.diagnosed.cost)]


def title(cost: PrecisionCost) -> str:
    return f"In {cost.precision}{', as it is written' if cost.is_as_written else ''}, on the example"


def _percent(share: float) -> str:
    return f"{amount(100 * share)}%" if share >= 1e-5 or not share else "<0.001%"


def _error(size: float) -> str:
    return "NaN or infinite" if size >= ERROR_CAP else f"off by {amount(float(f'{size:.2g}'))}"


def _names(layers: list[str]) -> str:
    """`blocks.{0,1,2}.norm, head`"""
    numbers: dict[tuple[str, ...], list[str]] = {}
    for layer in layers:
        numbers.setdefault(tuple(_BLOCK_NUMBER.split(layer, maxsplit=1)), []).extend(_BLOCK_NUMBER.findall(layer)[:1])
    names = [
        (f"{{{','.join(each)}}}" if len(each) > 1 else "".join(each)).join(parts) for parts, each in numbers.items()
    ]
    return ", ".join(names) if len(names) <= _KEPT_LISTED else listed(names, _KEPT_LISTED, ", ")


def _whole(result: Result, cost: PrecisionCost) -> str:
    name = compared.quantity(result) if result.check == Check.FORWARD else "the output"
    said = f"{name} is {_error(cost.error)}{', relative and in norm' if cost.error < ERROR_CAP else ''}"
    if cost.why_emulated:
        return f"{said}\nemulated, since {cost.why_emulated}"
    if cost.overflow or cost.error / _AGREES <= cost.emulated_error <= cost.error * _AGREES:
        return f"{said}\nfrom a real run"
    return f"{said}\nfrom a real run; in the emulation that gave the shares it is {_error(cost.emulated_error)}"


def _range(cost: PrecisionCost) -> str:
    if cost.overflow:
        unproven = "; only a real run could fail it" if cost.why_emulated else ""
        return f"it overflows, first in {cost.overflow}{unproven}\nthe shares are those of rounding, without that"
    if not (nearest := max(cost.layers, key=lambda layer: layer.largest, default=None)):
        return ""
    if nearest.of_range is None:
        return "each operand is scaled to fit, so none overflows"
    said = f"the largest value is {amount(nearest.largest)}, in layer {nearest.name}"
    if nearest.of_range > 1:
        return f"{said}: beyond the range, but no overflow was seen to spoil the result"
    return f"{said}: {_percent(nearest.of_range)} of the range"


def _advice(cost: PrecisionCost) -> str:
    if cost.kept_error is None:
        if cost.overflow:
            return "no few layers in float32 were found to cure the overflow"
        return "nothing: no few layers in float32 were found to lower the error much" if cost.error else ""
    how = "in the emulation" if cost.why_emulated else "by a real run"
    few = f"{counted(len(cost.keep), 'layer')} in float32, with {cost.kept_work:.0%} of the products' work"
    return f"{few}: {_names(cost.keep)}\nchecked {how}: it is then {_error(cost.kept_error)}"


def rows(result: Result, cost: PrecisionCost) -> list[tuple[str, str]]:
    found = [("error", _whole(result, cost)), ("range", _range(cost)), ("keep", _advice(cost))]
    return [(label, text) for label, text in found if text]


def cells(layer: LayerCost) -> list[str]:
    of_range = "-" if layer.of_range is None else _percent(layer.of_range)
    return [f"{layer.name}  {shorten(layer.code, 60)}".strip(), f"{layer.share:.1%}", amount(layer.largest), of_range]


def _in_reading_order(cost: PrecisionCost) -> list[LayerCost]:
    """The one that overflows, and then those that lose most."""
    return sorted(cost.layers, key=lambda layer: layer.name != cost.overflow)


def table(cost: PrecisionCost) -> list[str]:
    shown = _in_reading_order(cost)[:LAYERS_SHOWN]
    lines = columns([HEADINGS, *map(cells, shown)], left=1) if shown else []
    if rest := len(cost.layers) - len(shown):
        lines.append(f"and {counted(rest, 'more layer')}, with {max(1 - sum(x.share for x in shown), 0):.0%}")
    return [f"  {line}" for line in lines]


def sections(run: Run) -> list[dict[str, object]]:
    """For the HTML report."""
    return [
        {
            "title": title(cost),
            "rows": rows(result, cost),
            "headings": HEADINGS,
            "layers": [(cells(x), x.share, x.name == cost.overflow) for x in _in_reading_order(cost)],
        }
        for result, cost in costs(run)
    ]
