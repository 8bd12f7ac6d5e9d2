"""Times the tap beside its peers on a throwaway server, and prints Markdown tables.

Exits 1 when a command fails or writes the wrong number of rows. A missed target is only reported.
"""

import shlex
import signal
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from benches import report
from benches.cases import CASES, Case
from benches.jobs import Job
from benches.lab import Lab, Route
from benches.measure import Measurement, RunFailed
from benches.shapes import SHAPES
from benches.taps import TapJob, Task


def parse_arguments() -> tuple[Namespace, list[Case]]:
    parser = ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a name, group or glob: tls, idle, 'scan/*/object'")
    add("--list", action="store_true", help="print the names of the cases")
    add("--scale", type=float, default=1.0, help="multiply the data's size; targets assume 1")
    add("--runs", type=int, default=3, help="timed runs of each fast command (default 3)")
    add("--no-peers", action="store_true", help="run only this tap")
    add("--data", type=Path, metavar="DIR", help="keep the generated data there for later runs")
    add("--serve", action="store_true", help="time nothing: print each case's command and wait")
    options = parser.parse_args()
    if not (options.scale > 0 and options.runs > 0):
        parser.error("--scale and --runs must be above 0")

    def matches(case: Case, pattern: str) -> bool:
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.name, f"{pattern}/*")

    for pattern in options.cases:
        if not any(matches(case, pattern) for case in CASES):
            parser.error(f"no case matches {pattern!r}; --list names them")
    patterns = options.cases or ["*"]
    return options, [case for case in CASES if any(matches(case, each) for each in patterns)]


def write_backlog(lab: Lab, jobs: Sequence[Job]) -> None:
    """Each tap takes its bookmark, and then the events that they all read are written."""
    readers = [job for job in jobs if isinstance(job, TapJob) and job.task is Task.CHANGES]
    if readers:
        print("Writing the backlog of changes", file=sys.stderr)
        lab.backlog.write_documents()
        for reader in readers:
            reader.take_state(lab)
        lab.backlog.write_events()


def serve(lab: Lab, cases: Sequence[Case]) -> None:
    for case in cases:
        print(f"# {case.name}\n{shlex.join(case.job.command(lab).arguments)}")
    print(f"# Serving {lab.uri(Route.DIRECT)} until interrupted", flush=True)
    with suppress(KeyboardInterrupt):
        signal.pause()


def measure(lab: Lab, jobs: Sequence[Job], runs: int) -> dict[Job, Measurement]:
    """The results of the jobs that succeed."""
    results = {}
    for number, job in enumerate(jobs, 1):
        print(f"[{number}/{len(jobs)}] {job.label}: ", end="", file=sys.stderr, flush=True)
        try:
            result = results[job] = job.measure(lab, runs)
            memory = f", {result.peak_mib:.0f} MiB" if result.peak_mib else ""
            print(f"{result.seconds:.2f} s{memory}", file=sys.stderr)
        except RunFailed as failure:
            print(f"FAILED, {failure}", file=sys.stderr)
    return results


def main() -> int:
    options, cases = parse_arguments()
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0
    jobs = list(dict.fromkeys(job for case in cases for job in case.jobs))
    if options.no_peers or options.serve:
        jobs = [job for job in jobs if not job.is_peer]
    shapes = [name for name in SHAPES if any(job.data == name for job in jobs)]
    # Either signal must stop the server cleanly, as its data may be kept.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tap-mongodb-bench-")))
        data = (options.data or folder).absolute() / f"scale-{options.scale:g}"
        lab = Lab(stack, folder, data, shapes, options.scale)
        write_backlog(lab, jobs)
        lab.settle()
        if options.serve:
            serve(lab, cases)
            return 0
        results = measure(lab, jobs, options.runs)
        version = lab.server.client.server_info()["version"]
    print(f"{report.hardware()}, shared with MongoDB {version}. Scale {options.scale:g}.\n")
    print(report.markdown(cases, results))
    for job in jobs:
        if job not in results:
            print(f"\n**Failed**: {job.label}.")
    return 0 if len(results) == len(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
