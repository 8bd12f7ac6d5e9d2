"""LOG_BASED on a replica set: the snapshot, the hand-over, events, and where a run ends."""

import copy
import signal
from typing import Any

import pytest
from pymongo.database import Database
from support.faults import kill_cursors
from support.job import log_based, operations, sync_under_writes_and_kills
from support.output import replay
from support.proxy import Refusal, WireProxy, change_stream_options
from support.servers import ReplicaSet, Standalone
from support.tap import Tap
from support.workload import EDGE_IDS, Workload, assert_mirrors, checkpoints, fill, mixed_id, numbers, small_batches

MEGABYTE = 1 << 20


def streams_opened(wire: WireProxy) -> list[dict[str, Any]]:
    return [command for command in wire.seen("aggregate") if change_stream_options(command) is not None]


def test_a_snapshot_is_followed_by_each_kind_of_change(tap: Tap, db: Database) -> None:
    fill(db.items, [1, 2, 3])
    job = log_based(tap)
    snapshot = job.run()
    assert operations(snapshot) == [(None, "1"), (None, "2"), (None, "3")]
    assert len({row["cluster_time"] for row in snapshot.rows()} - {None}) == 1
    assert "_sdc_deleted_at" in snapshot.schema("items")["schema"]["properties"]

    fill(db.items, [4])
    db.items.update_one({"_id": 1}, {"$set": {"v": 1}})
    db.items.replace_one({"_id": 2}, {"n": 1, "v": 2})
    db.items.delete_one({"_id": 3})
    changes = job.run()
    assert operations(changes) == [("insert", "4"), ("update", "1"), ("replace", "2"), ("delete", "3")]
    assert len(changes.of_type("SCHEMA")) == 1
    deleted = changes.rows()[-1]
    assert (deleted["document"], deleted["_sdc_deleted_at"]) == ({"_id": 3}, deleted["cluster_time"])
    assert deleted["namespace"] == {"database": db.name, "collection": "items"}
    job.assert_mirrors(db.items)
    assert job.run().rows() == []


def test_every_id_type_has_one_object_id_in_scans_changes_and_deletes(tap: Tap, db: Database) -> None:
    fill(db.items, [*map(mixed_id, range(22)), *EDGE_IDS])
    job = log_based(tap)
    scanned = sorted(job.run().ids())
    db.items.update_many({}, {"$set": {"v": 1}})
    assert sorted(job.run().ids()) == scanned
    job.assert_mirrors(db.items)
    db.items.delete_many({})
    assert sorted(job.run().ids()) == scanned
    assert replay(job.messages, "items") == {}


@pytest.mark.parametrize("initial_snapshot", [True, False])
def test_ids_first_seen_in_changes_keep_their_object_id(tap: Tap, db: Database, initial_snapshot: bool) -> None:
    db.create_collection("items")
    tap.config["initial_snapshot"] = initial_snapshot
    job = log_based(tap)
    job.run()
    fill(db.items, ["1"])
    assert job.run().ids() == ["1"]
    fill(db.items, [1, mixed_id(0)])
    job.run()
    db.items.update_many({}, {"$set": {"v": 1}})
    job.run()
    job.assert_mirrors(db.items)


def test_a_lookup_obeys_the_collation_and_equal_numbers(tap: Tap, db: Database) -> None:
    fill(db.create_collection("items", collation={"locale": "en", "strength": 2}), ["a", "B", 1, 2.0])
    job = log_based(tap)
    job.run()
    db.items.update_many({}, {"$set": {"v": 1}})
    db.items.delete_many({"_id": {"$in": ["a", 1]}})
    db.items.insert_many([{"_id": "A", "n": 7}, {"_id": 1.0, "n": 8}])
    job.run()
    job.assert_mirrors(db.items)


def test_a_transaction_resumes_from_any_of_its_events(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.a, [0])
    fill(db.b, [0])
    job = log_based(tap)
    before = job.run().messages
    with db.client.start_session() as session, session.start_transaction():
        for n in range(1, 7):
            db["ab"[n % 2]].insert_one({"_id": n, "n": n}, session=session)
        db.a.delete_one({"_id": 2}, session=session)
    wire.batch_limit = 2
    whole = job.run(**small_batches(1))
    assert len(whole.rows()) == 7
    for delivered, state in checkpoints(whole):
        for selection in (["a", "b"], ["a"], ["b"]):
            resumed = tap.run(catalog=copy.deepcopy(job.catalog).select(*selection), state=state)
            for name in selection:
                assert_mirrors(before + delivered + resumed.messages, db[name])


@pytest.mark.parametrize("file_format", ["jsonl", "arrow"])
def test_writes_during_the_snapshot_are_not_lost(tap: Tap, db: Database, wire: WireProxy, file_format: str) -> None:
    workload = Workload(db.items, seed=1)
    workload.fill(50)
    job = log_based(tap)
    wire.inject(["find", "getMore"], lambda: workload.write(8), times=4)
    whole = job.run(**small_batches(10, file_format))
    job.assert_mirrors(db.items)
    kinds = [message["type"] for message in whole.messages if message["type"] in ("BATCH", "RECORD")]
    assert kinds == sorted(kinds), "a BATCH followed a RECORD"
    workload.write(20)
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=job.catalog, state=state).messages, db.items)


def test_the_snapshot_reads_what_a_majority_holds_after_the_position(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.items, range(30))
    job = log_based(tap)
    wire.commands.clear()
    job.run()
    scans = [find for find in wire.seen("find") if find["find"] == "items" and "limit" not in find]
    assert scans and all(find["readConcern"].keys() == {"level", "afterClusterTime"} for find in scans)
    assert {find["readConcern"]["level"] for find in scans} == {"majority"}


def test_a_row_deleted_after_a_killed_first_run_leaves_the_target(tap: Tap, db: Database) -> None:
    fill(db.items, range(2000), padding="x" * 1000)
    job = log_based(tap)
    process = job.start()
    process.read_until("RECORD")
    job.accept(process.kill())
    db.items.delete_one({"_id": 0})
    job.run()
    job.assert_mirrors(db.items)


def test_random_writes_and_kills_leave_the_target_equal(tap: Tap, db: Database, wire: WireProxy) -> None:
    workloads = [Workload(db[name], seed) for seed, name in enumerate("ab")]
    for workload in workloads:
        workload.fill(300)
    sync_under_writes_and_kills(tap, workloads, seed=3)


@pytest.mark.parametrize("effect", ["drop", "silence", "cursor", "failover"])
def test_a_stream_heals_with_no_gap_and_no_duplicate(tap: Tap, db: Database, wire: WireProxy, effect: str) -> None:
    db.create_collection("items")
    job = log_based(tap)
    job.run()
    fill(db.items, range(45))
    effects = {"cursor": lambda: kill_cursors(db.client, db.name), "failover": Refusal(189, "PrimarySteppedDown")}
    fault = wire.inject(["getMore"], effects.get(effect, effect), skip=1)
    assert numbers(job.run(read_timeout_seconds=2)) == list(range(45))
    assert fault.fired


def test_a_run_ends_though_writers_outpace_it(tap: Tap, db: Database, wire: WireProxy) -> None:
    workload = Workload(db.items, seed=2, writes="inserts")
    workload.fill(5)
    job = log_based(tap)
    job.run()
    workload.write(25)
    wire.inject(["getMore"], lambda: workload.write(20), times=10_000)
    assert numbers(job.run())[:25] == list(range(5, 30))
    wire.clear_faults()
    job.run()
    job.assert_mirrors(db.items)


def test_a_quiet_bookmark_advances(tap: Tap, db: Database) -> None:
    fill(db.quiet, [1])
    job = log_based(tap)
    before = job.run().state["bookmarks"]["quiet"]["replication_key_value"]
    fill(db.busy, range(5))
    quiet = job.run()
    assert len(quiet.states) == 1 and quiet.rows() == []
    assert quiet.state["bookmarks"]["quiet"]["replication_key_value"] > before


def test_the_collections_of_a_database_share_one_stream(tap: Tap, db: Database, wire: WireProxy) -> None:
    collections = [db[f"c{index}"] for index in range(8)]
    for collection in collections:
        fill(collection, [0])
    job = log_based(tap)
    job.run()
    for collection in [*collections, db.unselected]:
        fill(collection, [1])
    wire.commands.clear()
    assert len(job.run().rows()) == 8
    assert len(streams_opened(wire)) == 1
    job.assert_mirrors(*collections)


def test_a_change_of_selection_loses_nothing(tap: Tap, db: Database, wire: WireProxy) -> None:
    workloads = {name: Workload(db[name], seed) for seed, name in enumerate("abc")}
    for workload in workloads.values():
        workload.fill(5)
    job = log_based(tap)
    for selection in ("a", "ab", "b", "bc", "c", "abc", "a", "abc"):
        job.catalog.select(*selection)
        job.run()
        job.assert_mirrors(*(db[name] for name in selection))
        for workload in workloads.values():
            workload.write(4)
    job.run()
    wire.commands.clear()
    job.run()
    assert len(streams_opened(wire)) == 1, "streams that have caught up share one again"


def test_two_streams_of_one_collection_both_get_its_changes(tap: Tap, db: Database) -> None:
    workload = Workload(db.items, seed=4)
    workload.fill(5)
    tap.config["streams"] = [{"collection": "items", "name": "copy", "exclude_fields": ["at"]}]
    job = log_based(tap)
    job.run()
    workload.write(30)
    changes = job.run()
    job.assert_mirrors(db.items)
    assert_mirrors(job.messages, db.items, "copy")
    assert not any("at" in document for document in changes.documents("copy"))


def test_without_a_snapshot_only_later_changes_come(tap: Tap, db: Database) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    assert job.run(initial_snapshot=False).rows() == []
    fill(db.items, [2])
    assert operations(job.run()) == [("insert", "2")]


def test_an_event_log_has_a_unique_key_on_every_row(tap: Tap, db: Database) -> None:
    fill(db.items, [1, "1", 2])
    job = log_based(tap)
    job.catalog.key_on("items", "replication_key")
    job.run()
    for version in range(3):
        db.items.update_one({"_id": 1}, {"$set": {"v": version}})
    db.items.delete_one({"_id": 2})
    job.run()
    keys = [message["record"]["replication_key"] for message in job.messages if message["type"] == "RECORD"]
    assert len(keys) == len(set(keys) - {None}) == 7


def test_an_update_whose_document_is_gone_emits_no_empty_row(tap: Tap, db: Database) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    job.run()
    db.items.update_one({"_id": 1}, {"$set": {"v": 1}})
    db.items.delete_one({"_id": 1})
    assert operations(job.run()) == [("delete", "1")]


def test_operation_types_and_a_pipeline_choose_the_events(tap: Tap, db: Database) -> None:
    fill(db.items, [1, 2])
    job = log_based(tap)
    start = job.run().state
    db.items.insert_many([{"_id": 3, "kind": "wanted", "secret": 1}, {"_id": 4}])
    db.items.update_one({"_id": 1}, {"$set": {"kind": "wanted", "secret": 1}})
    db.items.delete_one({"_id": 2})

    run = tap.run(config={"operation_types": ["update", "delete"]}, catalog=job.catalog, state=start)
    assert operations(run) == [("update", "1"), ("delete", "2")]
    pipeline = [{"$match": {"fullDocument.kind": "wanted"}}, {"$unset": "fullDocument.secret"}]
    run = job.run(change_stream_pipeline=pipeline)
    assert run.documents() == [{"_id": 3, "kind": "wanted"}, {"_id": 1, "n": 0, "kind": "wanted"}]


def test_a_pipeline_that_now_hides_the_bookmarked_event_loses_nothing(tap: Tap, db: Database) -> None:
    db.create_collection("items")
    job = log_based(tap)
    job.run()
    fill(db.items, [1])
    job.run()
    db.items.delete_one({"_id": 1})
    assert operations(job.run(change_stream_pipeline=[{"$match": {"operationType": "delete"}}])) == [("delete", "1")]


@pytest.mark.parametrize("field", ["_id", "documentKey", "operationType", "ns", "fullDocument"])
def test_a_pipeline_that_strips_a_needed_field_fails_and_skips_nothing(tap: Tap, db: Database, field: str) -> None:
    fill(db.a, [1, 2])
    fill(db.b, [1])
    job = log_based(tap)
    job.run()
    db.a.update_one({"_id": 1}, {"$set": {"v": 1}})
    db.a.delete_one({"_id": 2})
    assert "change_stream_pipeline" in job.run(code=1, change_stream_pipeline=[{"$unset": field}]).stderr
    job.run()
    job.assert_mirrors(db.a)


def test_images_give_the_document_as_each_change_left_it(tap: Tap, db: Database, server: ReplicaSet) -> None:
    fill(db.items, [1], v=0, secret=1)
    tap.config |= {"change_stream_images": "pre_and_post"}
    tap.config["streams"] = [{"collection": "items", "exclude_fields": ["secret"]}]
    job = log_based(tap)
    if server.version < (6, 0):
        assert "6.0" in job.run(code=1).stderr
        return
    db.command("collMod", "items", changeStreamPreAndPostImages={"enabled": True})
    job.run()
    for version in (1, 2):
        db.items.update_one({"_id": 1}, {"$set": {"v": version}})
    db.items.delete_one({"_id": 1})
    posts = tap.run(config={"change_stream_images": "post"}, catalog=job.catalog, state=job.state)
    assert [document.get("v") for document in posts.documents()] == [1, 2, None]
    assert [row["document_before"] for row in job.run().rows()] == [{"_id": 1, "n": 0, "v": v} for v in range(3)]


def test_a_missing_image_fails_with_the_remedy(tap: Tap, db: Database, server: ReplicaSet) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    job.run()
    db.items.update_one({"_id": 1}, {"$set": {"v": 1}})
    remedy = "changeStreamPreAndPostImages" if server.version >= (6, 0) else "6.0"
    assert remedy in job.run(code=1, change_stream_images="post").stderr
    job.run()
    job.assert_mirrors(db.items)


@pytest.mark.parametrize("config", [{}, {"change_stream_pipeline": [{"$match": {"fullDocument.n": 0}}]}])
def test_an_event_over_16_mb_needs_no_setting(tap: Tap, db: Database, config: dict[str, Any]) -> None:
    fill(db.items, [1])
    job = log_based(tap)
    job.run(**config)
    db.items.update_one({"_id": 1}, {"$set": {"text": "x" * (9 * MEGABYTE)}})
    job.run(**config)
    job.assert_mirrors(db.items)


def test_two_images_over_16_mb_need_no_setting(tap: Tap, db: Database, server: ReplicaSet) -> None:
    db.create_collection("items")
    job = log_based(tap)
    if server.version < (6, 0):
        assert "6.0" in job.run(code=1, change_stream_images="pre_and_post").stderr
        return
    db.command("collMod", "items", changeStreamPreAndPostImages={"enabled": True})
    fill(db.items, [1], text="a" * (9 * MEGABYTE))
    job.run(initial_snapshot=False)
    db.items.update_one({"_id": 1}, {"$set": {"text": "b" * (9 * MEGABYTE)}})
    fill(db.items, [2], text="c")
    large, small = job.run(change_stream_images="pre_and_post").rows()
    assert [large["document_before"]["text"][0], large["document"]["text"][0], small["document"]["text"]] == [*"abc"]


def test_follow_streams_until_a_signal_and_exits_0(tap: Tap, db: Database) -> None:
    fill(db.items, [0])
    fill(db.plain, [0])
    job = log_based(tap)
    job.catalog.replicate("FULL_TABLE", "plain")
    process = job.start(change_stream_follow=True, max_parallel_reads=1)
    assert {process.read_until("RECORD")["stream"] for _ in range(2)} == {"items", "plain"}
    for n in (1, 2, 3):
        fill(db.items, [n])
        assert process.read_until("RECORD")["record"]["object_id"] == str(n)
    process.read_until("STATE")
    assert job.accept(process.stop(signal.SIGTERM, code=0)).messages[-1]["type"] == "STATE"
    assert job.run().rows("items") == []


def test_follow_closes_a_batch_file_without_waiting_for_it_to_fill(tap: Tap, db: Database) -> None:
    db.create_collection("items")
    job = log_based(tap)
    job.run()
    process = job.start(change_stream_follow=True, **small_batches(1000))
    fill(db.items, [1])
    process.read_until("BATCH")
    assert process.stop(signal.SIGINT, code=0).ids() == ["1"]


def test_a_standalone_server_is_told_to_become_a_replica_set(bare_tap: Tap) -> None:
    with Standalone() as standalone:
        fill(standalone.client.shop.followed, [1])
        fill(standalone.client.shop.scanned, [1])
        bare_tap.config = {"mongodb_connection_string": standalone.uri, "database": "shop"}
        run = bare_tap.run(catalog=bare_tap.discover().replicate("LOG_BASED", "followed"), code=1)
    assert "replica set" in run.stderr
    assert (run.ids("followed"), run.ids("scanned")) == ([], ["1"])


@pytest.mark.parametrize("token", ["zz", "82", "8200", "826B3D2F18000000FF2B04FFFF"])
def test_a_malformed_token_fails_and_is_kept(tap: Tap, db: Database, token: str) -> None:
    fill(db.items, [1])
    state = {"bookmarks": {"items": {"replication_key": "replication_key", "replication_key_value": token}}}
    run = tap.run(config={"on_lost_history": "resnapshot"}, catalog=log_based(tap).catalog, state=state, code=1)
    assert run.rows() == [] and "--full-refresh" in run.stderr
    assert all(each["bookmarks"]["items"]["replication_key_value"] == token for each in run.states)
