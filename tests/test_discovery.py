"""Discovery: sampling, inference, statistics, stream names, rediscovery and the reports."""

import random
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import jsonschema
import pytest
from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from pymongo.database import Database
from support import raw_bson
from support.catalog import Catalog
from support.output import Json
from support.profiler import profile
from support.servers import Document, ReplicaSet
from support.tap import Tap

Db = Database[Document]


def fields(catalog: Catalog, stream: str) -> Json:
    return catalog.entry(stream)["schema"]["properties"]["document"].get("properties", {})


def test_sparse_and_polymorphic_fields_carry_their_type_counts(tap: Tap, db: Db) -> None:
    db.users.insert_many([{"age": 1, "note": None}, {"age": 2, "rare": True}, {"age": "x"}, {"age": None}])
    found = fields(tap.discover(), "users")
    assert found["age"]["x-bson-types"] == {"int": 2, "string": 1, "null": 1}
    assert set(found["age"]["type"]) == {"integer", "string", "null"}
    assert found["rare"] == {"type": ["boolean", "null"], "x-bson-types": {"bool": 1}}
    assert "type" not in found["note"]


def test_every_property_has_metadata_also_in_array_items(tap: Tap, db: Db) -> None:
    db.users.insert_one({"pets": [{"name": "a"}, [{"tag": {"id": {"too_deep": 1}}}]]})
    catalog = tap.discover()
    paths = {".".join(each["breadcrumb"][1::2]) for each in catalog.entry("users")["metadata"]}
    expected = {"_id", "pets", "pets.name", "pets.tag", "pets.tag.id"}
    assert {path for path in paths if path.startswith("document.")} == {f"document.{p}" for p in expected}
    assert set(catalog.entry("users")["schema"]["properties"]) <= paths
    assert catalog.metadata("users", "object_id")["inclusion"] == "automatic"
    assert "too_deep" in str(tap.discover(config={"max_schema_depth": 4}))
    assert "too_deep" in str(tap.run(catalog=catalog).documents("users"))


def test_an_object_keyed_by_data_stays_one_open_object(tap: Tap, db: Db) -> None:
    db.stats.insert_many(
        {"by_day": {f"2024-01-{n % 9 + 1:02}": n}, "by_id": {str(ObjectId()): n}, "by_name": {f"ann{n}": n}}
        for n in range(100)
    )
    catalog = tap.discover()
    for name in ("by_day", "by_id", "by_name"):
        assert fields(catalog, "stats")[name]["type"] == ["object", "null"]
        assert "properties" not in fields(catalog, "stats")[name]
    assert tap.run(catalog=catalog).documents("stats")[7]["by_name"] == {"ann7": 7}


def random_value(rng: random.Random, depth: int) -> Any:
    if depth and rng.random() < 0.4:
        items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        return items if rng.random() < 0.5 else {rng.choice("abc"): item for item in items}
    scalars = [None, True, 1, Int64(2), 2.5, float("nan"), "text", ObjectId(rng.randbytes(12)), Decimal128("1.50")]
    scalars += [datetime(2024, 1, 2, tzinfo=UTC), DatetimeMS(2**50), Timestamp(1700000000, 1), b"\xff"]
    scalars += [Binary(rng.randbytes(16), 4), Regex("a", "i"), Code("f"), Code("f", {"a": 1}), DBRef("c", 1)]
    return rng.choice([*scalars, MinKey(), MaxKey()])


@pytest.mark.parametrize(
    "config",
    [
        {"datetime_conversion": "datetime_clamp", "datetime_format": "naive"},
        {"datetime_conversion": "datetime_auto"},
        {"datetime_conversion": "datetime_ms"},
        {"value_format": "extended"},
        {"datetime_conversion": "datetime_auto", "document_layout": "columns"},
        {"datetime_conversion": "datetime_ms", "document_layout": "columns"},
    ],
    ids=lambda config: "-".join(config.values()),
)
def test_every_sampled_document_validates_against_the_catalog(tap: Tap, db: Db, config: Json) -> None:
    rng = random.Random(4)
    # With few documents most fields have one or two types, so that a wrong one cannot hide.
    db.mixed.insert_many({f"f{n}": random_value(rng, 4) for n in range(200) if rng.random() < 0.6} for _ in range(3))
    catalog = tap.discover(config=config)
    validator = jsonschema.Draft7Validator(catalog.entry("mixed")["schema"])
    records = tap.run(config=config, catalog=catalog).records("mixed")
    assert len(records) == 3
    for record in records:
        validator.validate(record)


def test_odd_documents_do_not_fail_discovery(tap: Tap, db: Db) -> None:
    bad_text = raw_bson.element(raw_bson.STRING, b"k\xff", raw_bson.string(b"\xff"))
    repeated = raw_bson.field("twice", 1) + raw_bson.field("twice", "last")
    raw_bson.insert_raw(db.odd, raw_bson.document(raw_bson.field("_id", 1), bad_text, repeated))
    nested: Any = 1
    for _ in range(150):
        nested = [nested]
    db.odd.insert_one({"far": DatetimeMS(2**60), "nested": nested, "wide": {f"k{n}": n for n in range(20_000)}})
    catalog = tap.discover()
    found = fields(catalog, "odd")
    assert set(found) == {"_id", "k\ufffd", "twice", "far", "nested", "wide"}
    assert found["twice"]["x-bson-types"]["string"] == 1 == sum(found["twice"]["x-bson-types"].values())
    assert len(str(catalog)) < 10_000
    assert tap.run("--test=schema", catalog=catalog).schema("odd")


def test_a_large_collection_is_sampled_at_both_ends_and_between_with_bounded_work(tap: Tap, db: Db) -> None:
    rng = random.Random(1)
    era = {0: "oldest", 19_999: "newest"}
    ids = (str(uuid.UUID(bytes=rng.randbytes(16))) for _ in range(20_000))
    db.events.insert_many(
        {"_id": key, era.get(n, "middle" if 2_000 < n < 18_000 else "edge"): n} for n, key in enumerate(ids)
    )
    with profile(db) as operations:
        catalog = tap.discover(config={"sample_size": 200})
    assert {"oldest", "middle", "newest"} <= set(fields(catalog, "events"))
    assert 150 <= catalog.metadata("events")["sampled-documents"] <= 200
    assert catalog.metadata("events")["row-count"] == 20_000
    assert 0 < sum(each.get("docsExamined", 0) for each in operations) < 1_000
    assert tap.discover(config={"sample_size": 0}).metadata("events")["sampled-documents"] == 20_000


def test_large_documents_make_the_sample_smaller(tap: Tap, db: Db) -> None:
    db.files.insert_many({"content": bytes(1 << 20)} for _ in range(40))
    assert 8 <= tap.discover().metadata("files")["sampled-documents"] <= 32


def test_a_validator_adds_fields_that_no_document_has(tap: Tap, db: Db) -> None:
    properties = {"born": {"bsonType": "date", "description": "Day of birth"}, "ssn": {"bsonType": "string"}}
    db.create_collection("users", validator={"$jsonSchema": {"properties": properties}})
    found = fields(tap.discover(config={"streams": [{"collection": "users", "exclude_fields": ["ssn"]}]}), "users")
    assert list(found) == ["born"]
    assert (found["born"]["format"], found["born"]["description"]) == ("date-time", "Day of birth")


def test_the_catalog_holds_sizes_and_indexes(tap: Tap, db: Db) -> None:
    db.users.insert_many({"email": f"{n}@example.com"} for n in range(5))
    db.users.create_index([("email", -1)], unique=True, partialFilterExpression={"email": {"$gt": "hidden"}})
    catalog = tap.discover()
    facts = catalog.metadata("users")
    assert (facts["database-name"], facts["row-count"], facts["is-view"]) == (db.name, 5, False)
    assert facts["data-size-bytes"] == db.command("collStats", "users")["size"]
    assert facts["indexes"] == [
        {"name": "_id_", "key": {"_id": 1}, "unique": True},
        {"name": "email_-1", "key": {"email": -1}, "unique": True, "partial": True},
    ]
    [database] = catalog["databases"]
    assert (database["name"], database["collections"], database["row-count"]) == (db.name, 1, 5)


def test_every_kind_of_collection_is_discovered_and_syncs_unedited(tap: Tap, db: Db, server: ReplicaSet) -> None:
    db.create_collection("capped", capped=True, size=4096)
    can_cluster = server.version >= (5, 3)
    db.command(
        "create", "clustered", **({"clusteredIndex": {"key": {"_id": 1}, "unique": True}} if can_cluster else {})
    )
    db.create_collection("series", timeseries={"timeField": "at"})
    for name in ("capped", "clustered", "series"):
        db[name].insert_many({"at": datetime(2024, 1, n + 1, tzinfo=UTC), "tags": [n]} for n in range(3))
    views = {"same": [], "unwound": [{"$unwind": "$tags"}], "no_id": [{"$replaceWith": {"at": "$at"}}]}
    views["one_id"] = [{"$set": {"_id": 1}}]
    for name, pipeline in views.items():
        db.create_collection(name, viewOn="capped", pipeline=pipeline)
    db.create_collection("of_unwound", viewOn="unwound", pipeline=[])
    db.create_collection("of_series", viewOn="series", pipeline=[])
    catalog = tap.discover()
    assert len(catalog.names) == 9
    assert catalog.metadata("capped")["is-capped"]
    assert catalog.metadata("clustered").get("is-clustered", False) == can_cluster
    assert catalog.metadata("series")["collection-type"] == "timeseries"
    assert catalog.metadata("same")["is-view"]
    for run in (tap.run(catalog=catalog), tap.run()):
        for name in catalog.names:
            assert "at" in fields(catalog, name)
            assert len(run.records(name)) == 3
            key = ["object_id"] if name in ("capped", "clustered", "same") else []
            assert run.schema(name)["key_properties"] == key, name
    full = {name for name in catalog.names if catalog.entry(name).get("replication_method") == "FULL_TABLE"}
    assert full == set(catalog.names) - {"capped", "clustered"}


def test_views_and_time_series_are_sampled_at_their_newest_end_too(tap: Tap, db: Db) -> None:
    db.create_collection("series", timeseries={"timeField": "at"})
    for name in ("series", "plain"):
        db[name].insert_many({"at": datetime(2000 + n // 10, n % 10 + 1, 1, tzinfo=UTC)} for n in range(100))
        db[name].insert_one({"at": datetime(2024, 1, 1, tzinfo=UTC), "newest": 1})
    db.create_collection("view", viewOn="plain", pipeline=[{"$set": {"seen": True}}])
    catalog = tap.discover(config={"sample_size": 20})
    assert "newest" in fields(catalog, "series")
    assert "newest" in fields(catalog, "view")


def test_a_view_that_fails_is_listed_without_quoting_its_documents(tap: Tap, db: Db) -> None:
    db.users.insert_one({"pin": "hunter2"})
    db.create_collection("broken", viewOn="users", pipeline=[{"$set": {"n": {"$toInt": "$pin"}}}])
    run = tap.run("--discover")
    assert "broken" in run.stderr and '"broken"' in run.stdout
    assert "hunter2" not in run.stderr + run.stdout


def test_colliding_names_get_suffixes_that_stay(tap: Tap, db: Db) -> None:
    for name in ("users", "Users"):
        db[name].insert_one({"source": name})
    tap.config["prefix"] = "Shop"
    before = {entry["table_name"]: entry["tap_stream_id"] for entry in tap.discover()["streams"]}
    db.USERS.insert_one({"source": "USERS"})
    catalog = tap.discover()
    after = {entry["table_name"]: entry["tap_stream_id"] for entry in catalog["streams"]}
    assert before["users"] == "shop_users"
    assert before.items() < after.items()
    run = tap.run(catalog=catalog)
    for collection, stream in after.items():
        assert [document["source"] for document in run.documents(stream)] == [collection]


def test_what_is_missing_is_an_error_that_lists_what_exists(tap: Tap, db: Db) -> None:
    db.users.insert_one({})
    assert db.name in tap.run("--discover", config={"database": "nowhere"}, code=1).stderr
    assert '"users"' in tap.run("--discover", config={"filter_collections": ["usr"]}, code=1).stderr
    assert '"users"' in tap.run("--discover", config={"streams": [{"collection": "usr"}]}, code=1).stderr
    assert "ordrs" in tap.run("--discover", config={"filter_collections": ["USERS", "ordrs"]}).stderr


@pytest.mark.parametrize("command", ["listCollections", "collStats", "listIndexes", "aggregate"])
def test_a_passing_error_is_retried_and_never_taken_for_a_missing_privilege(
    tap: Tap, db: Db, fail: Callable[..., Any], command: str
) -> None:
    db.users.insert_one({"name": "Ann"})
    db.users.create_index("name")
    with fail([command], times=3, errorCode=262) as point:
        catalog = tap.discover()
        point.wait(3)
    assert "name" in fields(catalog, "users")
    assert len(catalog.metadata("users")["indexes"]) == 2
    assert catalog.metadata("users")["data-size-bytes"] > 0
    with fail([command], errorCode=262):
        assert tap.run("--discover", config={"max_retries": 0}, code=1).stdout == ""


@pytest.mark.parametrize("layout", ["object", "columns"])
def test_rediscovery_keeps_missed_fields_edits_and_selections(tap: Tap, db: Db, layout: str) -> None:
    tap.config["document_layout"] = layout
    inside = "document." if layout == "object" else ""

    def described(catalog: Catalog) -> Json:
        return fields(catalog, "users") if inside else catalog.entry("users")["schema"]["properties"]

    db.users.insert_one({"gone": {"deep": 1}, "n": 1, "zip": 1, "code": 1, "home": {"ssn": "1"}, "work": {"a": 1}})
    db.orders.insert_one({})
    db.dropped.insert_one({})
    old = tap.discover().replicate("LOG_BASED", "users").deselect("orders").deselect("users", f"{inside}home.ssn")
    described(old)["zip"] = {"type": ["string", "null"]}
    described(old)["code"]["type"] = ["string", "null"]
    described(old)["n"]["description"] = "Mine"
    db.users.delete_many({})
    db.users.insert_one({"n": 2.5, "zip": 1, "code": 1, "home": {"pin": 1}, "work": {"b": 1}})
    db.dropped.drop()
    db.added.insert_one({})

    new = tap.discover(catalog=old)
    assert new.names == ["added", "orders", "users"]
    found = described(new)
    assert "deep" in found["gone"]["properties"]
    assert set(found["n"]["x-bson-types"]) == {"int", "double"}
    assert (found["n"]["type"], found["n"]["description"]) == (["number", "null"], "Mine")
    assert found["zip"] == {"type": ["string", "null"]}
    assert found["code"]["type"] == ["string", "null"]
    assert new.metadata("users")["replication-method"] == "LOG_BASED"
    assert new.metadata("orders")["selected"] is False
    assert new.metadata("users", f"{inside}home.ssn")["selected"] is False
    assert new.metadata("users", f"{inside}home.pin")["selected"] is False
    assert "selected" not in new.metadata("users", f"{inside}work.b")
    assert described(tap.discover(catalog=new)) == found


def test_rediscovery_refuses_a_catalog_of_another_layout(tap: Tap, db: Db) -> None:
    db.users.insert_one({"ssn": "1"})
    old = tap.discover().deselect("users", "document.ssn")
    run = tap.run("--discover", catalog=old, config={"document_layout": "columns"}, code=1)
    assert "document_layout" in run.stderr


def test_the_columns_layout_gives_clashing_fields_columns_of_their_own(tap: Tap, db: Db) -> None:
    db.users.insert_one({"name": "a", "Name": "b", "object_id": "c"})
    tap.config["document_layout"] = "columns"
    catalog = tap.discover()
    properties = catalog.entry("users")["schema"]["properties"]
    assert "_rescued" in properties and "document" not in properties
    columns = {each.get("x-field", name): name for name, each in properties.items() if "x-bson-types" in each}
    assert len({column.lower() for column in columns.values()} - {"object_id"}) == 4
    [record] = tap.run(catalog=catalog).records("users")
    assert [record[columns[field]] for field in ("name", "Name", "object_id")] == ["a", "b", "c"]


def test_the_table_report_shows_paths_types_and_frequency(tap: Tap, db: Db) -> None:
    db.users.insert_many([{"age": 1, "pets": [{"name": "a"}, {}]}, {"age": 2}, {"age": 3}, {"age": "x"}])
    lines = [" ".join(line.split()) for line in tap.run("--discover", "--format", "table").stdout.splitlines()]
    assert {"age int 75%, string 25% 100%", "pets array 25%", "pets[].name string 50%"} <= set(lines)
    assert "_id_ _id: 1 unique" in lines
    assert any(line.startswith(f"users {db.name}.users collection 4 ") for line in lines)


def test_names_from_the_server_stay_text_in_reports(tap: Tap, db: Db) -> None:
    db["a\x1b[2J\n# b"].insert_one({"x|<script>[y](z)\r": 1})
    table, markdown = (tap.run("--discover", "--format", name).stdout for name in ("table", "markdown"))
    for page in (table, markdown):
        assert "\x1b" not in page and "\r" not in page and "\n# b" not in page
    assert r"x\|\<script\>\[y\](z)" in markdown
