"""Judges every input. docs/concepts/oracle.md says how.

`driver` deals out `chunk`s of a `domain`. In a chunk, `screen` settles nearly all points of the stretches that `pieces`
describes, and `pointwise` nearly all others. Their inner loops are in `tiles` and `bins`, and again in `loops` for
Numba. The remaining points wait in the `exact_queue` for the judge of a run. What comes back is a tally, and
`conclusion` makes a result of the merged tallies. `upgrade` keeps what still holds of another release's `checkpoint`,
by its `conditions`.
"""
