"""A call with other sizes or options, as a test that the user can paste."""

from conformance.comparing.calls import Setting
from conformance.formats import Array, format_of
from conformance.inputs.harder import Variant

_MOST_WRITTEN_OUT = 32
_DRAWN = {
    "torch": "torch.randn({shape}, dtype=torch.{dtype}{rest})",
    "jax": 'jax.random.normal(jax.random.key({at}), {shape}, "{dtype}")',
    "numpy": 'np.random.default_rng({at}).standard_normal({shape}).astype("{dtype}")',
}
_WRITTEN_OUT = {
    "torch": "torch.tensor({values}, dtype=torch.{dtype}{rest})",
    "jax": 'jax.numpy.array({values}, "{dtype}")',
    "numpy": 'np.array({values}, "{dtype}")',
}


def _is_normal(x: Array) -> bool:
    """Near enough to what `randn` gives."""
    if (fmt := format_of(x.dtype)).kind != "float" or fmt.bits <= 8:
        return False
    values = fmt.widen(x)
    return x.size > 1 and 0.5 < values.std() < 2 and abs(values.mean()) < 0.5


def _array(setting: Setting, at: int, values: Array) -> str | None:
    leaf, library = setting.example.leaves[at], setting.example.library.name
    rest = f', device="{device}"' if (device := str(getattr(leaf.original, "device", "cpu"))) != "cpu" else ""
    rest += ", requires_grad=True" if leaf.has_gradient else ""
    words = {"at": at, "shape": values.shape, "dtype": values.dtype.name, "rest": rest}
    if _is_normal(leaf.values) and not setting.domains.shows_any(at):
        return _DRAWN[library].format(**words)
    listed = format_of(values.dtype).widen(values).tolist() if values.size <= _MOST_WRITTEN_OUT else "inf"
    return (
        None if "inf" in (text := str(listed)) or "nan" in text else _WRITTEN_OUT[library].format(values=text, **words)
    )


def test_to_paste(setting: Setting, variant: Variant) -> str:
    """Empty if an argument cannot be written in a few words. The saved inputs always serve."""
    example, options = setting.example, setting.options
    if not (variant.is_resized or variant.settings):
        return ""
    call = example.call(variant.changed, variant.settings)
    arrays = [_array(setting, at, x) for at, x in enumerate(call.values) if call.leaves[at].argument]
    assert call.arguments
    args, kwargs = call.arguments([_Code(text or "") for text in arrays])
    if None in arrays or not all(isinstance(x, _Code | int | float | str | None) for x in (*args, *kwargs.values())):
        return ""
    kept = {
        "check": options.checks,
        "outputs": options.outputs,
        "precision": options.precision,
        "may_write": options.may_write,
        "backend": options.backend,
    }
    rest = [*([repr(kwargs)] if kwargs else []), *(f"{key}={value!r}" for key, value in kept.items() if value)]
    lines = [
        f"def test_{setting.name.replace('.', '_')}():",
        *(["    torch.manual_seed(0)"] if example.library.name == "torch" else []),
        "    args = (",
        *(f"        {each!r}," for each in args),
        "    )",
        f"    conformance.assert_matches({', '.join(['kernel', 'reference', 'args', *rest, 'shapes=False'])})",
    ]
    return "\n".join(lines)


class _Code(str):
    def __repr__(self) -> str:
        return str(self)
