"""Judges every input. docs/sweep.md says how.

`driver` deals out `chunk`s of a `domain`. In a chunk, `pieces`, `screen` and `pointwise` settle nearly all points, and
the rest wait in the `exact_queue` for the judge of a run. What comes back is a tally, and `conclusion` makes a result
of the merged tallies. `upgrade` keeps what still holds of another release's `checkpoint`, by its `conditions`.
"""
