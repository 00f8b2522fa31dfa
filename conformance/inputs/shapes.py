"""How many shapes a case is tried on. A compiler pays for each one."""

from enum import IntEnum


class Shapes(IntEnum):
    """Each includes the shapes of those before it."""

    PLAINEST = 0
    LONG = 1
    COMMON = 2
    LONGEST = 3
    ALL = 4
