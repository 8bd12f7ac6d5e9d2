"""A scheduled sync: run after run, each from the last STATE, into one target."""

import random
from contextlib import ExitStack, suppress
from typing import Any

from pymongo.collection import Collection

from support.catalog import Catalog
from support.output import Json, Run
from support.servers import Document
from support.tap import Tap, TapProcess
from support.workload import Workload, assert_mirrors, small_batches


class Job:
    def __init__(self, tap: Tap, catalog: Catalog) -> None:
        self.tap = tap
        self.catalog = catalog
        self.state: Json | None = None
        self.messages: list[Json] = []

    def start(self, **config: Any) -> TapProcess:
        return self.tap.start(config=config, catalog=self.catalog, state=self.state)

    def accept(self, run: Run) -> Run:
        """The target stores every message, those after the last STATE too."""
        self.messages += run.messages
        if run.states:
            self.state = run.state
        return run

    def run(self, code: int | None = 0, **config: Any) -> Run:
        return self.accept(self.start(**config).finish(code))

    def run_and_kill(self, chance: random.Random, **config: Any) -> Run:
        """Kills a run after a random number of messages, or once it falls silent."""
        process = self.start(**config)
        with suppress(TimeoutError):
            for index in range(chance.randrange(2, 40)):
                process.next_message(timeout=0.3 if index else 60)
        run = self.accept(process.kill())
        assert run.code in (0, -9), run.stderr
        return run

    def assert_mirrors(self, *collections: Collection[Document]) -> None:
        for collection in collections:
            assert_mirrors(self.messages, collection)


def log_based(tap: Tap) -> Job:
    """A job that follows every collection."""
    return Job(tap, tap.discover().replicate("LOG_BASED"))


def operations(run: Run, stream: str | None = None) -> list[tuple[str | None, str | None]]:
    return [(row["operation_type"], row["object_id"]) for row in run.rows(stream)]


def sync_under_writes_and_kills(tap: Tap, workloads: list[Workload], seed: int, kills: int = 5) -> None:
    """Kills LOG_BASED runs during the snapshot and the stream, and checks the target at the end."""
    chance = random.Random(seed)
    job = log_based(tap)
    with ExitStack() as writers:
        for workload in workloads:
            writers.enter_context(workload.running())
        for _ in range(kills):
            job.run_and_kill(chance, **small_batches(10))
        job.run()
        for _ in range(kills):
            job.run_and_kill(chance, **(small_batches(3) if chance.random() < 0.5 else {}))
    job.run()
    job.assert_mirrors(*(workload.collection for workload in workloads))
