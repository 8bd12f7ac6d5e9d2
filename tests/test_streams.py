"""The `streams` setting: filters, projections, excluded fields and pipelines."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pymongo.database import Database
from support.output import Json
from support.profiler import profile
from support.servers import Document
from support.tap import Tap

Db = Database[Document]
MANUAL = Path(__file__).parents[1] / "docs" / "discovery.md"


def test_the_documented_people_and_their_dogs_stream_works(tap: Tap, db: Db) -> None:
    [example] = [block for block in re.findall(r"```json\n(.*?)```", MANUAL.read_text(), re.S) if "$lookup" in block]
    tap.config["streams"] = json.loads(example)["streams"]
    db.people.insert_many([{"_id": 1, "name": "Ann"}, {"_id": 2, "name": "Bo"}])
    db.dogs.insert_many({"name": name, "owner_id": 1, "chip": "c"} for name in ("Rex", "Pip"))
    catalog = tap.discover()
    assert catalog.names == ["dogs", "people", "people_with_dogs"]
    entry = catalog.entry("people_with_dogs")
    assert (entry["replication_method"], entry["key_properties"]) == ("FULL_TABLE", ["object_id"])
    dogs = entry["schema"]["properties"]["document"]["properties"]["dogs"]
    assert list(dogs["items"]["properties"]) == ["name"]
    first = tap.run(catalog=catalog)
    for run in (first, tap.run(catalog=catalog, state=first.state)):
        assert run.documents("people_with_dogs") == [
            {"_id": 1, "name": "Ann", "dogs": [{"name": "Rex"}, {"name": "Pip"}]},
            {"_id": 2, "name": "Bo", "dogs": []},
        ]


def test_pipelines_group_skip_and_limit_after_the_filter(tap: Tap, db: Db) -> None:
    db.orders.insert_many({"_id": n, "shop": n % 2, "items": [n]} for n in range(10))
    page = [{"$sort": {"_id": -1}}, {"$skip": 2}, {"$limit": 3}]
    tap.config["streams"] = [
        {"collection": "orders", "pipeline": page},
        {
            "collection": "orders",
            "name": "totals",
            "filter": {"_id": {"$lt": 5}},
            "pipeline": [{"$group": {"_id": "$shop", "orders": {"$sum": 1}}}],
        },
        {"collection": "orders", "name": "items", "pipeline": [{"$unwind": "$items"}]},
    ]
    catalog = tap.discover()
    keys = {name: catalog.entry(name)["key_properties"] for name in catalog.names}
    assert keys == {"items": [], "orders": ["object_id"], "totals": ["object_id"]}
    run = tap.run(catalog=catalog.replicate("INCREMENTAL"))
    assert run.ids("orders") == ["7", "6", "5"]
    assert {each["_id"]: each["orders"] for each in run.documents("totals")} == {0: 3, 1: 2}
    assert len(run.records("items")) == 10


def test_a_filter_holds_in_the_sample_and_in_every_scan(tap: Tap, db: Db) -> None:
    old, new = datetime(2020, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)
    db.orders.insert_many({"at": old, "legacy": 1} if n % 2 else {"at": new} for n in range(100))
    tap.config["streams"] = [{"collection": "orders", "filter": {"at": {"$gte": {"$date": "2024-01-01"}}}}]
    catalog = tap.discover(config={"sample_size": 20})
    assert "legacy" not in str(catalog)
    first = tap.run(catalog=catalog)
    assert len(first.records()) == 50
    db.orders.insert_many([{"at": old, "legacy": 1}, {"at": new, "late": 1}])
    second = tap.run(catalog=catalog, state=first.state)
    assert '"late"' in second.stdout
    assert "legacy" not in second.stdout
    refused = tap.run(catalog=catalog.replicate("LOG_BASED"), code=1)
    assert "filter" in refused.stderr
    assert refused.records() == []


WITHHOLDING = {
    "exclude_fields": {"exclude_fields": ["ssn", "pets.chip", "home.pin"]},
    "dropping": {"projection": {"ssn": 0, "pets.chip": 0, "home": {"pin": 0}}},
    "keeping": {"projection": {"name": 1, "pets.name": 1, "home": 1}, "exclude_fields": ["home.pin"]},
}
SENT = {"name": "Ann", "pets": [{"name": "Rex"}], "home": {"city": "Oslo"}}


def person(key: int) -> Document:
    home = {"city": "Oslo", "pin": "SECRET"}
    return {"_id": key, "name": "Ann", "ssn": "SECRET", "pets": [{"name": "Rex", "chip": "SECRET"}], "home": home}


@pytest.mark.parametrize("query", WITHHOLDING.values(), ids=WITHHOLDING)
@pytest.mark.usefixtures("users_with_images")
def test_withheld_fields_are_in_no_catalog_scan_change_or_image(tap: Tap, db: Db, query: Json) -> None:
    db.users.insert_one(person(1))
    db.users.create_index("ssn")
    tap.config |= {"streams": [{"collection": "users", **query}], "change_stream_images": "pre_and_post"}
    catalog = tap.discover().replicate("LOG_BASED")
    assert not re.search("ssn|chip|pin", json.dumps(catalog))
    snapshot = tap.run(catalog=catalog)
    assert snapshot.documents() == [{"_id": 1, **SENT}]
    db.users.insert_one(person(2))
    db.users.update_one({"_id": 1}, {"$set": {"ssn": "SECRET2"}})
    db.users.delete_one({"_id": 2})
    changes = tap.run(catalog=catalog, state=snapshot.state)
    insert, update, delete = changes.records()
    assert insert["document"] == delete["document_before"] == {"_id": 2, **SENT}
    assert update["document"] == update["document_before"] == {"_id": 1, **SENT}
    assert "SECRET" not in changes.stdout + changes.stderr


def test_excluded_fields_do_not_leave_the_server(tap: Tap, db: Db) -> None:
    db.files.insert_many({"content": bytes(200_000), "name": "a"} for _ in range(3))
    tap.config["streams"] = [{"collection": "files", "exclude_fields": ["content"]}]
    with profile(db) as operations:
        assert len(tap.run(catalog=tap.discover()).records()) == 3
    assert max(each.get("responseLength", 0) for each in operations) < 100_000


def test_exclusions_apply_to_what_a_pipeline_gives(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "ssn": "123456789"})
    pipeline = [{"$set": {"last4": {"$substrCP": ["$ssn", 5, 4]}}}]
    tap.config["streams"] = [{"collection": "users", "pipeline": pipeline, "exclude_fields": ["ssn"]}]
    assert tap.run(catalog=tap.discover()).documents() == [{"_id": 1, "last4": "6789"}]


def test_a_projection_without_the_id_still_leaves_the_key(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 7, "name": "Ann", "age": 1})
    tap.config["streams"] = [{"collection": "users", "projection": {"_id": 0, "name": 1}}]
    catalog = tap.discover()
    assert list(catalog.entry("users")["schema"]["properties"]["document"]["properties"]) == ["name"]
    [record] = tap.run(catalog=catalog).records()
    assert (record["object_id"], record["document"]) == ("7", {"name": "Ann"})


def test_a_stream_whose_entry_is_gone_does_not_read_the_whole_collection(tap: Tap, db: Db) -> None:
    db.users.insert_one({"ssn": "SECRET"})
    streams = [{"collection": "users", "name": "public", "exclude_fields": ["ssn"]}]
    catalog = tap.discover(config={"streams": streams}).select("public")
    run = tap.run(catalog=catalog, code=1)
    assert "`streams`" in run.stderr
    assert run.records() == []


def test_an_entry_named_as_its_collection_takes_that_streams_place(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "ssn": "SECRET"})
    tap.config["streams"] = [{"collection": "users", "name": "users", "exclude_fields": ["ssn"]}]
    assert tap.run().documents() == [{"_id": 1}]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"pipeline": [{"$out": "copy"}]}, "$out"),
        ({"pipeline": [{"$unionWith": {"coll": "a", "pipeline": [{"$merge": "copy"}]}}]}, "$merge"),
        ({"pipeline": [{"$grup": {}}]}, "$grup"),
        ({"filter": {"age": {"$greater": 1}}}, "$greater"),
        ({"projection": {"a": 1, "b": 0}}, "projection"),
    ],
)
def test_a_bad_query_is_named_before_anything_is_read(tap: Tap, db: Db, query: Json, cause: str) -> None:
    db.users.insert_one({"age": 1})
    with profile(db) as operations:
        run = tap.run(config={"streams": [{"collection": "users", "name": "mine", **query}]}, code=1)
    assert "mine" in run.stderr
    assert cause in run.stderr
    assert run.stdout == ""
    assert not any(each.get("docsExamined") for each in operations)
    assert db.list_collection_names() == ["users"]
