"""`--check`: what it finds, the remedies that it gives, and that it leaves the server alone."""

from collections.abc import Iterator

import pytest
from pymongo.database import Database
from support.accounts import ROOT, GuardedSet, privilege
from support.output import Run
from support.servers import HOST, Document, ReplicaSet, Standalone, free_port
from support.simulated import CosmosDb, DocumentDb
from support.tap import Tap


@pytest.fixture(autouse=True)
def collections(db: Database[Document]) -> None:
    db.users.insert_one({"name": "private value", "updated": 1})
    db.orders.insert_one({"updated": 1})


@pytest.fixture
def guarded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[GuardedSet]:
    with GuardedSet(tmp_path_factory.mktemp("guarded")) as server:
        yield server


def sections(run: Run) -> dict[str, list[str]]:
    """The findings under `Server` and under each stream's name."""
    found: dict[str, list[str]] = {}
    for line in run.stdout.split("\n\n")[0].splitlines():
        if line.startswith("  "):
            found[next(reversed(found))].append(line.strip())
        else:
            found[line.removeprefix("Stream ").split(" ")[0]] = []
    return found


def finds(run: Run, section: str, level: str, *phrases: str) -> None:
    findings = sections(run)[section]
    assert any(line.startswith(level) and all(phrase in line for phrase in phrases) for line in findings), run.stdout


def test_a_healthy_server_is_ready_and_nothing_is_read_or_written(
    tap: Tap, server: ReplicaSet, db: Database[Document]
) -> None:
    def writes() -> int:
        return server.client.local["oplog.rs"].count_documents({"ns": {"$regex": f"^{db.name}"}})

    before = writes()
    db.command("profile", 2)
    run = tap.run("--check")
    assert list(sections(run)) == ["Server", "orders", "users"]
    finds(run, "Server", "ok", "reached", server.nodes[0].address)
    finds(run, "Server", "ok", 'replica set "rs0"')
    finds(run, "Server", "ok", "oplog reaches back")
    finds(run, "Server", "note", "TLS is off")
    finds(run, "users", "ok", "change stream opens")
    assert run.stdout.endswith("Ready to sync. Failures: 0. Warnings: 0.\n")
    assert writes() == before
    reads = db.system.profile.find({"appName": db.name, "ns": f"{db.name}.users"})
    assert {read.get("nreturned", 0) for read in reads} == {0}


def test_only_selected_streams_are_checked_and_a_missing_one_fails(tap: Tap, db: Database[Document]) -> None:
    catalog = tap.discover()
    db.orders.drop()
    assert list(sections(tap.run("--check", catalog=catalog.select("users")))) == ["Server", "users"]
    run = tap.run("--check", catalog=catalog.select("users", "orders"), code=1)
    finds(run, "orders", "FAIL", "does not exist", '"users"')
    finds(run, "users", "ok", "can be read")
    finds(tap.run("--check", catalog=catalog.select()), "Server", "WARN", "no stream is selected")


def test_a_missing_database_fails(tap: Tap, db: Database[Document]) -> None:
    finds(tap.run("--check", config={"database": "absent"}, code=1), "Server", "FAIL", "does not exist", db.name)


def test_a_dead_server_fails_with_its_diagnosis(tap: Tap) -> None:
    config = {"mongodb_connection_string": f"mongodb://{HOST}:{free_port()}/?serverSelectionTimeoutMS=300"}
    finds(tap.run("--check", config=config, code=1), "Server", "FAIL", "refused the connection")
    assert "valid" in tap.run("--check=config", config=config).stdout


def test_a_replication_key_needs_an_index_that_orders_every_document(tap: Tap, db: Database[Document]) -> None:
    db.users.create_index([("updated", -1), ("name", 1)])
    db.orders.create_index([("updated", "hashed")])
    db.orders.create_index([("other", 1), ("updated", 1)])
    db.orders.create_index("updated", partialFilterExpression={"other": 1})
    run = tap.run("--check", catalog=tap.discover().replicate("INCREMENTAL", key="updated"))
    finds(run, "users", "ok", "updated has an index")
    finds(run, "orders", "WARN", "no index", 'createIndex({"updated": 1')


def test_a_view_is_reported_as_a_full_table(tap: Tap, db: Database[Document]) -> None:
    db.command("create", "names", viewOn="users", pipeline=[])
    run = tap.run("--check", catalog=tap.discover().replicate("LOG_BASED"))
    finds(run, "names", "ok", "FULL_TABLE")
    finds(run, "users", "ok", "LOG_BASED")


def test_images_and_the_change_pipeline_are_checked(tap: Tap, db: Database[Document], server: ReplicaSet) -> None:
    catalog = tap.discover().replicate("LOG_BASED")
    has_images = server.version >= (6, 0)
    if has_images:
        db.command("collMod", "users", changeStreamPreAndPostImages={"enabled": True})
    run = tap.run("--check", config={"change_stream_images": "post"}, catalog=catalog, code=1)
    if has_images:
        finds(run, "users", "ok", "images")
        finds(run, "orders", "FAIL", "collMod")
    else:
        finds(run, "users", "FAIL", "6.0")
    run = tap.run("--check", config={"change_stream_pipeline": [{"$match": {"$nothing": 1}}]}, catalog=catalog, code=1)
    finds(run, "users", "FAIL", "change_stream_pipeline")


def test_a_standalone_server_fails_only_log_based_streams(tap: Tap) -> None:
    with Standalone() as alone:
        alone.client.shop.users.insert_one({})
        tap.config = {"mongodb_connection_string": alone.uri, "database": "shop"}
        finds(tap.run("--check"), "users", "note", "LOG_BASED", "replica set")
        run = tap.run("--check", catalog=tap.discover().replicate("LOG_BASED"), code=1)
        finds(run, "users", "FAIL", "--replSet")


def test_each_missing_privilege_is_named_for_its_stream(tap: Tap, guarded: GuardedSet) -> None:
    granted = {"full": ["find", "changeStream"], "scans": ["find"], "closed": ["insert"]}
    for name in granted:
        guarded.client.shop[name].insert_one({})
    tap.config = {"mongodb_connection_string": guarded.uri, "database": "shop", **ROOT}
    catalog = tap.discover().replicate("LOG_BASED")
    login = guarded.add_user("few", "secret", [privilege("shop", name, *may) for name, may in granted.items()])
    run = tap.run("--check", config=login, catalog=catalog, code=1)
    finds(run, "Server", "ok", "logged in")
    finds(run, "Server", "note", "oplog window is unknown")
    finds(run, "full", "ok", "change stream opens")
    finds(run, "scans", "FAIL", "`changeStream` on shop.scans")
    finds(run, "closed", "FAIL", "`find` on shop.closed")
    assert run.stdout.endswith("Not ready to sync. Failures: 2. Warnings: 0.\n")


def test_documentdb_change_streams_are_reported_but_never_enabled(
    tap: Tap, server: ReplicaSet, db: Database[Document]
) -> None:
    catalog = tap.discover().replicate("LOG_BASED")
    with DocumentDb(server) as docdb:
        docdb.enable(db.name, "users")
        tap.config["mongodb_connection_string"] = docdb.uri
        run = tap.run("--check", catalog=catalog, code=1)
        finds(run, "users", "ok", "change stream opens")
        finds(run, "orders", "FAIL", "modifyChangeStreams", "allow_modify_change_streams")
        run = tap.run("--check", config={"allow_modify_change_streams": True}, catalog=catalog)
        finds(run, "orders", "note", "enable")
        assert not docdb.seen("modifyChangeStreams")


def test_documentdb_is_checked_within_its_cursor_limit(tap: Tap, server: ReplicaSet, db: Database[Document]) -> None:
    for number in range(20):
        db.create_collection(f"c{number}")
    catalog = tap.discover().replicate("LOG_BASED")
    with DocumentDb(server, cursor_limit=6) as docdb:
        docdb.enable(db.name)
        run = tap.run("--check", config={"mongodb_connection_string": docdb.uri}, catalog=catalog)
        assert run.stdout.count("change stream opens") == 22


def test_cosmos_db_gets_a_warning_about_deletes(tap: Tap, server: ReplicaSet) -> None:
    catalog = tap.discover().replicate("LOG_BASED")
    with CosmosDb(server) as cosmos:
        run = tap.run("--check", config={"mongodb_connection_string": cosmos.uri}, catalog=catalog)
    finds(run, "users", "WARN", "no deletes")


def test_a_collection_name_cannot_steer_the_terminal(tap: Tap, db: Database[Document]) -> None:
    db["red\x1b[31m\nReady"].insert_one({})
    run = tap.run("--check")
    assert "\x1b" not in run.stdout
    assert len(sections(run)) == 4
