"""Three-node replica sets, sharded clusters and users with few privileges."""

import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from pymongo import WriteConcern
from pymongo.database import Database
from support.job import Job, log_based, operations, sync_under_writes_and_kills
from support.proxy import WireProxy
from support.servers import Node, ReplicaSet, ShardedCluster
from support.tap import Tap
from support.waiting import wait_until
from support.workload import ID_TYPES, Workload, assert_mirrors, fill, mixed_id, numbers, numbers_in_order


class TestThreeNodes:
    @pytest.fixture(scope="class")
    @staticmethod
    def server() -> Iterator[ReplicaSet]:
        with ReplicaSet(members=3) as replica_set:
            yield replica_set

    @staticmethod
    @contextmanager
    def lagging(server: ReplicaSet, nodes: list[Node]) -> Iterator[None]:
        admins = [server.direct(node).admin for node in nodes]
        for admin in admins:
            admin.command("configureFailPoint", "stopReplProducer", mode="alwaysOn")
        try:
            yield
        finally:
            for admin in admins:
                admin.command("configureFailPoint", "stopReplProducer", mode="off")

    @pytest.mark.parametrize("preference", ["primary", "secondary"])
    def test_a_write_that_a_majority_lacks_at_the_start_is_not_lost(
        self, tap: Tap, db: Database, server: ReplicaSet, preference: str
    ) -> None:
        fill(db.items.with_options(write_concern=WriteConcern(w=3)), [1])
        tap.config["mongodb_connection_string"] += f"&readPreference={preference}"
        job = log_based(tap)
        with self.lagging(server, [node for node in server.nodes if node is not server.primary()]):
            fill(db.items.with_options(write_concern=WriteConcern(w=1)), [2])
            process = job.start()
            admins = [server.direct(node).admin for node in server.nodes]
            waiting = {
                "appName": db.name,
                "active": True,
                "microsecs_running": {"$gt": 200_000},
                "ns": {"$ne": "admin.$cmd"},
            }
            wait_until(
                lambda: (
                    process.process.poll() is not None
                    or any(admin.command("currentOp", **waiting)["inprog"] for admin in admins)
                ),
                "the tap to wait for the majority",
            )
        job.accept(process.finish())
        job.assert_mirrors(db.items)

    def test_a_scan_and_a_stream_cross_a_killed_primary(self, tap: Tap, db: Database, server: ReplicaSet) -> None:
        workload = Workload(db.items, seed=8)
        workload.fill(100)
        db.items.update_many({}, {"$set": {"padding": "x" * 1000}})
        fill(db.large, range(12_000), padding="x" * 8000)
        job = log_based(tap)
        job.catalog.replicate("FULL_TABLE", "large")
        with workload.running():
            process = job.start(change_stream_follow=True, max_parallel_reads=2)
            process.read_until(lambda message: message["type"] == "RECORD" and message["stream"] == "large")
            fallen = server.primary()
            fallen.kill()
            process.read_until(lambda message: message.get("record", {}).get("document", {}).get("n") == 11_999)
            fallen.start()
            db.items.insert_one({"_id": "last", "n": -1})
            process.read_until(lambda message: message.get("record", {}).get("document", {}).get("n") == -1)
            run = job.accept(process.kill())
            job.catalog.select("items")
            job.run_and_kill(random.Random(8))
        job.run()
        assert numbers(run, "large") == list(range(12_000))
        job.assert_mirrors(db.items)


class TestShards:
    @pytest.fixture(scope="class")
    @staticmethod
    def server() -> Iterator[ShardedCluster]:
        with ShardedCluster() as cluster:
            yield cluster

    def test_a_scan_crosses_a_chunk_migration(
        self, tap: Tap, db: Database, server: ShardedCluster, wire: WireProxy
    ) -> None:
        server.shard(db.items.full_name, {"n": 1}, {"n": 30})
        fill(db.items, map(mixed_id, range(60)))
        catalog = tap.discover().replicate("FULL_TABLE")
        wire.inject(["getMore"], "drop", skip=1)
        moved = wire.inject(
            ["getMore"], lambda: db.client.admin.command("moveChunk", db.items.full_name, find={"n": 0}, to="shard1")
        )
        assert numbers(tap.run(catalog=catalog)) == numbers_in_order(db.items)
        assert moved.fired

    def test_orphans_are_not_read(self, tap: Tap, db: Database, server: ShardedCluster) -> None:
        server.shard(db.items.full_name, {"n": 1}, {"n": 5})
        fill(db.items, map(ID_TYPES["objectId"], range(10)))
        server.direct(server.nodes[2])[db.name].items.insert_one({"n": 99})
        assert numbers(tap.run()) == list(range(10))

    def test_a_document_that_changes_shard_stays_in_the_target(
        self, tap: Tap, db: Database, server: ShardedCluster
    ) -> None:
        server.shard(db.items.full_name, {"region": 1}, {"region": 5})
        db.items.insert_many([{"_id": n, "n": n, "region": n} for n in range(10)])
        job = log_based(tap)
        job.run()
        db.items.update_one({"_id": 0, "region": 0}, {"$set": {"v": 1}})
        db.items.update_one({"_id": 1, "region": 1}, {"$set": {"region": 9, "v": 1}})
        db.items.update_one({"_id": 9, "region": 9}, {"$set": {"region": 1, "v": 1}})
        db.items.update_one({"_id": 2, "region": 2}, {"$set": {"region": 3, "v": 1}})
        db.items.delete_one({"_id": 8, "region": 8})
        assert job.run().rows()[-1]["object_id"] == "8"
        job.assert_mirrors(db.items)

    @pytest.mark.parametrize("origin", [{"region": 1}, {}], ids=["keyed", "without shard key"])
    def test_a_move_whose_delete_comes_last_keeps_the_document(
        self, tap: Tap, db: Database, server: ShardedCluster, origin: dict[str, int]
    ) -> None:
        server.shard(db.items.full_name, {"region": 1}, {"region": 5})
        db.items.insert_many([{"_id": 0, "n": 0, "region": 0}, {"_id": 1, "n": 1, **origin}])
        job = log_based(tap)
        job.run()
        # Events of one time sort by their place in their own shard's part of the transaction.
        with db.client.start_session() as session, session.start_transaction():
            db.items.delete_one({"_id": 0, "region": 0}, session=session)
            db.items.update_one({"_id": 1, "region": origin.get("region")}, {"$set": {"region": 9}}, session=session)
        rows = job.run().rows()
        assert sorted((row["object_id"], row["operation_type"]) for row in rows) == [("0", "delete"), ("1", "insert")]
        job.assert_mirrors(db.items)

    def test_random_writes_kills_and_migrations_leave_the_target_equal(
        self, tap: Tap, db: Database, server: ShardedCluster, wire: WireProxy
    ) -> None:
        server.shard(db.sharded.full_name, {"_id": 1}, {"_id": ""})
        workloads = [Workload(db[name], seed) for seed, name in enumerate(["sharded", "unsharded"])]
        for workload in workloads:
            workload.fill(150)
        move = {"moveChunk": db.sharded.full_name, "find": {"_id": 0}, "to": "shard1"}
        moved = wire.inject(["getMore"], lambda: db.client.admin.command(move), skip=40)
        sync_under_writes_and_kills(tap, workloads, seed=9, kills=3)
        assert moved.fired


class TestPrivileges:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ReplicaSet]:
        key_file: Path = tmp_path_factory.mktemp("auth") / "key"
        key_file.write_text(uuid.uuid4().hex)
        key_file.chmod(0o600)
        with ReplicaSet(flags=["--keyFile", str(key_file)]) as replica_set:
            replica_set.client.admin.command("createUser", "root", pwd="root", roles=["root"])
            replica_set.client = replica_set.connect(replica_set.uri, username="root", password="root")
            yield replica_set

    @staticmethod
    def log_in(tap: Tap, db: Database, **actions: list[str]) -> Job:
        """As a user with these actions on these collections, and no other privilege."""
        privileges = [
            {"resource": {"db": db.name, "collection": name}, "actions": each} for name, each in actions.items()
        ]
        db.client.admin.command("createRole", db.name, privileges=privileges, roles=[])
        db.client.admin.command("createUser", db.name, pwd="secret", roles=[db.name])
        tap.config |= {"username": db.name, "password": "secret"}
        return log_based(tap)

    def test_collections_are_watched_one_by_one_without_a_database_privilege(self, tap: Tap, db: Database) -> None:
        workloads = [Workload(db[name], seed) for seed, name in enumerate("ab")]
        for workload in workloads:
            workload.fill(5)
        job = self.log_in(tap, db, a=["find", "changeStream"], b=["find", "changeStream"])
        for _ in range(3):
            job.run()
            job.assert_mirrors(db.a, db.b)
            for workload in workloads:
                workload.write(10)

    def test_a_missing_privilege_is_named_and_stops_only_its_stream(self, tap: Tap, db: Database) -> None:
        fill(db.allowed, [1])
        fill(db.denied, [1])
        run = self.log_in(tap, db, allowed=["find", "changeStream"], denied=["find"]).run(code=1)
        assert "changeStream" in run.stderr and "privilege" in run.stderr
        assert (operations(run, "allowed"), run.rows("denied")) == ([(None, "1")], [])

    def test_a_custom_key_needs_only_find(self, tap: Tap, db: Database) -> None:
        fill(db.items, range(5))
        job = self.log_in(tap, db, items=["find"])
        job.catalog.replicate("INCREMENTAL", key="n")
        assert_mirrors(job.run().messages, db.items)
