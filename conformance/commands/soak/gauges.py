"""Cycle time and memory, in a fixed amount of room however long the soak."""

from itertools import pairwise
from math import sqrt
from statistics import median

from conformance.report.soak_summary import Memory, Timing

CYCLES_LISTED = 20

_POINTS = 64
_CYCLES_TO_JUDGE = 16
_TIMES_THE_MEAN, _DEVIATIONS = 3, 4  # an anomaly is beyond both
_SLOWDOWN = 1.5
_MIB_A_QUARTER = 1.0  # a leak adds this much from each quarter of the soak to the next


class Trace:
    """Means of equal stretches, which are joined in pairs when there are too many."""

    def __init__(self) -> None:
        self.points: list[float] = []
        self._stretch, self._filled, self._sum = 1, 0, 0.0

    def add(self, value: float) -> None:
        self._filled, self._sum = self._filled + 1, self._sum + value
        if self._filled == self._stretch:
            self.points.append(self._sum / self._stretch)
            self._filled, self._sum = 0, 0.0
        if len(self.points) == _POINTS:
            self.points = [(a + b) / 2 for a, b in zip(self.points[::2], self.points[1::2], strict=True)]
            self._stretch *= 2

    def quarters(self) -> list[float]:
        """Gives the median of each quarter, or nothing if it is too early to say."""
        count = len(self.points)
        if count < _CYCLES_TO_JUDGE:
            return []
        return [median(self.points[count * n // 4 : count * (n + 1) // 4]) for n in range(4)]

    def rounded(self, digits: int) -> tuple[float, ...]:
        return tuple(round(point, digits) for point in self.points)


class Stopwatch:
    def __init__(self) -> None:
        self._count = self._anomalies = 0
        self._mean = self._squares = self._maximum = 0.0
        self._first_anomalies: list[int] = []
        self._trace = Trace()

    def add(self, cycle: int, seconds: float, *, failed: bool = False) -> bool:
        """Adds a cycle, and says whether it is an anomaly. A failed one is slow from being retried."""
        usual = max(_TIMES_THE_MEAN * self._mean, self._mean + _DEVIATIONS * self._deviation)
        if anomalous := not failed and self._count >= _CYCLES_TO_JUDGE // 2 and seconds > usual:
            self._anomalies += 1
            self._first_anomalies = [*self._first_anomalies, cycle][:CYCLES_LISTED]
        self._count += 1
        step = seconds - self._mean  # Welford's method
        self._mean += step / self._count
        self._squares += step * (seconds - self._mean)
        self._maximum = max(self._maximum, seconds)
        self._trace.add(seconds)
        return anomalous

    @property
    def _deviation(self) -> float:
        return sqrt(self._squares / max(self._count - 1, 1))

    def timing(self) -> Timing | None:
        if not self._count:
            return None
        quarters = self._trace.quarters()
        slowdown = quarters[-1] / quarters[0] if quarters else 1
        return Timing(
            cycles=self._count,
            mean=round(self._mean, 6),
            maximum=round(self._maximum, 6),
            variation=round(self._deviation / self._mean, 4),
            trace=self._trace.rounded(6),
            anomalies=self._anomalies,
            first_anomalies=tuple(self._first_anomalies),
            slowdown=round(slowdown, 2) if slowdown >= _SLOWDOWN else None,
        )


class MemoryGauge:
    """Of one process and those that replace it."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._last = self._peak = self._growth = 0.0
        self._resident, self._grown = Trace(), Trace()

    def add(self, pid: int, mib: float, *, built: bool) -> None:
        if pid == self._pid and not built:
            self._growth += mib - self._last
            self._grown.add(self._growth)
        self._pid, self._last, self._peak = pid, mib, max(self._peak, mib)
        self._resident.add(mib)

    @property
    def knows_growth(self) -> bool:
        return bool(self._grown.points)

    def memory(self) -> Memory:
        steps = [later - earlier for earlier, later in pairwise(self._grown.quarters())]
        leak = bool(steps) and min(steps) >= _MIB_A_QUARTER
        last, peak, growth = (round(mib, 2) for mib in (self._last, self._peak, self._growth))
        return Memory(last, peak, growth, self._resident.rounded(2), leak)


def resident_mib(pid: int) -> float | None:
    import psutil

    try:
        return float(psutil.Process(pid).memory_info().rss) / 2**20 or None  # a dead one has none
    except psutil.Error:
        return None
