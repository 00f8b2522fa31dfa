"""Source text for calls that write their result into an array: in place, or through `out`."""

from collections.abc import Sequence

from conformance.backends.spelling import Spelling, Unsupported, Vocabulary

WAYS = ("in-place", "out")


def writing_call(way: str, spelling: Spelling, names: Sequence[str], words: Vocabulary) -> str:
    """An expression for the array that was written to. For `out`, the last name is an array of twice the length."""
    if not words.copy:
        raise Unsupported("the library's functions do not write into an array")
    if not isinstance(spelling, str) or "{" in spelling:
        raise Unsupported("the op is not one plain function of the library")
    if way == "out":
        # Every other element, since a library writes to a view by another path.
        call, target = f"{spelling}({', '.join(names[:-1])}, out=a)", words.copy.format(names[-1]) + "[::2]"
    else:
        own = words.in_place(spelling, names[1:]) if words.in_place else None
        call, target = own or f"{spelling}({', '.join(['a', *names[1:]])}, out=a)", words.copy.format(names[0])
    return f"(lambda a: ({call}, a)[1])({target})"
