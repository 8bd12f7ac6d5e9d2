"""Batch files hold exactly what RECORD mode would, appear whole or not at all, and open in other tools."""

import json
import re
import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pymongo.database import Database
from singer_sdk.batch import BaseBatchReader
from singer_sdk.helpers._batch import BaseBatchFileEncoding
from support.faults import FailPoint
from support.meltano import Project
from support.output import Json, Run, batch_paths, read_batch, read_table, replay
from support.postgres import postgres_server
from support.s3 import SECRET_KEY, S3Server
from support.tap import Tap
from support.tools import ROOT
from support.values import drifting_documents, exactly, files, numbered, old_id, portable, present

Db = Database[Json]

every_format = pytest.mark.parametrize("file_format", ["arrow", "parquet", "jsonl"])
columnar = pytest.mark.parametrize("file_format", ["arrow", "parquet"])

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@pytest.fixture
def root(tmp_path: Path) -> Path:
    return tmp_path / "files"


@pytest.fixture(scope="module")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3Server]:
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


def fill(db: Db, count: int, collection: str = "things", noise_bytes: int = 4) -> list[str]:
    """Inserts documents that do not compress, and returns their `object_id`s."""
    rng = Random(count)
    db[collection].insert_many(numbered(*({"n": n, "noise": rng.randbytes(noise_bytes)} for n in range(count))))
    return [str(old_id(n)) for n in range(count)]


def announced(run: Run) -> list[Path]:
    return [path for batch in run.of_type("BATCH") for path in batch_paths(batch)]


def comparable(row: Json) -> dict[str, str]:
    """A file cannot tell a missing field from a null one, nor `2` from `2.0` in a column of doubles."""
    if isinstance(row.get("document"), dict):
        row = row | {"document": present(row["document"])}
    whole = {name: int(value) for name, value in row.items() if isinstance(value, float) and value.is_integer()}
    return {name: exactly(value) for name, value in present(row | whole).items()}


def document_types(path: Path, file_format: str) -> dict[str, Any]:
    return {field.name: field.type for field in read_table(path, file_format).schema.field("document").type}


SHAPES: dict[str, Json] = {
    "object": {},
    "columns": {"document_layout": "columns"},
    "flat": {"document_layout": "flat"},
    "flattened": {"flattening_enabled": True, "flattening_max_depth": 2},
    "mapped": {
        "stream_maps": {
            "things": {
                "__alias__": "renamed",
                "__filter__": "object_id[-1] != '0'",
                "namespace": None,
                "document.f1": None,
                "digest": "md5(object_id)",
            }
        }
    },
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", [1, 2])
def test_each_format_holds_the_rows_of_record_mode(tap: Tap, db: Db, root: Path, shape: str, seed: int) -> None:
    documents = [each | {"n": n, "o": {"n": n, "s": "x"}} for n, each in enumerate(drifting_documents(seed, 500))]
    tap.config |= SHAPES[shape]
    db.things.insert_many(documents[:100])
    catalog = tap.discover()
    db.things.insert_many(documents[100:])
    if shape == "flat":
        declared = {"n": {"type": "number"}, "o": {"type": "object"}, "f0": {}, "f9": {}}
        catalog.entry("things")["schema"]["properties"] |= declared
    records = tap.run(catalog=catalog)
    [stream] = {message["stream"] for message in records.of_type("RECORD")}
    assert len(records.records()) > 450

    for file_format in ("arrow", "parquet", "jsonl"):
        run = tap.run(config=files(file_format, root, batch_size=120), catalog=catalog)
        assert not run.records()
        assert list(map(comparable, run.rows(stream))) == list(map(comparable, records.records())), file_format
        assert run.schema(stream) == records.schema(stream)
        declared_now: set[str] = set()
        for message in run.messages:
            if message["type"] == "SCHEMA":
                declared_now = set(message["schema"]["properties"])
            elif message["type"] == "BATCH":
                assert {name for row in read_batch(message) for name in row} <= declared_now


@pytest.mark.parametrize(
    ("file_format", "compression", "labelled", "suffix"),
    [
        ("jsonl", None, "gzip", "-1.json.gz"),
        ("jsonl", "gzip", "gzip", "-1.json.gz"),
        ("jsonl", "none", "none", "-1.json"),
        ("arrow", None, "none", "=1.arrow"),
        ("arrow", "gzip", "none", "=1.arrow"),
        ("arrow", "lz4", "lz4", "=1.arrow"),
        ("arrow", "zstd", "zstd", "=1.arrow"),
        ("parquet", None, "snappy", "=1.parquet"),
        ("parquet", "none", "none", "=1.parquet"),
        ("parquet", "gzip", "gzip", "=1.parquet.gz"),
        ("parquet", "lz4", "lz4", "=1.parquet"),
        ("parquet", "zstd", "zstd", "=1.parquet"),
    ],
)
def test_the_message_is_true_to_the_bytes_and_the_sdk_reads_them(
    tap: Tap, db: Db, root: Path, file_format: str, compression: str | None, labelled: str, suffix: str
) -> None:
    documents = numbered(*({"n": n, "text": "again " * 50} for n in range(3000)))
    db.things.insert_many(documents)
    [batch] = tap.run(config=files(file_format, root, compression)).of_type("BATCH")
    [path] = batch_paths(batch)

    assert batch["encoding"] == {"format": file_format, "compression": labelled}
    assert re.fullmatch(f"tap-mongodb--things-{UUID}{re.escape(suffix)}", path.name)
    if file_format == "parquet":
        codec = pq.read_metadata(path).row_group(0).column(0).compression
        assert codec.lower().startswith(labelled.replace("none", "uncompressed"))
    else:
        assert (path.stat().st_size < 3000 * 300) == (labelled != "none")
    with path.open("rb") as file:
        rows = BaseBatchReader.from_encoding(BaseBatchFileEncoding(**batch["encoding"])).read(file)
        assert [row["document"] for row in rows] == portable(documents)


@every_format
def test_batch_size_bounds_each_file_and_a_state_follows_it(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    ids = fill(db, 2500)
    run = tap.run(config=files(file_format, root, batch_size=1000))

    assert run.ids() == ids
    assert [len(read_batch(batch)) for batch in run.of_type("BATCH")] == [1000, 1000, 500]
    assert [re.search(r"[-=](\d+)\.", path.name)[1] for path in announced(run)] == ["1", "2", "3"]
    assert re.fullmatch(r"SCHEMA( STATE)*( BATCH( STATE)+){3}", " ".join(each["type"] for each in run.messages))
    assert set(root.iterdir()) == set(announced(run))


@every_format
def test_every_state_has_been_earned_by_the_files_before_it(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    ids = fill(db, 1000)
    tap.config |= files(file_format, root, batch_size=300)
    delivered: set[str] = set()
    for message in tap.run().messages:
        if message["type"] == "BATCH":
            delivered |= {row["object_id"] for row in read_batch(message)}
        elif message["type"] == "STATE":
            assert delivered | set(tap.run(state=message["value"]).ids()) == set(ids)


@every_format
def test_a_run_with_no_rows_writes_no_file(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    db.create_collection("empty")
    fill(db, 10, "filtered")
    run = tap.run(config=files(file_format, root) | {"stream_maps": {"filtered": {"__filter__": "False"}}})
    assert not run.of_type("BATCH")
    assert not list(root.iterdir())


@columnar
def test_file_schemas_only_widen_within_a_run_and_between_runs(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    tap.config |= files(file_format, root, batch_size=100)
    db.things.insert_many(numbered(*[{"n": 1, "s": "x"}] * 150))
    catalog = tap.discover()
    db.things.insert_many(numbered(*[{"n": 2.5, "late": True}] * 150, *[{"n": 3}] * 150, start=150))
    first = tap.run(catalog=catalog)
    db.things.delete_many({})
    db.things.insert_many(numbered({"n": 4}, start=450))
    second = tap.run(catalog=tap.discover(), state=first.state)

    schemas = [document_types(path, file_format) for path in announced(first) + announced(second)]
    for before, after in zip(schemas, schemas[1:], strict=False):
        assert all(after[name] in (column_type, pa.json_()) for name, column_type in before.items())
    assert schemas[-1] == {"_id": pa.string(), "n": pa.json_(), "s": pa.string(), "late": pa.bool_()}
    assert list(schemas[-1]) == list(schemas[-2])
    assert [document["n"] for document in first.documents()] == [1] * 150 + [2.5] * 150 + [3] * 150


@columnar
def test_past_1000_fields_the_document_is_one_json_column(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    documents = numbered(*({f"f{n}": n for n in range(start, start + 600)} for start in (0, 600)))
    db.things.insert_many(documents)
    run = tap.run(config=files(file_format, root))

    assert read_table(announced(run)[-1], file_format).schema.field("document").type == pa.json_()
    assert list(map(present, run.documents())) == portable(documents)


@every_format
@pytest.mark.parametrize("layout", ["object", "columns"])
def test_odd_documents_give_valid_files(tap: Tap, db: Db, root: Path, file_format: str, layout: str) -> None:
    odd_keys = {"": 1, "a.b": 2, "a$": 3, 'q"\n': 4, "😀": 5, "Case": 6, "case": 7}
    db.things.insert_many(
        numbered({}, {"o": {}, "a": [], "null": None}, {"a": [[], [1, [2]], {}, None], "null": None}, odd_keys)
    )
    tap.config["document_layout"] = layout
    run = tap.run(config=files(file_format, root))

    assert list(map(comparable, run.rows())) == list(map(comparable, tap.run().records()))
    if file_format == "parquet":
        rows = duckdb.read_parquet(list(map(str, announced(run))), union_by_name=True).select("object_id").fetchall()
        assert [object_id for (object_id,) in rows] == run.ids()
    elif file_format == "arrow":
        for path in announced(run):
            read_table(path, file_format).validate(full=True)


@every_format
def test_the_largest_documents_are_written_whole(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    documents = numbered({"text": "small"}, {"text": "x" * 16_700_000}, {"inner": ["y" * 16_700_000]})
    db.things.insert_many(documents)
    got = tap.run(config=files(file_format, root, "none")).documents()
    assert [hash(exactly(present(each))) for each in got] == [hash(exactly(each)) for each in portable(documents)]


@every_format
def test_a_snapshot_goes_to_files_and_no_batch_follows_a_record(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    fill(db, 300)
    tap.config |= files(file_format, root, batch_size=100) | {"emit_activate_version_messages": True}
    catalog = tap.discover().replicate("LOG_BASED")
    first = tap.run(catalog=catalog)
    for value in (1, 2, 3):
        db.things.update_one({"n": 5}, {"$set": {"changed": value}})
    db.things.delete_one({"n": 6})
    db.things.insert_many(numbered({"n": "new"}, start=300))
    second = tap.run(catalog=catalog, state=first.state)

    assert (len(first.rows()), first.records()) == (300, [])
    kinds = {message["type"] for message in second.messages} - {"SCHEMA", "STATE"}
    assert kinds == ({"RECORD"} if file_format == "arrow" else {"BATCH"})
    table = replay(first.messages + second.messages, "things")
    assert [present(row["document"]) for row in table.values()] == portable(list(db.things.find(sort={"_id": 1})))


def test_activate_version_never_follows_files(tap: Tap, db: Db, root: Path) -> None:
    fill(db, 10)
    config = files("jsonl", root) | {"emit_activate_version_messages": True}
    run = tap.run(config=config, catalog=tap.discover().replicate("FULL_TABLE"))
    assert (len(run.rows()), run.of_type("ACTIVATE_VERSION")) == (10, [])


def test_batch_config_without_an_encoding_writes_records(tap: Tap, db: Db, root: Path) -> None:
    fill(db, 3)
    assert len(tap.run(config={"batch_config": {"storage": {"root": str(root)}}}).records()) == 3


@every_format
def test_kills_lose_nothing_and_leave_no_broken_file(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    ids = fill(db, 20_000)
    tap.config |= files(file_format, root, batch_size=200)
    catalog, rng = tap.discover(), Random(5)
    delivered: set[str] = set()
    state, kills = None, 0
    while True:
        process = tap.start(catalog=catalog, state=state)
        for _ in range(rng.randrange(30)):
            process.next_message()
        run = process.kill()
        delivered |= set(run.ids())
        state = run.states[-1] if run.states else state
        if run.code == 0:
            break
        assert run.code == -signal.SIGKILL, run.stderr
        kills += 1
        if delivered == set(ids):
            break

    assert kills > 1
    assert delivered == set(ids)
    encoding = {"format": file_format, "compression": "gzip"}
    for path in root.glob("tap-mongodb--*"):
        assert read_batch({"encoding": encoding, "manifest": [str(path)]})


@every_format
def test_a_signal_leaves_only_announced_files(tap: Tap, db: Db, root: Path, file_format: str) -> None:
    ids = fill(db, 20_000)
    tap.config |= files(file_format, root, batch_size=20)
    process = tap.start()
    process.read_until("BATCH")
    run = process.stop(code=143)

    assert set(root.iterdir()) == set(announced(run))
    assert run.ids() + tap.run(config={"batch_config": None}, state=run.state).ids() == ids


@pytest.mark.parametrize("spelling", ["{folder}/a b=c%41", "file://{folder}/a b=c%41", "a b=c%41", "file://a b=c%41"])
def test_local_urls_are_absolute_and_unescaped(tap: Tap, db: Db, spelling: str) -> None:
    fill(db, 3)
    config = files("arrow", spelling.format(folder=tap.folder))
    config["batch_config"]["storage"]["prefix"] = "daily-"
    run = tap.run(config=config)

    [[url]] = [batch["manifest"] for batch in run.of_type("BATCH")]
    assert url.startswith(f"file://{tap.folder}/a b=c%41/daily-tap-mongodb--things-")
    assert len(run.rows()) == 3


def test_the_default_root_is_the_sdks(tap: Tap, db: Db) -> None:
    fill(db, 3)
    run = tap.run(config={"batch_config": {"encoding": {"format": "jsonl"}}}, env={"TMPDIR": str(tap.folder)})
    assert [path.parent for path in announced(run)] == [tap.folder / "singer-sdk"]


def test_no_collection_name_leads_out_of_the_root(tap: Tap, db: Db, root: Path) -> None:
    names = ("a/../../../up", "/abs", "back\\slash", "a b?c#d%2f*", "new\nline", "é😀", "x" * 230)
    for name in names:
        db.command("insert", name, documents=[{"n": 1}])
    run = tap.run(config=files("parquet", root / "inner"))

    assert sorted(row["namespace"]["collection"] for row in run.rows()) == sorted(names)
    assert {path for path in root.rglob("*") if path.is_file()} == set(announced(run))
    assert {path.parent for path in announced(run)} == {root / "inner"}


@pytest.mark.parametrize(
    ("encoding", "valid"),
    [
        ({"format": "csv"}, ("arrow", "parquet", "jsonl")),
        ({"format": "parquet", "compression": "rar"}, ("gzip", "zstd", "lz4", "snappy", "none")),
        ({"format": "jsonl", "compression": "zstd"}, ("gzip", "none")),
        ({"format": "arrow", "compression": "snappy"}, ("zstd", "lz4", "none")),
    ],
)
def test_an_unknown_encoding_lists_the_valid_ones(tap: Tap, encoding: Json, valid: tuple[str, ...]) -> None:
    run = tap.run("--check=config", config={"batch_config": {"encoding": encoding}}, code=1)
    assert all(name in run.stderr + run.stdout for name in valid)


def test_an_unknown_scheme_lists_the_valid_ones(tap: Tap, db: Db) -> None:
    fill(db, 1)
    run = tap.run(config=files("arrow", "ftp://127.0.0.1:1/files"), code=1)
    assert all(scheme in run.stderr for scheme in ("s3://", "gs://", "az://"))


def test_an_unwritable_root_fails_before_any_reading(tap: Tap, db: Db, root: Path) -> None:
    fill(db, 3)
    root.write_text("a file, so not even a superuser can make a folder in it")
    db.command("profile", 2)
    run = tap.run(config=files("arrow", root / "inner"), code=1)

    assert str(root) in run.stderr
    assert not run.of_type("BATCH")
    assert not list(db.system.profile.find({"appName": db.name, "ns": f"{db.name}.things"}))


@every_format
def test_a_full_disk_leaves_no_part_of_a_file_and_no_state_for_it(
    tap: Tap, db: Db, root: Path, file_format: str
) -> None:
    ids = fill(db, 200)
    noise = Random(6).randbytes(1_000_000)
    db.things.update_one({"n": 150}, {"$set": {"noise": noise}})
    # A limit on file size fails a write part-way, as a full disk does.
    limited = tap.folder / "limited-tap"
    limited.write_text(f"#!/bin/sh\ntrap '' XFSZ\nulimit -f 500\nexec {shlex.quote(str(tap.binary))} \"$@\"\n")
    limited.chmod(0o755)
    run = Tap(tap.folder, tap.config, limited).run(config=files(file_format, root, batch_size=100), code=1)

    assert str(root) in run.stderr
    assert run.ids() == ids[:100]
    assert set(root.iterdir()) == set(announced(run))
    assert tap.run(state=run.state).ids() == ids[100:]


def documented(heading: str, language: str) -> str:
    """The first block of code in a language below a heading of the manual."""
    section = (ROOT / "docs/batch-files.md").read_text().partition(f"## {heading}")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.mark.parametrize("file_format", ["jsonl", "parquet"])
def test_the_documented_meltano_run_loads_files_into_postgres(tap: Tap, db: Db, file_format: str) -> None:
    settings = yaml.safe_load(documented("Load into PostgreSQL", "yaml"))
    settings["batch_config"]["encoding"]["format"] = file_format
    project = Project(tap.folder, tap.config | settings)
    project.tap["metadata"] = {"*": {"replication-method": "LOG_BASED"}}
    noon = datetime(2024, 1, 1, 12)
    db.orders.insert_many(numbered(*({"n": n, "at": noon, "lines": [{"n": n}], "to": {"n": n}} for n in range(3))))
    with postgres_server() as postgres:
        project.add_loader("target-postgres", postgres.target_config("shop"))
        project.run("run", "tap-mongodb", "target-postgres")
        for value in (10, 20, "many"):
            db.orders.update_one({"_id": old_id(1)}, {"$set": {"n": value}})
        project.run("run", "tap-mongodb", "target-postgres")
        rows = postgres.query('SELECT n, "at", lines, "to", _rescued FROM shop.orders ORDER BY object_id')

    expected = [{"n": n, "at": noon, "lines": [{"n": n}], "to": {"n": n}, "_rescued": None} for n in range(3)]
    expected[1] |= {"n": None, "_rescued": {"n": "many"}}
    if file_format == "parquet":
        # The SDK's reader leaves JSON columns as text.
        rows = [row | {name: json.loads(row[name] or "null") for name in ("lines", "to", "_rescued")} for row in rows]
    assert rows == expected
    assert len(list((tap.folder / "batches").iterdir())) == 2


def test_the_documented_duckdb_query_reads_our_parquet(tap: Tap, db: Db, monkeypatch: pytest.MonkeyPatch) -> None:
    config, query = json.loads(documented("Query with DuckDB", "json")), documented("Query with DuckDB", "sql")
    tap.config = config | tap.config
    monday, tuesday = datetime(2024, 1, 1, 23, 30), datetime(2024, 1, 2, 0, 30)
    db.orders.insert_many(numbered({"at": monday, "total": 1.5}, {"at": monday, "total": 2.0}))
    first = tap.run()
    db.orders.insert_many(numbered({"at": tuesday, "total": 4.0, "coupon": "new field"}, start=2))
    tap.run(state=first.state)

    monkeypatch.chdir(tap.folder)
    assert duckdb.connect().sql(query).fetchall() == [(monday.date(), 2, 3.5), (tuesday.date(), 1, 4.0)]


def download(s3: S3Server, run: Run, folder: Path) -> list[Json]:
    rows = []
    for batch in run.of_type("BATCH"):
        [url] = batch["manifest"]
        (folder / "download").write_bytes(s3.read(url))
        rows += read_batch(batch | {"manifest": [str(folder / "download")]})
    return rows


@every_format
def test_files_are_uploaded_to_s3(tap: Tap, db: Db, s3: S3Server, file_format: str) -> None:
    fill(db, 250)
    folder = f"s3://{s3.make_bucket()}/raw/day=1"
    run = tap.run(config=files(file_format, folder, batch_size=100), env=s3.environment)

    assert {url for batch in run.of_type("BATCH") for url in batch["manifest"]} == s3.list(folder)
    assert list(map(comparable, download(s3, run, tap.folder))) == list(map(comparable, tap.run().records()))


def test_a_file_of_many_parts_is_uploaded_whole(tap: Tap, db: Db, s3: S3Server) -> None:
    fill(db, 200, noise_bytes=100_000)
    run = tap.run(config=files("arrow", f"s3://{s3.make_bucket()}"), env=s3.environment)

    [batch] = run.of_type("BATCH")
    assert len(s3.read(batch["manifest"][0])) > 25_000_000
    got = [hash(row["document"]["noise"]) for row in download(s3, run, tap.folder)]
    assert got == [hash(portable(each["noise"])) for each in db.things.find(sort={"_id": 1})]


def test_a_refused_login_to_s3_fails_at_the_start_and_shows_no_secret(tap: Tap, db: Db, s3: S3Server) -> None:
    fill(db, 3)
    folder = f"s3://{s3.make_bucket()}"
    environment = s3.environment | {"AWS_SECRET_ACCESS_KEY": f"wrong-{SECRET_KEY}"}
    run = tap.run(config=files("arrow", folder), env=environment, code=1)

    assert folder in run.stderr
    assert SECRET_KEY not in run.stderr
    assert not run.of_type("SCHEMA")


def test_a_failed_upload_earns_no_state(
    tap: Tap, db: Db, s3: S3Server, fail: Callable[..., AbstractContextManager[FailPoint]]
) -> None:
    ids = fill(db, 300)
    bucket, catalog = s3.make_bucket(), tap.discover()
    with fail(["find"], times=1, blockConnection=True, blockTimeMS=500) as reading:
        process = tap.start(config=files("parquet", f"s3://{bucket}"), catalog=catalog, env=s3.environment)
        reading.wait()
        process.process.send_signal(signal.SIGSTOP)
        s3.remove_bucket(bucket)
        process.process.send_signal(signal.SIGCONT)
        run = process.finish(code=1)

    assert bucket in run.stderr
    assert not run.of_type("BATCH")
    assert tap.run(state=run.states[-1] if run.states else None).ids() == ids
