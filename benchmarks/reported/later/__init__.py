"""The held-out set: twenty bugs in the order that searches of issue trackers gave them.

A result was skipped only if it stated no cause, was no wrong result or stray access of a kernel, could not be
re-created on a CPU, or was in the first set. Where a report shows a call that passes, the example is that call, with
large sizes cut down to smaller round ones. Where every call is wrong, the example is also the trigger.
"""


def require(condition, message):
    if not condition:
        raise ValueError(message)
