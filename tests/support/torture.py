"""Seeded rounds of random writes and random faults; after each, the target must equal the source.

A round's seed fixes its scenario, writes and faults, though not how they interleave.
"""

import argparse
import random
import shlex
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, cycle
from pathlib import Path

from bson import ObjectId

from support.faults import kill_cursors
from support.job import Job
from support.output import Json
from support.proxy import Effect, Refusal, WireProxy
from support.servers import Deployment, ReplicaSet, ShardedCluster
from support.simulated import CosmosDb, DocumentDb
from support.tap import Tap, TapProcess
from support.workload import Workload, Writes, mixed_id, small_batches

SOURCES = ("replica set", "documentdb", "documentdb without tokens", "cosmos", "three nodes", "shards")
METHODS = ("LOG_BASED", "INCREMENTAL", "FULL_TABLE", "custom key", "LOG_BASED")
OUTPUTS = ("record", "jsonl", "arrow", "parquet", "record", "jsonl", "record")
ENDINGS = ("kill", "kill", "signal", "closed stdout", "stalled stdout", "full disk")
TROUBLED_RUNS = 5


@dataclass(frozen=True)
class Scenario:
    source: str
    method: str
    output: str

    @staticmethod
    def of(seed: int) -> "Scenario":
        """The three lengths share no factor, so 210 seeds in a row cover every combination."""
        return Scenario(*(choices[seed % len(choices)] for choices in (SOURCES, METHODS, OUTPUTS)))


class Torture(ExitStack):
    """Starts each kind of deployment when a round first needs it, and counts the faults."""

    def __init__(self) -> None:
        super().__init__()
        self.faults: Counter[str] = Counter()
        self._deployment = cache(self._deploy)

    def play(self, seed: int, scenario: Scenario | None = None) -> None:
        scenario = scenario or Scenario.of(seed)
        server = self._deployment(scenario.source if scenario.source in ("three nodes", "shards") else "one node")
        with Round(seed, scenario, server, self.faults) as game:
            game.play()

    def _deploy(self, kind: str) -> Deployment:
        server = ShardedCluster() if kind == "shards" else ReplicaSet(3 if kind == "three nodes" else 1)
        return self.enter_context(server)


class Round(ExitStack):
    def __init__(self, seed: int, scenario: Scenario, server: Deployment, faults: Counter[str]) -> None:
        super().__init__()
        self.scenario = scenario
        self.server = server
        self.faults = faults
        self.chance = random.Random(seed)
        self.db = server.client[f"torture_{seed}"]
        self.callback(server.client.drop_database, self.db.name)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tap-mongodb-torture-")))
        self.proxy = self._start_proxy()
        self.migration = threading.Lock()
        self.destinations = cycle(reversed(ShardedCluster.SHARDS))
        self.tap = Tap(self.folder, self._config())
        self.callback(self.tap.close)

    def play(self) -> None:
        workloads = [self._fill(name) for name in ("a", "b")]
        method = self.scenario.method
        key = "at" if method == "custom key" else None
        job = Job(self.tap, self.tap.discover().replicate("INCREMENTAL" if key else method, key=key))
        with ExitStack() as writers:
            # A resumed FULL_TABLE promises nothing about writes behind its position.
            for workload in workloads if method != "FULL_TABLE" else []:
                writers.enter_context(workload.running(pause=0.02))
            for index in range(TROUBLED_RUNS):
                with self._proxy_faults():
                    self._troubled_run(job, fail_over=index == 1 and self.scenario.source == "three nodes")
        with self._proxy_faults():
            job.run()
        if key or method == "INCREMENTAL":
            # That run may only have finished an interrupted one.
            job.run()
        job.assert_mirrors(*(workload.collection for workload in workloads))

    def _start_proxy(self) -> WireProxy | None:
        source = self.scenario.source
        if source == "three nodes":
            return None
        proxy: WireProxy
        if source.startswith("documentdb"):
            proxy = DocumentDb(self.server, post_batch_tokens=source == "documentdb", cursor_limit=1000)
        else:
            proxy = CosmosDb(self.server) if source == "cosmos" else WireProxy(self.server.port)
        proxy.batch_limit = self.chance.choice([5, 10, 20])
        return self.enter_context(proxy)

    def _config(self) -> Json:
        config: Json = {
            "mongodb_connection_string": self.proxy.uri if self.proxy else self.server.uri,
            "database": self.db.name,
            "allow_modify_change_streams": True,
            "change_stream_idle_seconds": 1,
            "read_timeout_seconds": 2,
            "max_parallel_reads": self.chance.choice([1, 2, 4]),
            "document_layout": self.chance.choice(["object", "columns"]),
            "scan_order": self.chance.choice(["id", "id", "id", "natural"]),
        }
        if self.scenario.output != "record":
            config |= small_batches(self.chance.choice([7, 30]), self.scenario.output)
        return config

    def _fill(self, name: str) -> Workload:
        writes: Writes = "inserts" if self.scenario.method == "INCREMENTAL" else "upserts"
        if self.scenario.method == "LOG_BASED" and self.scenario.source != "cosmos":
            writes = "all"
        if isinstance(self.server, ShardedCluster) and name == "a":
            self.server.shard(f"{self.db.name}.a", {"_id": 1}, {"_id": ""})
        workload = Workload(
            self.db[name], self.chance.randrange(2**32), writes, mixed_id if name == "a" else lambda _: ObjectId()
        )
        workload.fill(self.chance.randrange(150, 300))
        if self.chance.random() < 0.7:
            workload.collection.create_index("at")
        return workload

    @contextmanager
    def _proxy_faults(self) -> Iterator[None]:
        """Sets a few faults, each a random number of commands ahead, and counts those that strike."""
        if self.proxy is None:
            yield
            return
        effects: list[tuple[str, Effect, int]] = [
            ("dropped connection", "drop", 6),
            ("silent connection", "silence", 1),
            ("throttle", Refusal(16500, "RetryAfterMs=5"), 4),
            ("not primary", Refusal(11602, "InterruptedDueToReplStateChange"), 2),
            ("lost cursor", partial(kill_cursors, self.server.client, self.db.name), 5),
        ]
        if isinstance(self.server, ShardedCluster):
            effects.append(("chunk migration", self._migrate, 2))
        armed = []
        for name, effect, _ in self.chance.choices(effects, [weight for *_, weight in effects], k=4):
            commands = ["getMore"] if callable(effect) else ["getMore", "find", "aggregate"]
            armed.append((name, self.proxy.inject(commands, effect, skip=self.chance.randrange(8))))
        yield
        self.proxy.clear_faults()
        self.faults.update(name for name, fault in armed if fault.fired)

    def _migrate(self) -> None:
        with self.migration:
            to = next(self.destinations)
            self.server.client.admin.command(
                "moveChunk", f"{self.db.name}.a", find={"_id": 0}, to=to, _waitForDelete=True
            )

    def _troubled_run(self, job: Job, fail_over: bool) -> None:
        ending = self.chance.choice(ENDINGS)
        if ending == "full disk" and self.scenario.output != "record":
            self._run_on_a_full_disk(job)
            return
        process = job.start()
        if fail_over:
            self._fail_over()
        with suppress(TimeoutError):
            for index in range(self.chance.randrange(1, 200 if self.scenario.output == "record" else 20)):
                process.next_message(timeout=0.5 if index else 60)
        struck, codes = self._end(process, ending)
        run = job.accept(process.finish(code=None))
        assert run.code in (0, *codes), f"exit {run.code} after {struck}:\n{run.stderr}"
        if run.code != 0 or struck == "stalled stdout":
            self.faults[struck] += 1

    def _end(self, process: TapProcess, ending: str) -> tuple[str, tuple[int, ...]]:
        """Strikes a running tap. Gives the fault's name, and the exit codes that may follow."""
        if ending == "signal":
            number = self.chance.choice([signal.SIGINT, signal.SIGTERM])
            process.process.send_signal(number)
            return ending, (128 + number,)
        if ending == "closed stdout":
            process.close_stdout()
            return ending, (1,)
        if ending == "stalled stdout" and process.process.poll() is None:
            time.sleep(0.3)
            return ending, ()
        process.process.kill()
        return "kill", (-signal.SIGKILL,)

    def _run_on_a_full_disk(self, job: Job) -> None:
        """A limit on the size of files stands in for the disk: a write past it fails alike."""
        wrapper = self.folder / "on-a-full-disk"
        blocks = self.chance.choice([1, 2, 8])
        binary = shlex.quote(str(self.tap.binary))
        wrapper.write_text(f"#!/bin/sh\ntrap '' XFSZ\nulimit -f {blocks}\nexec {binary} \"$@\" 2>/dev/null\n")
        wrapper.chmod(0o755)
        cramped = Tap(self.folder, self.tap.config, wrapper)
        run = job.accept(cramped.run(catalog=job.catalog, state=job.state, code=None))
        assert run.code in (0, 1), f"exit {run.code} on a full disk"
        self.faults["full disk"] += run.code

    def _fail_over(self) -> None:
        assert isinstance(self.server, ReplicaSet)
        fallen = self.server.primary()
        fallen.kill()
        fallen.start()
        self.server.primary()
        self.faults["failover"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/torture", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="stop once this many have struck")
    parser.add_argument("--seed", type=int, default=0, help="the first round's; each further one adds 1")
    options = parser.parse_args()
    started = time.monotonic()
    with Torture() as torture:
        for seed in count(options.seed):
            print(f"seed {seed}: {Scenario.of(seed)}; {torture.faults.total()} faults so far", flush=True)
            torture.play(seed)
            if torture.faults.total() >= options.faults:
                break
    for name, times in torture.faults.most_common():
        print(f"{times:6}  {name}")
    rounds, seconds = seed - options.seed + 1, time.monotonic() - started
    print(f"{torture.faults.total():6}  faults in {rounds} rounds and {seconds:.0f} s; no document lost or altered")


if __name__ == "__main__":
    main()
