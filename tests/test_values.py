"""Each BSON value has one form, in every output; what has none fails its stream and says why."""

import json
import re
import struct
from datetime import UTC, datetime
from random import Random
from typing import Any

import bson
import pyarrow as pa
import pytest
from bson import Binary, DatetimeMS, Decimal128, Int64, json_util
from pymongo.database import Database
from support import raw_bson as raw
from support.output import Json, Run, batch_paths, read_table
from support.tap import Tap
from support.tools import tool
from support.values import TYPES, exactly, files, numbered, old_id, output_settings, portable, present, random_value

Db = Database[Json]

every_output = pytest.mark.parametrize("output", ["record", "arrow", "parquet", "jsonl"])
both_encoders = pytest.mark.parametrize("output", ["record", "arrow"])
both_layouts = pytest.mark.parametrize("layout", ["object", "columns"])

NOON = datetime(2024, 1, 2, 12, 4, 5, 678000)
NOON_MS = 1_704_197_045_678
YEAR_10000_MS = 253_402_300_800_000
YEAR_0_MS = -62_135_596_800_001


def sync(tap: Tap, output: str, code: int = 0, **settings: Any) -> Run:
    return tap.run(config=output_settings(output, tap.folder / "files") | settings, code=code)


def bodies(run: Run) -> list[Json]:
    """Each document less `_id` and nulls, with a file's dates as text."""
    return [present(json.loads(exactly(document)) | {"_id": None}) for document in run.documents()]


def with_id(number: int, *elements: bytes) -> bytes:
    return raw.document(raw.field("_id", old_id(number)), *elements)


def ordinary_documents() -> list[Json]:
    rng = Random(1)
    kinds = ("string", "int", "long", "double", "bool", "null", "objectId", "date", "decimal")

    def fields() -> Json:
        return {kind: random_value(rng, kind) for kind in rng.sample(kinds, 5)}

    return numbered(*({**fields(), "inner": fields(), "list": [fields(), [], {}, 1, "x"]} for _ in range(200)))


@pytest.mark.parametrize(("uri_options", "settings"), [("", {"datetime_format": "naive"}), ("&tz_aware=true", {})])
def test_records_equal_the_python_taps(tap: Tap, db: Db, uri_options: str, settings: Json) -> None:
    db.things.insert_many(ordinary_documents())
    oracle = Tap(tap.folder, tap.config, tool("python-tap", "tap-mongodb"))
    theirs = oracle.run(config={"mongodb_connection_string": tap.config["mongodb_connection_string"] + uri_options})
    ours = tap.run(config=settings)

    assert len(theirs.records()) == 200
    assert list(map(exactly, ours.records("things"))) == list(map(exactly, theirs.records("things")))
    assert ours.schema("things")["key_properties"] == theirs.schema("things")["key_properties"]
    assert set(ours.schema("things")["schema"]["properties"]) == set(theirs.schema("things")["schema"]["properties"])


@every_output
@pytest.mark.parametrize("seed", [1, 2])
def test_every_bson_type_has_its_one_form(tap: Tap, db: Db, output: str, seed: int) -> None:
    rng = Random(seed)
    documents = numbered(
        *({kind: random_value(rng, kind) for kind in TYPES} | {"any": random_value(rng)} for _ in range(400))
    )
    db.things.insert_many(documents)

    for got, document in zip(sync(tap, output).documents(), documents, strict=True):
        expected = portable(document)
        if output in ("arrow", "parquet"):
            got, expected = present(got), present(expected)
        assert {name: exactly(value) for name, value in got.items()} == {
            name: exactly(value) for name, value in expected.items()
        }


@pytest.mark.parametrize("file_format", ["arrow", "parquet"])
def test_each_bson_type_has_its_column_type(tap: Tap, db: Db, file_format: str) -> None:
    rng = Random(3)
    db.things.insert_many(numbered(*({kind: random_value(rng, kind) for kind in TYPES} for _ in range(20))))
    [batch] = tap.run(config=files(file_format, tap.folder / "files")).of_type("BATCH")
    columns = {f.name: f.type for f in read_table(batch_paths(batch)[0], file_format).schema.field("document").type}

    text = ("_id", "string", "objectId", "decimal", "binary", "legacy_uuid", "uuid", "regex", "code")
    assert columns == {
        **dict.fromkeys(text, pa.string()),
        **dict.fromkeys(("int", "long"), pa.int64()),
        "double": pa.float64(),
        "bool": pa.bool_(),
        **dict.fromkeys(("date", "timestamp"), pa.timestamp("ms", "UTC")),
        **dict.fromkeys(("object", "array", "db_ref", "min_key", "max_key", "code_with_scope"), pa.json_()),
    }


@both_encoders
def test_retired_and_malformed_types_are_written(tap: Tap, db: Db, output: str) -> None:
    elements = (
        raw.element(raw.SYMBOL, "symbol", raw.string(b"sym")),
        raw.element(raw.DB_POINTER, "pointer", raw.string(b"shop.users") + old_id(9).binary),
        raw.element(raw.ARRAY, "list", raw.document(raw.element(raw.UNDEFINED, "0"))),
        raw.element(raw.UNDEFINED, "undefined"),
        raw.field("short_uuid", Binary(b"abc", 4)),
    )
    raw.insert_raw(db.things, with_id(0, *elements))

    pointer = {"$dbPointer": {"$ref": "shop.users", "$id": {"$oid": str(old_id(9))}}}
    assert bodies(sync(tap, output)) == [{"symbol": "sym", "pointer": pointer, "list": [None], "short_uuid": "YWJj"}]


def test_keys_that_look_like_extended_json_are_plain_data(tap: Tap, db: Db) -> None:
    body = {"a": {"$oid": "no"}, "b": {"$date": 5}, "c": {"$numberLong": "1"}}
    db.things.insert_many(numbered(body))
    assert bodies(tap.run()) == [body]


@both_encoders
def test_numbers_that_json_lacks_are_null_and_counted(tap: Tap, db: Db, output: str) -> None:
    db.things.insert_many(numbered({"x": float("nan"), "y": [float("inf"), 1.5, {"z": float("-inf")}]}))
    run = sync(tap, output)
    assert bodies(run) == [{"y": [None, 1.5, {"z": None}]}]
    [warning] = [line for line in run.stderr.splitlines() if "NaN" in line]
    assert re.search(r"\s3\b", warning.rpartition("|")[2])


@every_output
def test_the_extended_format_gives_back_the_same_bson(tap: Tap, db: Db, output: str) -> None:
    rng = Random(4)
    documents = numbered(*({kind: random_value(rng, kind) for kind in TYPES} for _ in range(200)))
    documents += numbered({"far": DatetimeMS(YEAR_10000_MS), "small": Int64(1), "price": Decimal128("1.50")}, start=200)
    db.things.insert_many(documents)
    options = json_util.CANONICAL_JSON_OPTIONS.with_options(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)

    for got, document in zip(sync(tap, output, value_format="extended").documents(), documents, strict=True):
        # Both pass through Extended JSON, which has one NaN for the many of BSON.
        expected = json_util.loads(json_util.dumps(document, json_options=options), json_options=options)
        decoded = json_util.loads(json.dumps(got), json_options=options)
        assert bson.encode({name: decoded[name] for name in expected}) == bson.encode(expected)
        assert set(present(got)) <= set(expected)


@both_encoders
@both_layouts
def test_naive_dates_have_no_offset_anywhere(tap: Tap, db: Db, output: str, layout: str) -> None:
    db.things.insert_many(numbered({"at": NOON, "inner": {"at": [NOON.replace(microsecond=0)]}}))
    settings = {"datetime_format": "naive", "document_layout": layout, "add_record_metadata": True}
    catalog = tap.discover(config=settings).replicate("LOG_BASED")
    [row] = tap.run(config=output_settings(output, tap.folder / "files") | settings, catalog=catalog).rows()

    row = json.loads(exactly(row))
    fields = row.get("document", row)
    assert (fields["at"], fields["inner"]) == ("2024-01-02T12:04:05.678000", {"at": ["2024-01-02T12:04:05"]})
    for name in ("cluster_time", "_sdc_extracted_at", "_sdc_batched_at"):
        assert datetime.fromisoformat(row[name]).tzinfo is None


@both_encoders
@pytest.mark.parametrize(
    ("conversion", "usual", "late", "early"),
    [
        ("datetime_clamp", portable(NOON), "9999-12-31T23:59:59.999000+00:00", "0001-01-01T00:00:00+00:00"),
        ("datetime_auto", portable(NOON), YEAR_10000_MS, YEAR_0_MS),
        ("datetime_ms", NOON_MS, YEAR_10000_MS, YEAR_0_MS),
    ],
)
def test_far_dates_follow_datetime_conversion(
    tap: Tap, db: Db, output: str, conversion: str, usual: Any, late: Any, early: Any
) -> None:
    dates = (NOON, DatetimeMS(YEAR_10000_MS), DatetimeMS(YEAR_0_MS))
    db.things.insert_many(numbered(*({"at": date, "inner": [{"at": date}]} for date in dates)))
    run = sync(tap, output, datetime_conversion=conversion)
    assert bodies(run) == [{"at": date, "inner": [{"at": date}]} for date in (usual, late, early)]


def test_datetime_ms_leaves_the_envelopes_dates_alone(tap: Tap, db: Db) -> None:
    db.things.insert_many(numbered({"at": NOON}))
    [record] = sync(tap, "record", datetime_conversion="datetime_ms", add_record_metadata=True).records()
    assert datetime.fromisoformat(record["_sdc_batched_at"]).tzinfo == UTC


FAR_DATE = raw.element(raw.DATE, "culprit", struct.pack("<q", YEAR_10000_MS))
BAD_TEXT = raw.element(raw.STRING, "culprit", raw.string(b"private \xff text"))


@both_encoders
@both_layouts
@pytest.mark.parametrize(
    ("element", "field", "setting"),
    [
        (FAR_DATE, "culprit", "datetime_conversion"),
        (raw.element(raw.OBJECT, "outer", raw.document(FAR_DATE)), "outer.culprit", "datetime_conversion"),
        (BAD_TEXT, "culprit", "sanitize_text"),
        (raw.element(raw.OBJECT, "outer", raw.document(BAD_TEXT)), "outer.culprit", "sanitize_text"),
        (raw.element(raw.STRING, b"culprit\xff", raw.string(b"private")), "culprit", "sanitize_text"),
    ],
    ids=["date", "nested-date", "text", "nested-text", "key"],
)
def test_a_value_with_no_form_fails_only_its_stream_and_is_named(
    tap: Tap, db: Db, output: str, layout: str, element: bytes, field: str, setting: str
) -> None:
    raw.insert_raw(db.broken, with_id(0), with_id(1, element), with_id(2))
    db.sound.insert_many(numbered({"n": 1}))
    run = sync(tap, output, code=1, document_layout=layout)

    wanted = ("broken", str(old_id(1)), field, setting)
    assert any(all(part in line for part in wanted) for line in run.stderr.splitlines()), run.stderr
    assert "private" not in run.stderr
    assert len(run.rows("sound")) == 1

    remedies = {"sanitize_text": True, "datetime_conversion": "datetime_clamp", "document_layout": layout}
    again = tap.run(config=remedies, state=run.state)
    assert set(run.ids("broken") + again.ids("broken")) == {str(old_id(number)) for number in range(3)}


@every_output
def test_sanitize_text_replaces_bad_bytes_and_nul_at_any_depth(tap: Tap, db: Db, output: str) -> None:
    bad = raw.element(raw.STRING, "bad", raw.string(b"a\xffb\xe2\x82"))
    inner = (bad, raw.field("nul", ["x\0y"]), raw.element(raw.STRING, b"k\xff", raw.string(b"v")))
    raw.insert_raw(db.things, with_id(0, *inner, raw.element(raw.OBJECT, "inner", raw.document(*inner))))
    run = sync(tap, output, sanitize_text=True)

    clean = {"bad": "a\ufffdb\ufffd", "nul": ["x\ufffdy"], "k\ufffd": "v"}
    assert bodies(run) == [clean | {"inner": clean}]
    assert "U+FFFD" in run.stderr


@both_encoders
def test_nul_is_kept_by_default(tap: Tap, db: Db, output: str) -> None:
    db.things.insert_many(numbered({"text": "x\0y", "inner": ["\0"]}))
    assert bodies(sync(tap, output)) == [{"text": "x\0y", "inner": ["\0"]}]


@every_output
@both_layouts
def test_the_last_of_a_repeated_key_wins_and_stays_in_its_row(tap: Tap, db: Db, output: str, layout: str) -> None:
    twice = (raw.field("n", 1), raw.field("s", "x"), raw.field("n", 2))
    raw.insert_raw(
        db.things,
        with_id(0, *twice, raw.element(raw.OBJECT, "inner", raw.document(*twice))),
        with_id(1, raw.field("n", "first"), raw.field("n", 3)),
        with_id(2, raw.field("n", 4), raw.field("n", None)),
        with_id(3, raw.field("n", 5)),
    )
    rows = sync(tap, output, document_layout=layout).rows()

    fields = [row.get("document", row) for row in rows]
    assert [each.get("n") for each in fields] == [2, 3, None, 5]
    assert fields[0]["inner"] == {"n": 2, "s": "x"}
    assert not any(row.get("_rescued") for row in rows)


@both_encoders
def test_the_deepest_document_that_the_server_stores_is_written(tap: Tap, db: Db, output: str) -> None:
    value: Any = "leaf"
    for level in range(175):
        value = [value] if level % 2 else {"in": value}
    db.things.insert_many(numbered({"deep": value}))
    assert bodies(sync(tap, output)) == [{"deep": value}]
