"""The things that are timed. Equal jobs are measured once, however many cases name them."""

import os
import sys
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from support.tools import tool

from benches.lab import Lab, Route
from benches.load import Client
from benches.measure import Command, Measurement, median, run
from benches.shapes import BACKLOG, SHAPES, Shape


@dataclass(frozen=True)
class Job(ABC):
    data: str
    route: Route = Route.DIRECT

    @property
    def shape(self) -> Shape:
        return BACKLOG if self.data == BACKLOG.name else SHAPES[self.data]

    @property
    @abstractmethod
    def program(self) -> str:
        """What runs, as the report names it."""

    @property
    def label(self) -> str:
        route = "" if self.route is Route.DIRECT else f", {self.route}"
        return f"{self.program} on {self.data}{route}"

    @property
    def is_peer(self) -> bool:
        return True

    @abstractmethod
    def measure(self, lab: Lab, runs: int) -> Measurement: ...


@dataclass(frozen=True)
class ProcessJob(Job):
    @property
    def is_slow(self) -> bool:
        return False

    @abstractmethod
    def command(self, lab: Lab) -> Command: ...

    def folder(self, lab: Lab) -> Path:
        name = "".join(letter if letter.isalnum() else "_" for letter in self.label)
        (lab.folder / name).mkdir(exist_ok=True)
        return lab.folder / name

    def measure(self, lab: Lab, runs: int) -> Measurement:
        """A counted run warms the server up for the timed ones. A slow job has only that one."""
        once = partial(run, self.command(lab), partial(lab.server_cpu_seconds, self.route))
        counted = once(counted=True)
        return counted if self.is_slow else median([once(counted=False) for _ in range(runs)])


@dataclass(frozen=True)
class Mongodump(ProcessJob):
    @property
    def program(self) -> str:
        return "mongodump"

    def command(self, lab: Lab) -> Command:
        shape = self.shape
        arguments = [str(tool("mongo-tools", "mongodump")), "--archive"]
        arguments += ["--uri", lab.uri(self.route), "--db", shape.database]
        rows = shape.rows_each(lab.scale) * len(shape.collection_names(lab.scale))
        return Command(arguments, self.folder(lab), rows, marker=b"\x07_id\x00")


@dataclass(frozen=True)
class PyMongoArrow(ProcessJob):
    output: str = "arrow"

    @property
    def program(self) -> str:
        return f"pymongoarrow ({self.output})"

    @property
    def is_slow(self) -> bool:
        return True

    def command(self, lab: Lab) -> Command:
        arguments = [sys.executable, "-I", str(Path(__file__).with_name("arrow_peer.py"))]
        arguments += [lab.uri(self.route), self.shape.database, self.data]
        arguments += [f"files/all.{self.output}"]
        return Command(arguments, self.folder(lab), self.shape.rows_each(lab.scale))


@dataclass(frozen=True)
class Floor(Job):
    """The server's limit: raw batches in `_id` order, a cursor a core, fetched and dropped.

    It runs in this process, so it pays for no start-up and no connection.
    """

    @property
    def program(self) -> str:
        return "server floor"

    def measure(self, lab: Lab, runs: int) -> Measurement:
        cursors = min(4, os.cpu_count() or 1)
        rows = self.shape.rows_each(lab.scale)
        names = self.shape.collection_names(lab.scale)
        with Client(lab.uri(self.route)) as client, ThreadPoolExecutor(cursors) as pool:
            database = client[self.shape.database]
            splits: list[Any] = []
            if len(names) == 1:
                for part in range(1, cursors):
                    keys = database[self.data].find({}, {"_id": 1}).sort("_id")
                    splits.append(keys[rows * part // cursors]["_id"])
            ranges = [(name, *ends) for name in names for ends in pairwise([None, *splits, None])]

            def fetch(part: tuple[str, Any, Any]) -> None:
                name, low, high = part
                bounds = {op: key for op, key in (("$gte", low), ("$lt", high)) if key is not None}
                query = {"_id": bounds} if bounds else {}
                for _ in database[name].find_raw_batches(query, sort=[("_id", 1)]):
                    pass

            def once() -> Measurement:
                cpu_before, start = lab.server_cpu_seconds(self.route), time.perf_counter()
                list(pool.map(fetch, ranges))
                seconds = time.perf_counter() - start
                cpu = lab.server_cpu_seconds(self.route) - cpu_before
                return Measurement(rows * len(names), seconds, cpu)

            once()
            return median([once() for _ in range(runs)])
