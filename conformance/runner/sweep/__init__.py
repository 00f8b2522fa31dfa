"""Judges every input. docs/sweep.md says how.

`driver` deals out `chunk`s of a `domain`. In a chunk, `pieces`, `screen` and `pointwise` settle nearly all
points, and the rest go on the `docket` of the judge that a sampled run uses. What comes back is a `ledger`,
of which `verdict` makes a result. `upgrade` keeps what still holds of another release's `checkpoint`, by its `terms`.
"""
