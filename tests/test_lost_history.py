"""LOG_BASED when the oplog rolls over, or the collection is dropped or replaced."""

import time
from collections.abc import Callable, Iterator

import pytest
from pymongo.database import Database
from support.faults import SMALL_OPLOG, roll_oplog
from support.job import log_based, operations
from support.proxy import WireProxy
from support.servers import ReplicaSet
from support.tap import Tap
from support.workload import Workload, assert_mirrors, fill, numbers, small_batches


@pytest.fixture(scope="module")
def server() -> Iterator[ReplicaSet]:
    with ReplicaSet(flags=SMALL_OPLOG) as replica_set:
        yield replica_set


def rename_away(db: Database) -> None:
    db.items.rename("elsewhere")
    fill(db.items, [7, 8])


def drop(db: Database) -> None:
    db.items.drop()
    fill(db.items, [7, 8])


def overwrite(db: Database) -> None:
    fill(db.source, [7, 8])
    db.source.aggregate([{"$out": "items"}])


def overwrite_from_another_database(db: Database) -> None:
    source = db.client[f"{db.name}_staging"].source
    fill(source, [7, 8])
    db.client.admin.command("renameCollection", source.full_name, to=db.items.full_name, dropTarget=True)


def test_a_rolled_oplog_fails_or_resnapshots_as_configured(tap: Tap, db: Database) -> None:
    fill(db.items, [1, 2])
    tap.config["emit_activate_version_messages"] = True
    job = log_based(tap)
    assert not job.run().of_type("ACTIVATE_VERSION")
    db.items.delete_one({"_id": 1})
    db.items.insert_one({"_id": 3, "n": 2})
    roll_oplog(db.client)
    for _ in range(2):
        failed = job.run(code=1)
        assert failed.rows() == [] and "on_lost_history" in failed.stderr

    again = job.run(on_lost_history="resnapshot", initial_snapshot=False)
    assert operations(again) == [(None, "2"), (None, "3")]
    [activation] = again.of_type("ACTIVATE_VERSION")
    assert {record["version"] for record in again.of_type("RECORD")} == {activation["version"]}
    db.items.delete_one({"_id": 2})
    assert operations(job.run()) == [("delete", "2")]


def test_history_lost_by_one_stream_leaves_the_others_alone(tap: Tap, db: Database) -> None:
    fill(db.stale, [1])
    job = log_based(tap)
    job.run()
    roll_oplog(db.client)
    fill(db.fresh, [1])
    job.catalog = log_based(tap).catalog
    assert job.run(code=1).ids("fresh") == ["1"]
    fill(db.fresh, [2])
    run = job.run(on_lost_history="resnapshot")
    assert (operations(run, "fresh"), operations(run, "stale")) == ([("insert", "2")], [(None, "1")])


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared"])
@pytest.mark.parametrize("upheaval", [drop, rename_away, overwrite, overwrite_from_another_database])
def test_a_replaced_collection_fails_or_resnapshots(tap: Tap, db: Database, upheaval: Callable, shared: bool) -> None:
    names = ["items", "neighbour"][: 1 + shared]
    for name in names:
        fill(db[name], [1])
    job = log_based(tap)
    job.run()
    upheaval(db)
    fill(db.neighbour, [2])
    for _ in range(2):
        failed = job.run(code=1)
        assert failed.rows("items") == [] and "on_lost_history" in failed.stderr
    job.assert_mirrors(*(db[name] for name in names[1:]))

    again = job.run(on_lost_history="resnapshot")
    assert operations(again) == [(None, "7"), (None, "8")]
    fill(db.items, [9])
    assert operations(job.run()) == [("insert", "9")]


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared"])
def test_a_pipeline_cannot_hide_a_drop(tap: Tap, db: Database, shared: bool) -> None:
    for name in ["items", "neighbour"][: 1 + shared]:
        fill(db[name], [1])
    tap.config |= {"change_stream_pipeline": [{"$match": {"operationType": "insert"}}], "operation_types": ["insert"]}
    job = log_based(tap)
    job.run()
    drop(db)
    assert "on_lost_history" in job.run(code=1).stderr


def test_a_dropped_database_is_lost_history_for_every_stream(tap: Tap, db: Database) -> None:
    for name in "ab":
        fill(db[name], [1])
    job = log_based(tap)
    job.run()
    db.client.drop_database(db.name)
    for name in "ab":
        fill(db[name], [2])
    assert job.run(code=1).rows() == []
    assert operations(job.run(on_lost_history="resnapshot")) == [(None, "2")] * 2


def test_follow_resnapshots_and_goes_on(tap: Tap, db: Database) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    process = job.start(change_stream_follow=True, on_lost_history="resnapshot", emit_activate_version_messages=True)
    process.read_until("RECORD")
    overwrite(db)
    process.read_until("ACTIVATE_VERSION")
    fill(db.items, [9])
    process.read_until("RECORD")
    assert process.stop(code=0).ids() == ["1", "7", "8", "9"]


def test_an_event_log_records_a_drop_and_activates_no_version(tap: Tap, db: Database) -> None:
    fill(db.items, [1])
    tap.config |= {"operation_types": ["insert", "drop"], "emit_activate_version_messages": True}
    job = log_based(tap)
    job.catalog.key_on("items", "replication_key")
    job.run()
    drop(db)
    run = job.run(on_lost_history="resnapshot")
    assert operations(run) == [("drop", None), (None, "7"), (None, "8")]
    assert not run.of_type("ACTIVATE_VERSION")


def test_an_interrupted_snapshot_whose_position_is_gone_starts_again(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.items, range(40))
    job = log_based(tap)
    states = job.run(**small_batches(10)).states
    job.state = states[len(states) // 2]
    db.items.update_one({"_id": 0}, {"$set": {"v": 1}})
    roll_oplog(db.client)
    assert "on_lost_history" in job.run(code=1).stderr
    again = job.run(on_lost_history="resnapshot")
    assert numbers(again)[-40:] == list(range(40))
    assert_mirrors(again.messages, db.items)


def test_a_snapshot_may_outlast_the_oplog(tap: Tap, db: Database, wire: WireProxy) -> None:
    workload = Workload(db.items, seed=5)
    workload.fill(600)
    job = log_based(tap)
    oplog = db.client.local["oplog.rs"]

    def churn() -> None:
        """Makes a reply take 0.2 s, in which about a twentieth of the oplog turns over."""
        workload.write(3)
        db.unselected.replace_one({"_id": 0}, {"noise": str(time.time()) * 4000}, upsert=True)
        db.client.admin.command("fsync")
        time.sleep(0.2)

    for _ in range(20):
        churn()
    started = db.client.admin.command("hello")["operationTime"]
    wire.inject(["getMore"], churn, times=60, when=lambda command: "maxTimeMS" not in command)
    job.run()
    assert oplog.find_one(sort=[("$natural", 1)])["ts"] > started, "the oplog did not roll over"
    job.assert_mirrors(db.items)
