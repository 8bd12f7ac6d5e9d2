"""The results as Markdown."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benches.cases import Case
from benches.measure import Measurement
from benches.targets import Results, Verdict

FIGURES = ("Rows", "Seconds", "Peak MiB", "CPU s", "Server CPU s")
MARKS = {True: "met: ", False: "**missed**: ", None: ""}


def hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB"


def verdicts(case: Case, results: Results) -> list[Verdict]:
    """Of the targets whose jobs have all been measured."""
    return [
        target.judge(results[case.job], results)
        for target in case.targets
        if all(job in results for job in (case.job, *target.jobs))
    ]


def figures(result: Measurement) -> list[str]:
    return [
        f"{result.rows:,}",
        f"{result.seconds:.2f}",
        "" if result.peak_mib is None else f"{result.peak_mib:.0f}",
        "" if result.cpu_seconds is None else f"{result.cpu_seconds:.2f}",
        f"{result.server_cpu_seconds:.2f}",
    ]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["--:" if title in FIGURES else "---" for title in header]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def markdown(cases: Sequence[Case], results: Results) -> str:
    ours = [
        [
            f"`{case.name}`",
            *figures(results[case.job]),
            "<br>".join(MARKS[each.holds] + each.text for each in verdicts(case, results)),
        ]
        for case in cases
        if case.job in results
    ]
    own_jobs = {case.job for case in cases}
    others = sorted([job.label, *figures(results[job])] for job in results if job not in own_jobs)
    outcomes = [each.holds for case in cases for each in verdicts(case, results)]
    sections = [table(("Case", *FIGURES, "Ratios and targets"), ours)]
    if others:
        sections.append(table(("Compared with", *FIGURES), others))
    sections.append(f"Targets: {outcomes.count(True)} met, {outcomes.count(False)} missed.")
    return "\n\n".join(sections)
