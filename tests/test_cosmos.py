"""Azure Cosmos DB for MongoDB, simulated by a proxy."""

import time
from collections.abc import Iterator

import pytest
from pymongo.database import Database
from support.job import log_based, sync_under_writes_and_kills
from support.servers import ReplicaSet
from support.simulated import CosmosDb
from support.tap import Tap
from support.workload import Workload, assert_mirrors, fill, mixed_id, numbers, numbers_in_order


@pytest.fixture
def cosmos(server: ReplicaSet, tap: Tap) -> Iterator[CosmosDb]:
    with CosmosDb(server) as proxy:
        proxy.batch_limit = 10
        tap.config |= {"mongodb_connection_string": proxy.uri, "change_stream_idle_seconds": 1}
        yield proxy


def test_a_throttled_scan_waits_as_long_as_it_is_told(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    fill(db.items, map(mixed_id, range(40)))
    catalog = tap.discover().replicate("FULL_TABLE")
    cosmos.throttle("find", times=2)
    cosmos.throttle("getMore", times=1, retry_after_ms=1500)
    started = time.monotonic()
    assert numbers(tap.run(catalog=catalog)) == numbers_in_order(db.items)
    assert time.monotonic() - started >= 1.5


def test_an_unindexed_key_is_read_without_a_sort(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    db.items.insert_many([{"n": n, "rank": -n} for n in range(25)])
    catalog = tap.discover().replicate("INCREMENTAL", key="rank")
    first = tap.run(catalog=catalog)
    db.items.insert_one({"n": 25, "rank": 1})
    second = tap.run(catalog=catalog, state=first.state)
    assert set(numbers(second)) <= {0, 25}
    assert_mirrors(first.messages + second.messages, db.items)


def test_changes_come_in_the_form_that_cosmos_demands(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    workloads = [Workload(db[name], seed, "upserts") for seed, name in enumerate("ab")]
    for workload in workloads:
        workload.fill(25)
    job = log_based(tap)
    cosmos.inject(["getMore"], lambda: workloads[0].write(5), times=2)
    assert "deletes" in job.run().stderr
    for workload in workloads:
        workload.write(30)
    cosmos.throttle("aggregate", "getMore", times=3)
    cosmos.empty_pages = 2
    changes = job.run().rows("b")
    job.assert_mirrors(db.a, db.b)
    assert len({row["replication_key"] for row in changes}) == 30
    assert job.run().rows() == []


@pytest.mark.parametrize("cursors", [1, 4])
def test_a_run_ends_though_writes_never_pause(tap: Tap, db: Database, cosmos: CosmosDb, cursors: int) -> None:
    tap.config["max_parallel_reads"] = cursors
    workloads = [Workload(db[name], seed, "upserts") for seed, name in enumerate("ab")]
    for workload in workloads:
        workload.fill(25)
    job = log_based(tap)
    with workloads[0].running(pause=0.02), workloads[1].running(pause=0.02):
        job.run()
    job.run()
    job.assert_mirrors(db.a, db.b)


def test_an_expired_token_fails_or_resnapshots(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    job.run()
    fill(db.items, [2])
    cosmos.expire_history()
    assert "on_lost_history" in job.run(code=1).stderr
    job.run(on_lost_history="resnapshot")
    job.assert_mirrors(db.items)


def test_without_any_position_no_change_is_silently_skipped(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    cosmos.post_batch_tokens = False
    fill(db.items, [1])
    job = log_based(tap)
    first = job.run(code=None)
    fill(db.items, [2])
    if job.run(code=first.code).code == 0:
        job.assert_mirrors(db.items)
    else:
        assert "position" in first.stderr


def test_random_writes_and_kills_leave_the_target_equal(tap: Tap, db: Database, cosmos: CosmosDb) -> None:
    workload = Workload(db.items, seed=7, writes="upserts")
    workload.fill(200)
    sync_under_writes_and_kills(tap, [workload], seed=7, kills=3)
