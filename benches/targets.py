"""What a case is held to. Times are compared only with jobs of the same run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from benches.jobs import Job
from benches.measure import Measurement

Results = Mapping[Job, Measurement]


@dataclass(frozen=True)
class Verdict:
    text: str
    # None for a comparison that is only reported.
    holds: bool | None


class Target(ABC):
    @property
    def jobs(self) -> tuple[Job, ...]:
        """The jobs that must be measured to judge it."""
        return ()

    @abstractmethod
    def judge(self, ours: Measurement, results: Results) -> Verdict: ...


@dataclass(frozen=True)
class Memory(Target):
    mib: int

    def judge(self, ours: Measurement, results: Results) -> Verdict:
        return Verdict(f"≤ {self.mib} MiB", ours.peak_mib is not None and ours.peak_mib <= self.mib)


@dataclass(frozen=True)
class Under(Target):
    seconds: float

    def judge(self, ours: Measurement, results: Results) -> Verdict:
        return Verdict(f"< {self.seconds:g} s", ours.seconds < self.seconds)


@dataclass(frozen=True)
class Comparison(Target):
    other: Job
    limit: float | None = None

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.other,)


class Faster(Comparison):
    """At least `limit` times as fast as the other job."""

    def judge(self, ours: Measurement, results: Results) -> Verdict:
        ratio = results[self.other].seconds / ours.seconds
        text = f"{ratio:.1f}× as fast as {self.other.program}"
        if self.limit is None:
            return Verdict(text, None)
        return Verdict(f"{text} (≥ {self.limit:g})", ratio >= self.limit)


class Within(Comparison):
    """At most `limit` times the other job's time."""

    def judge(self, ours: Measurement, results: Results) -> Verdict:
        ratio = ours.seconds / results[self.other].seconds
        text = f"{ratio:.2f}× the time of {self.other.program}"
        if self.limit is None:
            return Verdict(text, None)
        return Verdict(f"{text} (≤ {self.limit:g})", ratio <= self.limit)


@dataclass(frozen=True)
class Either(Target):
    first: Target
    second: Target

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.first.jobs + self.second.jobs

    def judge(self, ours: Measurement, results: Results) -> Verdict:
        first, second = self.first.judge(ours, results), self.second.judge(ours, results)
        return Verdict(f"{first.text} or {second.text}", bool(first.holds or second.holds))
