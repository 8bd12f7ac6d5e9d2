"""Amazon DocumentDB, simulated by a proxy, with and without post-batch tokens."""

import json
from collections.abc import Iterator

import pytest
from pymongo.database import Database
from support.job import Job, log_based, operations, sync_under_writes_and_kills
from support.servers import ReplicaSet
from support.simulated import DocumentDb
from support.tap import Tap
from support.workload import (
    EDGE_IDS,
    ID_TYPES,
    Workload,
    assert_mirrors,
    checkpoints,
    fill,
    mixed_id,
    numbers,
    numbers_in_order,
    small_batches,
)

both_kinds = pytest.mark.parametrize("docdb", [True, False], ids=["tokens", "no tokens"], indirect=True)


@pytest.fixture
def docdb(request: pytest.FixtureRequest, server: ReplicaSet, tap: Tap) -> Iterator[DocumentDb]:
    with DocumentDb(server, post_batch_tokens=getattr(request, "param", True)) as proxy:
        proxy.batch_limit = 10
        tap.config |= {"mongodb_connection_string": proxy.uri, "change_stream_idle_seconds": 1}
        yield proxy


def test_scans_use_only_what_documentdb_has(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [*map(mixed_id, range(33)), *EDGE_IDS])
    db.keyed.insert_many([{"n": n, "k": n // 3 if n % 7 else None} for n in range(20)])
    catalog = tap.discover().replicate("FULL_TABLE", "items").replicate("INCREMENTAL", "keyed", key="k")
    whole = tap.run(config=small_batches(10), catalog=catalog)
    assert numbers(whole, "items") == numbers_in_order(db.items)
    for delivered, state in checkpoints(whole):
        messages = delivered + tap.run(catalog=catalog, state=state).messages
        assert_mirrors(messages, db.items)
        assert_mirrors(messages, db.keyed)


def test_a_disabled_collection_gets_the_exact_command(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.off, [1])
    fill(db.on, [1])
    docdb.enable(db.name, "on")
    run = log_based(tap).run(code=1, on_lost_history="resnapshot")
    assert f'modifyChangeStreams: 1, database: "{db.name}", collection: "off", enable: true' in run.stderr
    assert "allow_modify_change_streams" in run.stderr
    assert (run.ids("off"), run.ids("on"), docdb.seen("modifyChangeStreams")) == ([], ["1"], [])


@both_kinds
def test_only_the_selected_collections_are_enabled_and_before_their_position(
    tap: Tap, db: Database, docdb: DocumentDb
) -> None:
    workload = Workload(db.items, seed=1)
    workload.fill(30)
    fill(db.unselected, [1])
    docdb.may_list_rules = False
    job = log_based(tap)
    job.catalog.select("items")
    docdb.inject(["modifyChangeStreams", "find", "getMore"], lambda: workload.write(6), times=4)
    job.run(allow_modify_change_streams=True)
    assert list(docdb.rules) == [(db.name, "items")]
    job.run(allow_modify_change_streams=True)
    job.assert_mirrors(db.items)
    assert len(docdb.seen("modifyChangeStreams")) == 1


def test_a_user_who_may_not_enable_is_told_so(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    docdb.may_modify_rules = False
    run = log_based(tap).run(code=1, allow_modify_change_streams=True)
    assert "modifyChangeStreams" in run.stderr and run.rows() == []


@both_kinds
def test_having_to_enable_a_bookmarked_collection_is_lost_history(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    tap.config["allow_modify_change_streams"] = True
    job = log_based(tap)
    job.run()
    docdb.rules.clear()
    fill(db.items, [2])
    for _ in range(2):
        assert "on_lost_history" in job.run(code=1).stderr
    job.run(on_lost_history="resnapshot")
    job.assert_mirrors(db.items)


@both_kinds
def test_an_expired_position_is_lost_history_and_enables_nothing(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    docdb.enable("")
    tap.config["allow_modify_change_streams"] = True
    job = log_based(tap)
    job.run()
    fill(db.items, [2])
    docdb.expire_history()
    assert "on_lost_history" in job.run(code=1).stderr
    assert operations(job.run(on_lost_history="resnapshot")) == [(None, "1"), (None, "2")]
    assert docdb.seen("modifyChangeStreams") == []


@both_kinds
def test_an_empty_batch_never_moves_the_position_past_an_event(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    db.create_collection("items")
    docdb.enable(db.name)
    job = log_based(tap)
    job.run()
    fill(db.items, range(25))
    docdb.empty_pages = 3
    assert numbers(job.run()) == list(range(25))
    if not docdb.post_batch_tokens:
        fill(db.items, range(25, 50))
        docdb.empty_pages = 10**9
        assert len(job.run().rows()) < 25
        docdb.empty_pages = 0
        job.run()
    job.assert_mirrors(db.items)


@both_kinds
@pytest.mark.parametrize("follow", [False, True])
def test_many_collections_stay_within_the_cursor_limit(tap: Tap, db: Database, docdb: DocumentDb, follow: bool) -> None:
    collections = [db[f"c{index}"] for index in range(8)]
    for collection in collections:
        fill(collection, range(25))
    docdb.enable(db.name)
    job = log_based(tap)
    docdb.cursor_limit = 4
    process = job.start(change_stream_follow=follow, max_retries=0)
    if follow:
        for _ in range(8 * 25):
            process.read_until("RECORD")
        for collection in collections:
            fill(collection, [99])
        for _ in collections:
            process.read_until("RECORD")
    job.accept(process.stop(code=0) if follow else process.finish())
    job.assert_mirrors(*collections)
    assert follow or not docdb.cursors


def test_cursors_that_others_hold_are_waited_for(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, map(ID_TYPES["objectId"], range(25)))
    job = Job(tap, tap.discover())
    docdb.cursor_limit = 0
    docdb.inject(["find"], lambda: setattr(docdb, "cursor_limit", 1), skip=1, when=lambda find: "limit" not in find)
    assert numbers(job.run()) == list(range(25))


@both_kinds
def test_random_writes_and_kills_leave_the_target_equal(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    workloads = [Workload(db[name], seed) for seed, name in enumerate("ab")]
    for workload in workloads:
        workload.fill(200)
    tap.config["allow_modify_change_streams"] = True
    # A killed tap leaves its cursors open, until the server times them out.
    docdb.cursor_limit = 1000
    sync_under_writes_and_kills(tap, workloads, seed=6)


def test_a_token_of_the_python_tap_carries_on(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    docdb.enable(db.name)
    with db.create_collection("items").watch() as stream:
        fill(db.items, [1, 2])
        token = "01" + next(stream)["_id"]["_data"][2:].lower()
    job = log_based(tap)
    job.state = {"bookmarks": {"items": {"replication_key": "replication_key", "replication_key_value": token}}}
    assert operations(job.run()) == [("insert", "2")]


def test_a_drop_is_lost_history(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    docdb.enable(db.name)
    job = log_based(tap)
    job.run()
    db.items.drop()
    fill(db.items, [2])
    assert "on_lost_history" in job.run(code=1).stderr
    # A start by time is inclusive, so the last write may come again.
    assert operations(job.run(on_lost_history="resnapshot")) in ([(None, "2")], [(None, "2"), ("insert", "2")])


def test_images_are_refused_by_name(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    docdb.enable(db.name)
    assert "change_stream_images" in log_based(tap).run(code=1, change_stream_images="post").stderr


def test_a_credential_secret_connects(tap: Tap, db: Database, docdb: DocumentDb) -> None:
    fill(db.items, [1])
    db.client.admin.command("createUser", db.name, pwd="p@ss/word", roles=[])
    secret = {"engine": "mongo", "host": "127.0.0.1", "port": docdb.port, "username": db.name, "password": "p@ss/word"}
    tap.config |= {
        "mongodb_connection_string": None,
        "documentdb_credential_json_string": json.dumps(secret | {"ssl": False}),
        "documentdb_credential_json_extra_options": json.dumps({"directConnection": True}),
    }
    assert log_based(tap).run(allow_modify_change_streams=True).ids() == ["1"]
