"""The tap under real Meltano, into real targets."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from bson import Decimal128
from pymongo.database import Database
from support.meltano import Project
from support.output import Json
from support.postgres import Postgres, postgres_server
from support.servers import Document
from support.tap import Tap, environment
from support.tools import ROOT, tap_bin, tool

SSN = "078-05-1120"


@pytest.fixture(scope="module")
def postgres() -> Iterator[Postgres]:
    with postgres_server() as server:
        yield server


@pytest.fixture
def project(tap: Tap, tmp_path: Path) -> Project:
    return Project(tmp_path, dict(tap.config))


@pytest.fixture
def table(project: Project, postgres: Postgres, db: Database[Document]) -> Callable[[str], list[Json]]:
    """Adds target-postgres to the project, and reads a table that it loaded."""
    project.add_loader("target-postgres", postgres.target_config(db.name))
    return lambda name: postgres.query(f'SELECT * FROM "{db.name}"."{name}"')


def numbers(rows: list[Json]) -> list[int]:
    return sorted(row["document"]["n"] for row in rows)


def test_the_demo_brings_only_what_is_new_in_its_second_run() -> None:
    env = environment() | {"TAP_BIN": str(tap_bin())}
    done = subprocess.run([ROOT / "scripts/demo"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = [line for line in done.stdout.splitlines() if line.endswith(" rows")]
    assert counts == ["customers: 200 rows", "orders: 1000 rows", "customers: 2 rows", "orders: 3 rows"]


def test_a_pipe_into_target_jsonl_resumes_from_the_state_it_printed(tap: Tap, db: Database[Document]) -> None:
    (tap.folder / "tap.json").write_text(json.dumps(tap.config))
    (tap.folder / "target.json").write_text(json.dumps({"do_timestamp_file": False}))
    (tap.folder / "state.json").touch()
    pipe = '"$0" --config tap.json --state state.json | "$1" --config target.json >> state.json'
    for first in (0, 3):
        db.users.insert_many(
            {"n": n, "at": datetime(2024, 1, 1), "price": Decimal128("1.50")} for n in range(first, first + 3)
        )
        command = ["bash", "-o", "pipefail", "-c", pipe, tap_bin(), tool("target-jsonl")]
        subprocess.run(command, cwd=tap.folder, env=environment(), check=True)
    rows = [json.loads(line) for line in (tap.folder / "users.jsonl").read_text().splitlines()]
    assert numbers(rows) == list(range(6))


def test_config_test_invoke_and_select_work(project: Project, db: Database[Document]) -> None:
    db.users.insert_one({"address": {"city": "Oslo"}})
    tested = project.run("config", "test", "tap-mongodb")
    assert "configuration is valid" in tested.stdout + tested.stderr
    assert "users.document.address.city" in project.run("select", "tap-mongodb", "--list").stdout
    invoked = project.run("invoke", "tap-mongodb")
    assert [row["address"] for row in invoked.documents("users")] == [{"city": "Oslo"}]


def test_the_readme_sets_up_a_project_that_hides_secrets(project: Project, tap: Tap, db: Database[Document]) -> None:
    db.users.insert_one({"n": 1})
    project.remove_tap()
    ours = {
        "hub/tap-mongodb.yml": str(ROOT / "hub/tap-mongodb.yml"),
        "mongodb://localhost:27017": tap.config["mongodb_connection_string"],
        "shop": db.name,
    }
    for command in re.findall(r"^meltano (.*)", (ROOT / "README.md").read_text(), re.MULTILINE):
        project.run(*(ours.get(word, word) for word in command.split()))
    assert numbers(project.take_jsonl()["users"]) == [1]

    project.tap["config"]["password"] = SSN
    listed = project.run("config", "list", "tap-mongodb").stdout
    assert tap.config["database"] in listed
    assert SSN not in listed and tap.config["mongodb_connection_string"] not in listed


def test_run_el_and_full_refresh_keep_their_state(project: Project, db: Database[Document]) -> None:
    el = ("el", "tap-mongodb", "target-jsonl", "--state-id", "dev:tap-mongodb-to-target-jsonl")
    project.tap["metadata"] = {"events": {"replication-method": "LOG_BASED"}}

    def insert(n: int) -> None:
        db.users.insert_one({"n": n})
        db.events.insert_one({"n": n})

    def loaded() -> dict[str, list[int]]:
        return {stream: numbers(rows) for stream, rows in project.take_jsonl().items()}

    insert(1)
    project.run("run", "tap-mongodb", "target-jsonl")
    assert loaded() == {"users": [1], "events": [1]}
    insert(2)
    project.run("run", "--full-refresh", "tap-mongodb", "target-jsonl")
    assert loaded() == {"users": [1, 2], "events": [1, 2]}
    insert(3)
    project.run(*el)
    assert loaded() == {"users": [3], "events": [3]}


def test_meltano_parses_the_levels_and_metrics_of_our_logs(project: Project, db: Database[Document]) -> None:
    db.users.insert_many([{}, {}])
    project.tap["config"]["owner"] = "data team"
    run = project.run("--log-format=json", "run", "tap-mongodb", "target-jsonl")
    events = [json.loads(line) for line in run.stderr.splitlines() if line.startswith("{")]
    ours = [event for event in events if event.get("name") == "tap-mongodb"]
    assert any(event["level"] == "warning" and event["event"].startswith("Ignoring") for event in ours), ours
    metrics = [event["metric_info"] for event in ours if event.get("metric_info")]
    assert sum(metric["value"] for metric in metrics if metric["metric"] == "record_count") == 2


def test_rules_that_meltano_rewrites_still_withhold_data(project: Project, db: Database[Document]) -> None:
    for name in ("users", "secrets", "tokens"):
        db[name].insert_one({"n": 1, "ssn": SSN})
    rules = {"users": {"document.ssn": None}, "tokens": None}
    include, exclude = {db.name[:-2] + ".*": []}, {".*": ["secrets"]}
    for spelled in (lambda value: value, json.dumps):
        project.tap["config"] |= {
            "include_filter": spelled(include),
            "exclude_filter": spelled(exclude),
            "stream_maps": spelled(rules),
        }
        run = project.run("invoke", "tap-mongodb")
        assert numbers(run.rows()) == [1] and SSN not in run.stdout


def test_swapping_the_python_tap_for_ours_loses_overwrites_and_doubles_no_row(
    project: Project, db: Database[Document], table: Callable[[str], list[Json]]
) -> None:
    project.tap["metadata"] = {
        "users": {"replication-method": "INCREMENTAL"},
        "events": {"replication-method": "LOG_BASED"},
    }
    db.create_collection("events")
    db.users.insert_one({"n": 0})
    ours = dict(project.tap)
    del project.tap["settings"], project.tap["settings_group_validation"]
    project.tap.update(executable=str(tool("python-tap", "tap-mongodb")), capabilities=["catalog", "discover", "state"])
    project.run("run", "tap-mongodb", "target-postgres")

    def change_and_load(n: int) -> dict[str, list[Json]]:
        db.users.insert_many([{"n": n}, {"n": n + 1}])
        inserted = db.events.insert_one({"n": n}).inserted_id
        db.events.update_one({"_id": inserted}, {"$set": {"seen": True}})
        db.events.delete_one({"n": n - 2})
        project.run("run", "tap-mongodb", "target-postgres")
        return {name: table(name) for name in ("users", "events")}

    before = change_and_load(1)
    project.tap.update(ours)
    change_and_load(3)
    after = change_and_load(5)

    for name, rows in before.items():
        kept = [{column: row[column] for column in rows[0]} for row in after[name]]
        assert all(row in kept for row in rows), name
    assert numbers(after["users"]) == list(range(7))
    # The Python tap leaves an empty row for its first run, which had no event.
    log = sorted((row for row in after["events"] if row["operation_type"]), key=lambda row: row["replication_key"])
    assert [row["operation_type"] for row in log] == ["insert", "update", *2 * ["insert", "update", "delete"]]
    assert len(after["events"]) - len(log) == len(before["events"]) - 2


@pytest.mark.parametrize("layout", ["object", "columns"])
@pytest.mark.parametrize("target", ["target-postgres", "target-duckdb"])
def test_a_drifting_collection_loads_unchanged_and_without_a_deselected_field(
    project: Project, db: Database[Document], table: Callable[[str], list[Json]], target: str, layout: str
) -> None:
    warehouse = project.folder / "warehouse.duckdb"
    project.add_loader("target-duckdb", {"filepath": str(warehouse), "default_target_schema": "shop"})
    project.tap["config"] |= {"document_layout": layout, "datetime_format": "naive", "sample_size": 3}
    project.tap["select"] = ["users.*", "!users.document.ssn", "!users.ssn"]
    first = [{"n": n, "age": 30 + n, "active": True, "name": f"user {n}", "home": {"city": "Oslo"}} for n in range(3)]
    drifted = [
        {"n": 3, "age": 2.5, "active": "yes", "name": "user 3", "tags": ["a", 1]},
        {"n": 4, "age": "unknown", "active": 0, "home": "none", "score": 0.1},
        {"n": 5, "age": 2**62 + 1, "name": {"first": "Ada"}, "tags": {"a": [[1], []]}},
    ]
    # The second sample is of the oldest, the newest and one more: not of the one with the field, most likely.
    later = [{"n": n, "age": n} for n in range(6, 300)]
    db.users.insert_many(dict(document) for document in first)
    project.run("run", "tap-mongodb", target)
    db.users.insert_many(document | ({"ssn": SSN} if document["n"] == 4 else {}) for document in drifted + later)
    project.run("run", "tap-mongodb", target)

    rows = table("users") if target == "target-postgres" else duckdb_rows(warehouse, "shop.users")
    assert SSN not in repr(rows)
    assert sorted(map(source_document, rows), key=lambda document: document["n"]) == first + drifted + later


def duckdb_rows(file: Path, name: str) -> list[Json]:
    with duckdb.connect(file, read_only=True) as connection:
        return [json.loads(row) for (row,) in connection.execute(f"SELECT to_json(t) FROM {name} t").fetchall()]


def source_document(row: Json) -> Document:
    """What a row says that its document was, less the `_id`, in either layout."""
    envelope = ("_", "replication_key", "object_id", "operation_type", "cluster_time", "namespace")
    fields = row.get("document") or row | (row["_rescued"] or {})
    fields = {name: float(value) if isinstance(value, Decimal) else value for name, value in fields.items()}
    return {name: value for name, value in fields.items() if value is not None and not name.startswith(envelope)}


def test_batch_files_load_into_postgres(
    project: Project, db: Database[Document], table: Callable[[str], list[Json]]
) -> None:
    at = datetime(2024, 1, 2, 3, 4, 5, 678000, tzinfo=UTC)
    for first, compression in ((0, "gzip"), (250, "none")):
        db.users.insert_many({"n": n, "at": at, "home": {"city": "Oslo"}} for n in range(first, first + 250))
        root = project.folder / compression
        project.tap["config"]["batch_config"] = {
            "encoding": {"format": "jsonl", "compression": compression},
            "storage": {"root": f"file://{root}"},
            "batch_size": 100,
        }
        project.run("run", "tap-mongodb", "target-postgres")
        assert len(list(root.iterdir())) >= 3
        assert numbers(table("users")) == list(range(first + 250))
    documents = [row["document"] for row in table("users")]
    assert {datetime.fromisoformat(document["at"]) for document in documents} == {at}
    assert all(document["home"] == {"city": "Oslo"} for document in documents)
