"""What is kept of any number of judged points: counts, and the few points that a result has to show."""

from msgspec import field, structs

from conformance.files import Record
from conformance.results import ERROR_CAP, Finding, Status

# The histogram's upper bounds. Its first bin holds the correctly rounded results, and no others.
BOUNDS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 1024.0, 2.0**20, ERROR_CAP)
# Errors are binned as if rounded to three decimals. Millions of them may be a whole number to within 1e-30.
EDGES = tuple(bound + 0.0005 for bound in BOUNDS[1:-1])
WORST = "worst"
# After this many calls that gave no values, a case's other inputs are given up. A hang counts twice.
MAX_STRIKES = 8

# A point's number, and the bytes of each value that the backend gave there, in hexadecimal.
Point = tuple[int, tuple[str, ...]]


class Champion(Record, array_like=True):
    """The point with the greatest score of its kind, then any that it cannot be understood without."""

    score: tuple[float, ...]
    points: tuple[Point, ...]

    def beats(self, other: "Champion") -> bool:
        return (self.score, -self.points[0][0]) > (other.score, -other.points[0][0])


class Ledger(Record, kw_only=True):
    points: int = 0
    not_judged: int = 0
    histogram: list[int] = field(default_factory=lambda: [0] * len(BOUNDS))
    failing: dict[str, int] = field(default_factory=dict)  # by `cell_key`
    champions: dict[str, Champion] = field(default_factory=dict)
    broken_calls: list[Finding] = field(default_factory=list)  # one of each kind
    strikes: int = 0
    missing: str = ""  # why one of the derivatives could not be had
    ended: tuple[Status, str] | None = None  # unsupported or an error, and why

    @property
    def closed(self) -> bool:
        return self.ended is not None or self.strikes >= MAX_STRIKES

    def enter(self, key: str, champion: Champion) -> None:
        if key not in self.champions or champion.beats(self.champions[key]):
            self.champions[key] = champion

    def count_failing(self, key: str, count: int) -> None:
        self.failing[key] = self.failing.get(key, 0) + count

    def note(self, finding: Finding) -> None:
        """The first of a kind is its witness."""
        for position, earlier in enumerate(self.broken_calls):
            if earlier.kind == finding.kind:
                self.broken_calls[position] = structs.replace(earlier, count=earlier.count + finding.count)
                return
        self.broken_calls.append(finding)

    def followed_by(self, later: "Ledger") -> "Ledger":
        both = Ledger(
            points=self.points + later.points,
            not_judged=self.not_judged + later.not_judged,
            histogram=[a + b for a, b in zip(self.histogram, later.histogram, strict=True)],
            failing=dict(self.failing),
            champions=dict(self.champions),
            broken_calls=list(self.broken_calls),
            strikes=self.strikes + later.strikes,
            missing=self.missing or later.missing,
            ended=self.ended or later.ended,
        )
        for key, count in later.failing.items():
            both.count_failing(key, count)
        for key, champion in later.champions.items():
            both.enter(key, champion)
        for finding in later.broken_calls:
            both.note(finding)
        return both


def cell_key(wrt: tuple[int, ...], kind: str, cell: str) -> str:
    return f"{','.join(map(str, wrt))} {kind} {cell}"
