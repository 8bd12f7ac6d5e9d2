"""Timing one command, and checking that it wrote the rows that it owes."""

import gzip
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

STOPWATCH = (sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py")))
RECORD = b'{"type":"RECORD"'


class RunFailed(Exception):
    """A command failed, or wrote the wrong number of rows."""


@dataclass(frozen=True)
class Measurement:
    rows: int
    seconds: float
    server_cpu_seconds: float
    peak_mib: float | None = None
    cpu_seconds: float | None = None


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    # The working directory. Batch files go to `files` below it.
    folder: Path
    rows: int
    # What stdout holds once for each row that is not in a file.
    marker: bytes = RECORD
    stall_seconds: float = 0


def count_marker(stream: BufferedIOBase, marker: bytes) -> int:
    count, carried = 0, b""
    while chunk := stream.read1(1 << 20):
        text = carried + chunk
        count += text.count(marker)
        carried = text[len(text) - len(marker) + 1 :]
        if len(chunk) < 2048:
            # Waking for each line of a slow writer would slow it further.
            time.sleep(0.001)
    return count


def count_file_rows(path: Path) -> int:
    if ".parquet" in path.suffixes:
        return int(pq.read_metadata(path).num_rows)
    if path.suffix == ".arrow":
        return int(pa.ipc.open_file(pa.memory_map(str(path))).read_all().num_rows)
    with gzip.open(path) as lines:
        return count_marker(lines, b"\n")


def run(command: Command, server_cpu: Callable[[], float], *, counted: bool) -> Measurement:
    """One run. Unless it is counted, its stdout is discarded."""
    files, usage, log = (command.folder / name for name in ("files", "usage", "stderr.log"))
    files.mkdir(exist_ok=True)
    server_cpu_before = server_cpu()
    with (
        log.open("wb") as stderr,
        subprocess.Popen(
            [*STOPWATCH, str(usage), *command.arguments],
            cwd=command.folder,
            stdout=subprocess.PIPE if counted else subprocess.DEVNULL,
            stderr=stderr,
        ) as process,
    ):
        rows = 0
        if isinstance(process.stdout, BufferedIOBase):
            time.sleep(command.stall_seconds)
            rows = count_marker(process.stdout, command.marker)
    server_cpu_seconds = server_cpu() - server_cpu_before
    if process.returncode != 0:
        raise RunFailed(f"exit {process.returncode}: {log.read_text()[-1500:]}")
    if counted:
        rows += sum(map(count_file_rows, files.iterdir()))
    shutil.rmtree(files)
    if counted and rows != command.rows:
        raise RunFailed(f"wrote {rows:,} rows, not {command.rows:,}")
    seconds, peak_mib, cpu_seconds = map(float, usage.read_text().split())
    return Measurement(command.rows, seconds, server_cpu_seconds, peak_mib, cpu_seconds)


def median(runs: list[Measurement]) -> Measurement:
    """The run of median time, with the highest memory of them all."""
    middle = sorted(runs, key=lambda each: each.seconds)[len(runs) // 2]
    peak = max((each.peak_mib for each in runs if each.peak_mib), default=None)
    return Measurement(middle.rows, middle.seconds, middle.server_cpu_seconds, peak, middle.cpu_seconds)
