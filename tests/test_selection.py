"""Selection at any depth, in every layout and output. Whatever is withheld holds "SECRET"."""

import json

import pytest
from pymongo.database import Database
from support.catalog import Catalog
from support.meltano import Project
from support.output import Json, Run, batch_paths
from support.servers import Document
from support.tap import Tap

Db = Database[Document]

LAYOUTS = pytest.mark.parametrize("layout", ["object", "columns", "flat"])
DESELECTED = ["ssn", "home.pin", "home.door.code", "pets.chip"]
SENT = {"name": "Ann", "home": {"door": {"colour": "red"}}, "pets": [{"name": "Rex"}, [{}], "fish"]}


def person(key: int) -> Document:
    return {
        "_id": key,
        "name": "Ann",
        "ssn": "SECRET",
        "home": {"pin": "SECRET", "door": {"code": "SECRET", "colour": "red"}},
        "pets": [{"name": "Rex", "chip": "SECRET"}, [{"chip": "SECRET"}], "fish"],
    }


def discover(tap: Tap, layout: str, *deselected: str) -> Catalog:
    tap.config["document_layout"] = layout
    catalog = tap.discover()
    if layout == "flat":
        declared = {"name": "string", "ssn": "string", "home": "object", "pets": "array"}
        properties = catalog.entry("users")["schema"]["properties"]
        properties |= {name: {"type": [kind, "null"]} for name, kind in declared.items()}
    for path in deselected:
        catalog.deselect("users", f"document.{path}" if layout == "object" else path)
    return catalog


def write_batches(tap: Tap, file_format: str) -> None:
    tap.config["batch_config"] = {"encoding": {"format": file_format}, "storage": {"root": f"file://{tap.folder}/out"}}


def content(row: Json) -> Json:
    """The document's fields, wherever the layout puts them."""
    rescued = row.get("_rescued") or {}
    return row.get("document") or row | (json.loads(rescued) if isinstance(rescued, str) else rescued)


def assert_discreet(run: Run) -> None:
    assert run.rows()
    assert "SECRET" not in run.stdout + run.stderr + str(run.rows())
    for message in run.of_type("BATCH"):
        assert all(b"SECRET" not in path.read_bytes() for path in batch_paths(message))


def rules(*patterns: str) -> dict[str, str]:
    return {"MELTANO_EXTRACT__SELECT": json.dumps(patterns)}


@LAYOUTS
@pytest.mark.parametrize("output", ["record", "arrow", "parquet", "jsonl"])
def test_a_field_is_withheld_at_any_depth_and_through_arrays(tap: Tap, db: Db, layout: str, output: str) -> None:
    db.users.insert_one(person(1))
    catalog = discover(tap, layout, *DESELECTED)
    if output != "record":
        write_batches(tap, output)
    run = tap.run(catalog=catalog)
    assert_discreet(run)
    [row] = run.rows()
    assert {name: content(row)[name] for name in SENT} == SENT
    assert "ssn" not in content(row)
    assert "ssn" not in str(run.schema("users"))


@LAYOUTS
@pytest.mark.usefixtures("users_with_images")
def test_selection_holds_in_changes_and_before_images(tap: Tap, db: Db, layout: str) -> None:
    db.users.insert_one(person(1))
    tap.config["change_stream_images"] = "pre_and_post"
    catalog = discover(tap, layout, *DESELECTED).replicate("LOG_BASED")
    snapshot = tap.run(catalog=catalog)
    db.users.insert_one(person(2))
    db.users.update_one({"_id": 1}, {"$set": {"ssn": "SECRET2", "home.pin": "SECRET2"}})
    db.users.delete_one({"_id": 2})
    changes = tap.run(catalog=catalog, state=snapshot.state)
    assert_discreet(snapshot)
    assert_discreet(changes)
    _, update, delete = changes.records()
    for document in (content(update), update["document_before"], delete["document_before"]):
        assert {name: document[name] for name in SENT} == SENT


def test_a_deselected_field_of_another_type_is_not_rescued(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "ssn": 1, "home": {"pin": 1}, "age": 1})
    catalog = discover(tap, "columns", "ssn", "home.pin", "age.exact")
    db.users.insert_one({"_id": 2, "ssn": ["SECRET"], "home": [{"pin": "SECRET"}], "age": {"exact": "SECRET"}})
    assert_discreet(tap.run(catalog=catalog, env=rules("users.*", "!users.ssn", "!users.home.pin", "!users.age.exact")))


@pytest.mark.parametrize("layout", ["object", "columns"])
def test_an_unlisted_field_is_withheld_only_beside_a_deselected_one(tap: Tap, db: Db, layout: str) -> None:
    db.users.insert_one({"_id": 1, "home": {"pin": "SECRET", "city": "Oslo"}, "work": {"city": "Oslo"}})
    catalog = discover(tap, layout, "home.pin")
    db.users.update_one({}, {"$set": {"home.alarm": "SECRET", "work.floor": 3, "new": 1}})
    run = tap.run(catalog=catalog)
    assert_discreet(run)
    sent = content(run.rows()[0])
    assert (sent["home"], sent["work"], sent["new"]) == ({"city": "Oslo"}, {"city": "Oslo", "floor": 3}, 1)
    assert "alarm" in run.stderr


@pytest.mark.parametrize("layout", ["object", "columns"])
@pytest.mark.parametrize("output", ["record", "arrow"])
def test_an_unlisted_field_follows_meltanos_rules(tap: Tap, db: Db, layout: str, output: str) -> None:
    db.users.insert_one({"_id": 1, "home": {"pin": "SECRET", "city": "Oslo"}})
    catalog = discover(tap, layout, "home.pin")
    late = {"ssn": "SECRET", "api_token": "SECRET", "home.zip": 1, "pets": [{"chip": "SECRET", "name": "Rex"}]}
    db.users.update_one({}, {"$set": late})
    if output != "record":
        write_batches(tap, output)
    inside = "users.document" if layout == "object" else "users"
    withheld = (f"!{inside}.{path}" for path in ("home.pin", "ssn", "*_token", "pets.chip"))
    run = tap.run(catalog=catalog, env=rules("users.*", "!orders.*", *withheld))
    assert_discreet(run)
    sent = content(run.rows()[0])
    assert (sent["home"], sent["pets"]) == ({"city": "Oslo", "zip": 1}, [{"name": "Rex"}])


def test_rules_that_name_fields_let_no_unlisted_one_through(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "name": "Ann"})
    catalog = discover(tap, "object", "_id")
    db.users.update_one({}, {"$set": {"ssn": "SECRET", "email": "a"}})
    run = tap.run(catalog=catalog, env=rules("users.document.name", "users.document.email"))
    assert run.documents() == [{"name": "Ann", "email": "a"}]
    assert run.ids() == ["1"]


def test_rules_reach_into_an_object_keyed_by_data(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "visits": {"2024-01-01": {"ip": "SECRET", "page": "/"}}})
    run = tap.run(catalog=discover(tap, "object"), env=rules("users.*", "!users.document.visits.*.ip"))
    assert run.documents() == [{"_id": 1, "visits": {"2024-01-01": {"page": "/"}}}]


def test_a_document_selected_without_its_children_is_sent_whole_less_exclusions(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "ssn": "SECRET", "home": {"city": "Oslo"}})
    catalog = discover(tap, "object", "_id", "ssn", "home", "home.city")
    catalog.metadata("users", "document")["selected"] = True
    run = tap.run(catalog=catalog, env=rules("users.document", "!users.document.ssn"))
    assert run.documents() == [{"_id": 1, "home": {"city": "Oslo"}}]


def test_a_deselected_parent_withholds_its_selected_children(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "home": {"pin": "SECRET"}})
    catalog = discover(tap, "object", "home")
    catalog.metadata("users", "document.home.pin")["selected"] = True
    assert tap.run(catalog=catalog).documents() == [{"_id": 1}]


def test_envelope_properties_can_be_deselected_but_not_the_key(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "ssn": "SECRET"})
    catalog = discover(tap, "object")
    for name in ("document", "namespace", "object_id"):
        catalog.deselect("users", name)
    run = tap.run(catalog=catalog)
    assert_discreet(run)
    for names in (run.records()[0], run.schema("users")["schema"]["properties"]):
        assert set(names) == {"replication_key", "object_id", "operation_type", "cluster_time"}


def test_names_with_dots_and_dollars_are_selected_as_they_are(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "a.b": "SECRET", "a": {"b": 1}, "x": {"$pin": "SECRET", "y": 1}})
    catalog = discover(tap, "object").deselect("users", ["document", "a.b"]).deselect("users", "document.x.$pin")
    assert tap.run(catalog=catalog).documents() == [{"_id": 1, "a": {"b": 1}, "x": {"y": 1}}]


def test_a_renamed_column_is_deselected_under_its_own_name(tap: Tap, db: Db) -> None:
    db.users.insert_one({"_id": 1, "namespace": "SECRET", "name": "Ann"})
    catalog = discover(tap, "columns")
    properties = catalog.entry("users")["schema"]["properties"]
    [column] = [name for name, each in properties.items() if each.get("x-field") == "namespace"]
    assert_discreet(tap.run(catalog=catalog.deselect("users", [column])))


def test_a_deselected_replication_key_still_bookmarks(tap: Tap, db: Db) -> None:
    db.users.insert_many({"_id": n, "version": n, "name": "Ann"} for n in range(3))
    catalog = discover(tap, "object", "version").replicate("INCREMENTAL", key="version")
    first = tap.run(catalog=catalog)
    db.users.update_one({"_id": 0}, {"$set": {"version": 9}})
    assert {"_id": 0, "name": "Ann"} in tap.run(catalog=catalog, state=first.state).documents()
    assert all("version" not in document for document in first.documents())


@pytest.mark.parametrize("layout", ["object", "columns"])
def test_real_meltano_selects_through_arrays(tap: Tap, db: Db, layout: str) -> None:
    db.users.insert_one(person(1))
    project = Project(tap.folder, tap.config | {"document_layout": layout})
    inside = "users.document" if layout == "object" else "users"
    project.tap["select"] = ["users.*", *(f"!{inside}.{path}" for path in DESELECTED)]
    run = project.run("invoke", "tap-mongodb")
    assert_discreet(run)
    assert {name: content(run.rows()[0])[name] for name in SENT} == SENT
