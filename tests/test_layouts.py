"""Layouts: every RECORD fits the SCHEMA before it, and drift neither loses a value nor retypes a column."""

import json
from datetime import datetime
from typing import Any

import pytest
from bson import Binary, Decimal128, Int64
from jsonschema import Draft7Validator
from pymongo.database import Database
from support.catalog import Catalog
from support.output import Json, Run
from support.tap import Tap
from support.values import drifting_documents, exactly, numbered, old_id, output_settings, portable, present

Db = Database[Json]

ENVELOPE = {"replication_key", "object_id", "operation_type", "cluster_time", "namespace", "_sdc_deleted_at"}
COLUMNS = {"document_layout": "columns"}
FLAT = {"document_layout": "flat"}
NOON = datetime(2024, 1, 2, 12)

both_encoders = pytest.mark.parametrize("output", ["record", "arrow"])


def columns_of(schema_message: Json) -> Json:
    properties = schema_message["schema"]["properties"]
    return {name: each for name, each in properties.items() if name not in ENVELOPE | {"_rescued"}}


def types_of(run: Run) -> dict[str, str]:
    """The columns of the last SCHEMA, as `integer` or `string date-time`."""
    return {
        name: " ".join([*(kind for kind in each["type"] if kind != "null"), each.get("format", "")]).strip()
        for name, each in columns_of(run.schema("things")).items()
    }


def fields_of(run: Run) -> list[Json]:
    """The rows less the envelope, `_id` and nulls."""
    hidden = dict.fromkeys(ENVELOPE | {"_id"})
    return [present(json.loads(exactly(row)) | hidden) for row in run.rows()]


def assert_schemas_hold(*runs: Run) -> None:
    """Each RECORD is valid and declared, and each SCHEMA only adds to the one before."""
    properties: Json = {}
    for message in (message for run in runs for message in run.messages):
        if message["type"] == "SCHEMA":
            assert {name: message["schema"]["properties"].get(name) for name in properties} == properties
            properties = message["schema"]["properties"]
            validator = Draft7Validator(message["schema"])
        elif message["type"] == "RECORD":
            assert set(message["record"]) <= set(properties)
            validator.validate(message["record"])


def assert_nothing_lost(row: Json, document: Json) -> None:
    rescued = row.get("_rescued") or {}
    for name, expected in present(portable(document)).items():
        if name in rescued:
            assert (exactly(rescued[name]), row.get(name)) == (exactly(expected), None)
        elif isinstance(row[name], str) and not isinstance(expected, str):
            assert exactly(json.loads(row[name])) == exactly(expected)
        elif isinstance(row[name], float):
            assert row[name] == expected and not isinstance(expected, bool)
        else:
            assert exactly(row[name]) == exactly(expected)
    assert set(present(row)) | set(rescued) <= set(document) | ENVELOPE | {"_rescued"}


def declare(catalog: Catalog, **types: str) -> Catalog:
    for name, kind in types.items():
        declared = {"type": ["string", "null"], "format": kind} if kind == "date-time" else {"type": [kind, "null"]}
        catalog.entry("things")["schema"]["properties"][name] = declared
    return catalog


@pytest.mark.parametrize("layout", ["object", "columns"])
@pytest.mark.parametrize("method", ["INCREMENTAL", "LOG_BASED"])
@pytest.mark.parametrize("seed", [1, 2])
def test_drift_breaks_no_schema_and_loses_no_value(tap: Tap, db: Db, layout: str, method: str, seed: int) -> None:
    documents = drifting_documents(seed, 600)
    tap.config |= {"document_layout": layout, "sample_size": 20}
    runs: list[Run] = []
    for start in (0, 200, 400):
        db.things.insert_many(documents[start : start + 200])
        runs.append(tap.run(catalog=tap.discover().replicate(method), state=runs[-1].state if runs else None))

    assert_schemas_hold(*runs)
    rows = {row["object_id"]: row for run in runs for row in run.records()}
    assert len(rows) == len(documents)
    for document in documents:
        row = rows[str(document["_id"])]
        if layout == "object":
            assert exactly(row["document"]) == exactly(portable(document))
        else:
            assert_nothing_lost(row, document)


def test_the_object_layout_declares_an_open_document(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"n": 1, "inner": {"n": 1}}))
    document = tap.run(catalog=tap.discover()).schema("things")["schema"]["properties"]["document"]
    assert "object" in document["type"]
    assert not document.get("properties")
    assert document.get("additionalProperties", True) is True


def test_columns_need_no_declaration(tap: Tap, db: Db) -> None:
    body = {"s": "x", "n": 1, "x": 1.5, "b": True, "at": NOON, "d": Decimal128("1.50"), "o": {"k": 1}, "a": [1]}
    db.things.insert_many(numbered(body | {"always_null": None}))
    run = tap.run(config=COLUMNS)

    assert types_of(run) == {
        **{"_id": "string", "s": "string", "n": "integer", "x": "number", "b": "boolean"},
        **{"at": "string date-time", "d": "string singer.decimal", "o": "object", "a": "array"},
    }
    assert fields_of(run) == [portable(body)]
    assert "_rescued" in run.schema("things")["schema"]["properties"]
    assert "_rescued" not in run.records()[0]


@both_encoders
@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        (1, "1", {"_rescued": {"v": "1"}}),
        (1, True, {"_rescued": {"v": True}}),
        (1.5, 2, {"v": 2}),
        (1.5, Int64(2**53 + 1), {"_rescued": {"v": 2**53 + 1}}),
        (1.5, Decimal128("0.1"), {"_rescued": {"v": "0.1"}}),
        (True, 1, {"_rescued": {"v": 1}}),
        (NOON, "yesterday", {"_rescued": {"v": "yesterday"}}),
        (Decimal128("1"), "cheap", {"_rescued": {"v": "cheap"}}),
        ({"k": 1}, [1], {"_rescued": {"v": [1]}}),
        ([1], "x", {"_rescued": {"v": "x"}}),
        ("x", 12, {"v": "12"}),
        ("x", 1.5, {"v": "1.5"}),
        ("x", False, {"v": "false"}),
        ("x", NOON, {"v": portable(NOON)}),
        ("x", {"k": 1}, {"_rescued": {"v": {"k": 1}}}),
    ],
    ids=str,
)
def test_a_value_that_does_not_fit_exactly_is_rescued(
    tap: Tap, db: Db, output: str, usual: Any, odd: Any, expected: Json
) -> None:
    db.things.insert_many(numbered({"v": odd}, {"v": usual}, {"v": usual}, {"v": None}, {"v": None}, {"v": None}))
    run = tap.run(config=COLUMNS | output_settings(output, tap.folder / "files"))
    assert fields_of(run) == [expected, *[{"v": portable(usual)}] * 2, {}, {}, {}]


def test_a_fraction_is_never_rounded_into_an_integer_column(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"n": 1}))
    first = tap.run(config=COLUMNS)
    db.things.insert_many(numbered({"n": 2.5}, {"n": 3.5}, start=1))
    second = tap.run(config=COLUMNS, state=first.state)

    assert types_of(second)["n"] == "integer"
    assert fields_of(second) == [{"_rescued": {"n": 2.5}}, {"_rescued": {"n": 3.5}}]


@pytest.mark.parametrize("method", ["INCREMENTAL", "FULL_TABLE", "LOG_BASED"])
def test_a_later_sample_retypes_and_removes_no_column(tap: Tap, db: Db, method: str) -> None:
    tap.config |= COLUMNS
    db.things.insert_many(numbered({"n": 1, "gone": True}))
    first = tap.run(catalog=tap.discover().replicate(method))
    db.things.delete_many({})
    db.things.insert_many(numbered({"n": "one", "new": 1}, start=1))
    second = tap.run(catalog=tap.discover().replicate(method), state=first.state)

    assert types_of(second) == {"_id": "string", "n": "integer", "gone": "boolean", "new": "integer"}
    assert fields_of(second)[-1] == {"new": 1, "_rescued": {"n": "one"}}


@both_encoders
def test_a_field_first_seen_in_a_scan_is_a_column_at_once(tap: Tap, db: Db, output: str) -> None:
    db.things.insert_many(numbered(*[{"n": 1}] * 3000))
    catalog = tap.discover(config=COLUMNS)
    db.things.insert_many(numbered({"late": None}, {"late": 7}, {"late": "seven"}, {"late": 8}, start=3000))
    run = tap.run(config=COLUMNS | output_settings(output, tap.folder / "files"), catalog=catalog)

    assert_schemas_hold(run)
    assert types_of(run)["late"] == "integer"
    assert fields_of(run)[3000:] == [{}, {"late": 7}, {"_rescued": {"late": "seven"}}, {"late": 8}]


def test_a_field_first_seen_in_a_change_is_rescued_until_the_next_run(tap: Tap, db: Db) -> None:
    tap.config |= COLUMNS
    db.things.insert_many(numbered({"n": 1}))
    catalog = tap.discover().replicate("LOG_BASED")
    first = tap.run(catalog=catalog)
    db.things.update_one({}, {"$set": {"late": 7}})
    second = tap.run(catalog=catalog, state=first.state)
    db.things.update_one({}, {"$set": {"late": 8}})
    third = tap.run(catalog=catalog, state=second.state)

    assert [len(run.of_type("SCHEMA")) for run in (first, second, third)] == [1, 1, 1]
    assert fields_of(second) == [{"n": 1, "_rescued": {"late": 7}}]
    assert fields_of(third) == [{"n": 1, "late": 8}]
    assert_schemas_hold(first, second, third)


def test_a_snapshot_sends_one_schema(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"n": 1}))
    catalog = tap.discover(config=COLUMNS).replicate("LOG_BASED")
    db.things.insert_many(numbered({"late": 7}, start=1))
    run = tap.run(config=COLUMNS, catalog=catalog)

    assert len(run.of_type("SCHEMA")) == 1
    assert fields_of(run) == [{"n": 1}, {"_rescued": {"late": 7}}]


@pytest.mark.parametrize("layout", ["columns", "flat"])
def test_a_delete_keeps_its_key(tap: Tap, db: Db, layout: str) -> None:
    tap.config["document_layout"] = layout
    db.things.insert_many(numbered({"n": 1}))
    catalog = declare(tap.discover(), n="integer").replicate("LOG_BASED")
    first = tap.run(catalog=catalog)
    db.things.delete_one({})
    second = tap.run(catalog=catalog, state=first.state)

    [row] = second.records()
    assert (row["object_id"], row["operation_type"], row["n"]) == (str(old_id(0)), "delete", None)
    assert row["_sdc_deleted_at"] == row["cluster_time"]
    assert_schemas_hold(first, second)


CLASHING = ("name", "Name", "NAME", "object_id", "Namespace", "document", "_rescued", "_sdc_deleted_at", "", "x" * 80)


@both_encoders
def test_clashing_names_get_distinct_columns_that_stay(tap: Tap, db: Db, output: str) -> None:
    tap.config |= COLUMNS | output_settings(output, tap.folder / "files")

    def column_of_each_field(run: Run) -> dict[str, str]:
        [row] = fields_of(run)
        return {value.removeprefix("field "): column for column, value in row.items()}

    db.things.insert_many(numbered({name: f"field {name}" for name in CLASHING}))
    first = tap.run()
    db.things.delete_many({})
    db.things.insert_many(numbered({name: f"field {name}" for name in ("nAME", *reversed(CLASHING))}, start=1))
    second = tap.run(state=first.state)

    before, after = column_of_each_field(first), column_of_each_field(second)
    assert set(before) == set(CLASHING)
    assert after == before | {"nAME": after["nAME"]}
    names = list(second.schema("things")["schema"]["properties"])
    assert len({name.lower() for name in names}) == len(names)
    assert all(0 < len(name.encode()) <= 63 for name in names)
    assert second.ids() == [str(old_id(1))]


def test_clashing_names_get_the_same_columns_after_a_full_refresh(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"Name": "upper", "name": "lower"}))
    first = tap.run(config=COLUMNS)
    db.things.replace_one({}, {"name": "lower", "Name": "upper"})
    assert fields_of(tap.run(config=COLUMNS)) == fields_of(first)


@both_encoders
def test_fields_past_1000_columns_are_rescued(tap: Tap, db: Db, output: str) -> None:
    documents = numbered(*({f"f{index}": index for index in range(start, start + 600)} for start in (0, 600)))
    db.things.insert_many(documents)
    run = tap.run(config=COLUMNS | output_settings(output, tap.folder / "files"))

    assert len(types_of(run)) == 1000
    assert_schemas_hold(run)
    for row, document in zip(run.rows(), documents, strict=True):
        assert_nothing_lost(row, document)


@pytest.mark.parametrize("layout", ["object", "columns"])
@pytest.mark.parametrize("output", ["record", "arrow", "parquet", "jsonl"])
def test_a_deselected_field_reaches_no_output(tap: Tap, db: Db, layout: str, output: str) -> None:
    tap.config["document_layout"] = layout
    person = {"name": "Ada", "ssn": "private"}
    db.things.insert_many(numbered(person | {"boss": person, "kids": [person]}, {"boss": person}))
    catalog = tap.discover()
    for entry in catalog.entry("things")["metadata"]:
        if entry["breadcrumb"][-1:] == ["ssn"]:
            entry["metadata"]["selected"] = False
    # Each now has a shape that its column cannot hold.
    db.things.insert_many(numbered({"ssn": ["private"], "boss": [person], "kids": person}, start=2))
    run = tap.run(config=output_settings(output, tap.folder / "files"), catalog=catalog)

    assert "private" not in exactly(run.rows()) + run.stdout + run.stderr
    assert exactly(run.rows()).count("Ada") == 6


@both_encoders
def test_flat_holds_the_declared_fields_and_names_the_others(tap: Tap, db: Db, output: str) -> None:
    binary = Binary(bytes(range(16)), 4)
    body = {"s": "x", "n": 1, "x": 2, "b": True, "at": NOON, "o": {"at": NOON}, "a": [1], "u": binary}
    db.things.insert_many(numbered(body | {"undeclared_field": "private"}, {}))
    types = {"s": "string", "n": "integer", "x": "number", "b": "boolean", "o": "object", "a": "array", "u": "string"}
    catalog = declare(tap.discover(config=FLAT), _id="string", at="date-time", **types)
    run = tap.run(config=FLAT | output_settings(output, tap.folder / "files"), catalog=catalog)

    assert fields_of(run) == [portable(body), {}]
    assert set(run.rows()[1]) == {*body, "_id", *ENVELOPE} - {"_sdc_deleted_at"}
    assert "undeclared_field" in run.stderr
    assert "private" not in run.stdout + run.stderr
    assert_schemas_hold(run)


def test_flat_with_nothing_declared_points_to_columns(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"n": 1}))
    run = tap.run(config=FLAT, code=1)
    assert "columns" in run.stderr
    assert not run.records()


@both_encoders
@pytest.mark.parametrize("layout", ["columns", "flat"])
@pytest.mark.parametrize(
    ("declared", "value"),
    [("integer", "private"), ("integer", 2.5), ("string", 12), ("date-time", "private"), ("object", ["private"])],
)
def test_a_declared_type_that_does_not_fit_fails_and_is_named(
    tap: Tap, db: Db, output: str, layout: str, declared: str, value: Any
) -> None:
    tap.config["document_layout"] = layout
    db.things.insert_many(numbered({}, {"culprit": value}))
    catalog = declare(tap.discover(), culprit=declared)
    run = tap.run(config=output_settings(output, tap.folder / "files"), catalog=catalog, code=1)

    wanted = ("things", str(old_id(1)), "culprit")
    assert any(all(part in line for part in wanted) for line in run.stderr.splitlines()), run.stderr
    assert "private" not in run.stderr
    assert str(old_id(1)) not in run.ids()


def test_a_declared_column_beats_the_sample_and_the_state(tap: Tap, db: Db) -> None:
    tap.config |= COLUMNS
    db.things.insert_many(numbered({"n": 1, "other": "x"}))
    first = tap.run()
    db.things.insert_many(numbered({"n": 2.5, "other": "y"}, start=1))
    second = tap.run(catalog=declare(tap.discover(), n="number", absent="string"), state=first.state)

    assert types_of(second) == {"_id": "string", "n": "number", "other": "string", "absent": "string"}
    assert fields_of(second) == [{"n": 2.5, "other": "y"}]
    assert second.records()[0]["absent"] is None
