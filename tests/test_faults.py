"""Scans under lost cursors, bad connections, signals and a dead target."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytest
from bson.datetime_ms import DatetimeMS
from pymongo.database import Database
from support.catalog import Catalog
from support.faults import kill_cursors
from support.proxy import Proxy, Refusal, WireProxy
from support.servers import ReplicaSet
from support.tap import Tap
from support.waiting import wait_until
from support.workload import ID_TYPES, assert_mirrors, fill, mixed_id, numbers, numbers_in_order


@pytest.fixture
def catalog(tap: Tap, db: Database) -> Catalog:
    """A FULL_TABLE stream, `items`, of 60 documents with mixed `_id`."""
    fill(db.items, map(mixed_id, range(60)))
    return tap.discover().replicate("FULL_TABLE")


@contextmanager
def held_midway(wire: WireProxy) -> Iterator[None]:
    """The server gives three batches of a scan, and no more until the block ends."""
    release = threading.Event()
    wire.inject(["getMore"], release.wait, skip=2)
    try:
        yield
    finally:
        release.set()
        wire.clear_faults()


def test_a_killed_cursor_leaves_no_gap_and_no_duplicate(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog
) -> None:
    # With one cursor, each kill finds exactly that one.
    tap.config["max_parallel_reads"] = 1
    killed = []
    wire.inject(["getMore"], lambda: killed.append(kill_cursors(db.client, db.name)), skip=1, times=2)
    assert numbers(tap.run(catalog=catalog)) == numbers_in_order(db.items)
    assert killed == [1, 1]


@pytest.mark.parametrize("command", ["find", "getMore", "listCollections"])
@pytest.mark.parametrize(
    "effect",
    ["drop", "silence", Refusal(11602, "InterruptedDueToReplStateChange"), Refusal(16500, "RetryAfterMs=5")],
    ids=["drop", "silence", "failover", "throttle"],
)
def test_a_lost_reply_leaves_no_gap_and_no_duplicate(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog, command: str, effect: Any
) -> None:
    fault = wire.inject([command], effect, times=1 if effect == "silence" else 3)
    assert numbers(tap.run(config={"read_timeout_seconds": 1}, catalog=catalog)) == numbers_in_order(db.items)
    assert fault.fired == fault.times


def test_an_error_of_the_server_itself_is_retried(tap: Tap, db: Database, fail: Callable, catalog: Catalog) -> None:
    with fail(["find"], times=3, closeConnection=True) as point:
        assert numbers(tap.run(catalog=catalog)) == numbers_in_order(db.items)
        point.wait(3)


def test_a_link_that_goes_silent_is_replaced(tap: Tap, db: Database, wire: WireProxy, catalog: Catalog) -> None:
    with Proxy(wire.port) as link:
        fault = wire.inject(["getMore"], link.silence_connections, skip=1)
        run = tap.run(config={"mongodb_connection_string": link.uri, "read_timeout_seconds": 1}, catalog=catalog)
    assert fault.fired and numbers(run) == numbers_in_order(db.items)


@pytest.mark.parametrize("how", ["natural", "custom key", "view"])
def test_a_scan_in_another_order_survives_a_lost_reply(tap: Tap, db: Database, wire: WireProxy, how: str) -> None:
    db.items.insert_many([{"_id": mixed_id(n), "n": n, "rank": n % 2} for n in range(45)])
    db.create_collection("view", viewOn="items", pipeline=[])
    stream = "view" if how == "view" else "items"
    catalog = tap.discover().select(stream)
    catalog.replicate("INCREMENTAL", "items", key="rank" if how == "custom key" else None)
    fault = wire.inject(["getMore"], "drop", skip=1)
    run = tap.run(config={"scan_order": "natural" if how == "natural" else "id"}, catalog=catalog)
    assert fault.fired
    assert_mirrors(run.messages, db.items, stream)


def test_retries_count_only_tries_without_progress(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.items, range(60))
    catalog = tap.discover()
    fault = wire.inject(["getMore"], Refusal(43, "cursor not found"), times=100)
    assert numbers(tap.run(config={"max_retries": 2}, catalog=catalog)) == numbers_in_order(db.items)
    assert fault.fired >= 4


def test_a_lasting_error_ends_the_run_and_the_next_goes_on(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog
) -> None:
    wire.inject(["getMore"], lambda: wire.inject(["find", "getMore"], Refusal(91, "shutting down"), times=99), skip=1)
    tap.config["emit_activate_version_messages"] = True
    failed = tap.run(config={"max_retries": 1}, catalog=catalog, code=1)
    assert failed.messages[-1]["type"] == "STATE" and not failed.of_type("ACTIVATE_VERSION")
    wire.clear_faults()
    resumed = tap.run(catalog=catalog, state=failed.state)
    assert failed.rows() and numbers(failed) + numbers(resumed) == numbers_in_order(db.items)
    [activation] = resumed.of_type("ACTIVATE_VERSION")
    assert {record["version"] for run in (failed, resumed) for record in run.of_type("RECORD")} == {
        activation["version"]
    }


def test_a_collection_dropped_during_its_scan_activates_no_version(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog
) -> None:
    wire.inject(["getMore"], db.items.drop, skip=1)
    run = tap.run(config={"emit_activate_version_messages": True}, catalog=catalog, code=1)
    assert not run.of_type("ACTIVATE_VERSION")


def test_a_collection_swapped_during_its_scan_is_never_half_delivered(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog
) -> None:
    fill(db.successor, map(mixed_id, range(60)), v=1)
    wire.inject(["getMore"], lambda: db.successor.rename("items", dropTarget=True), skip=1)
    run = tap.run(config={"emit_activate_version_messages": True}, catalog=catalog)
    [activation] = run.of_type("ACTIVATE_VERSION")
    assert_mirrors([each for each in run.of_type("RECORD") if each["version"] == activation["version"]], db.items)


def test_one_bad_stream_leaves_the_others_running(tap: Tap, db: Database) -> None:
    ids = [ID_TYPES["objectId"](n) for n in range(9)]
    for name in ("a", "bad", "gone", "z"):
        fill(db[name], ids)
    catalog = tap.discover()
    db.gone.drop()
    db.bad.update_one({"n": 4}, {"$set": {"due": DatetimeMS(2**60)}})
    failed = tap.run(catalog=catalog, code=1)
    assert numbers(failed, "a") == numbers(failed, "z") == list(range(9))
    assert all(word in failed.stderr for word in ("gone", "bad", str(ids[4]), "due", "datetime_conversion"))

    config = {"datetime_conversion": "datetime_clamp"}
    mended = tap.run(config=config, catalog=catalog.deselect("gone"), state=failed.state)
    assert mended.rows("a") == []
    assert_mirrors(failed.messages + mended.messages, db.bad)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_on_a_truthful_state(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog, number: int
) -> None:
    with held_midway(wire):
        process = tap.start(catalog=catalog)
        process.read_until("RECORD")
        stopped = process.stop(number, code=128 + number)
    assert stopped.messages[-1]["type"] == "STATE"
    resumed = tap.run(catalog=catalog, state=stopped.state)
    assert numbers(stopped) + numbers(resumed) == numbers_in_order(db.items)


def test_a_waiting_scan_prints_the_state_that_it_has_earned(
    tap: Tap, db: Database, wire: WireProxy, catalog: Catalog
) -> None:
    with held_midway(wire):
        process = tap.start(catalog=catalog)
        process.read_until("RECORD")
        process.read_until("STATE")
        killed = process.kill()
    resumed = tap.run(catalog=catalog, state=killed.state)
    assert len(resumed.rows()) < 60
    assert_mirrors(killed.messages + resumed.messages, db.items)


def test_a_signal_behind_a_slow_target_loses_nothing(tap: Tap, db: Database) -> None:
    fill(db.items, map(ID_TYPES["objectId"], range(3000)), padding="x" * 4000)
    process = tap.start()
    process.read_until("RECORD")
    stopped = process.stop(code=143)
    assert stopped.messages[-1]["type"] == "STATE"
    assert_mirrors(stopped.messages + tap.run(state=stopped.state).messages, db.items)


def test_a_signal_ends_a_run_that_is_still_connecting(tap: Tap, wire: WireProxy) -> None:
    fault = wire.inject(["listCollections"], "silence")
    process = tap.start()
    wait_until(lambda: fault.fired, "the first command")
    assert process.stop(code=143).rows() == []


def test_a_closed_stdout_fails_the_run_and_frees_the_cursors(tap: Tap, db: Database, server: ReplicaSet) -> None:
    fill(db.items, range(3000), padding="x" * 4000)
    process = tap.start()
    process.read_until("RECORD")
    process.close_stdout()
    assert "stdout" in process.finish(code=1).stderr
    assert kill_cursors(server.client, db.name) == 0
