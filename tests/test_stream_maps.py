"""Stream maps give what the Python tap's SDK gives, and what they mask reaches no output."""

import datetime
import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from bson import Decimal128
from pymongo.database import Database
from support import expressions
from support.catalog import Catalog
from support.output import Json, Run, replay
from support.servers import Document
from support.tap import Tap
from support.tools import tool
from support.values import exactly, numbered, old_id, output_settings, present

Db = Database[Document]
NULL = "__NULL__"
OUTPUTS = ("record", "jsonl", "arrow", "parquet")
SECRET = "s3cr3t"

# The Python tap writes dates without an offset.
NAIVE = {"datetime_format": "naive"}


@pytest.fixture
def python_tap(tap: Tap) -> Iterator[Tap]:
    runner = Tap(tap.folder, tap.config, tool("python-tap", "tap-mongodb"))
    yield runner
    runner.close()


def md5(text: str) -> str:
    return hashlib.md5(text.encode()).hexdigest()


def columns_for(texts: list[str]) -> Json:
    return {f"e{index}": text for index, text in enumerate(texts)}


def disagreements(columns: Json, ours: list[Json], theirs: list[Json]) -> list[str]:
    return [
        f"{text}: {exactly(our[name])}, not {exactly(their[name])}"
        for our, their in zip(ours, theirs, strict=True)
        for name, text in columns.items()
        if exactly(our[name]) != exactly(their[name])
    ]


def streams_of(run: Run) -> Json:
    """Each stream's key and rows. `_rescued` is ours alone, so it must be empty."""
    return {
        schema["stream"]: (schema.get("key_properties") or [], [present(row) for row in run.rows(schema["stream"])])
        for schema in run.of_type("SCHEMA")
    }


def declared_catalog(python_tap: Tap, properties: Json) -> Catalog:
    """The Python tap's catalog, with everything selected and these properties in every stream."""
    catalog = python_tap.discover()
    for entry in catalog["streams"]:
        entry["schema"]["properties"] |= properties
    return catalog.select(*catalog.names)


def test_expressions_have_the_values_that_the_sdk_gives_them(db: Db, tap: Tap, python_tap: Tap) -> None:
    db.people.insert_many(expressions.PEOPLE)
    columns = columns_for(expressions.SHARED)
    config = {"stream_maps": {"people": columns | {"__alias__": "folk"}}, "stream_map_config": expressions.CONFIG}

    ours = tap.run(config=config | NAIVE).rows("folk")

    assert len(columns) >= 150
    assert len(ours) == len(expressions.PEOPLE)
    assert disagreements(columns, ours, python_tap.run(config=config).rows("folk")) == []


def test_expressions_that_the_sdk_lacks_and_generated_ones_have_pythons_values(db: Db, tap: Tap) -> None:
    def value(text: str, document: Json) -> Any:
        return eval(text, {"document": document, "datetime": datetime})

    def is_valid(text: str) -> bool:
        try:
            value(text, {})
        except (ArithmeticError, TypeError, ValueError):
            return False
        return True

    db.people.insert_many(expressions.PEOPLE)
    texts = [*expressions.BEYOND_THE_SDK, *itertools.islice(filter(is_valid, expressions.generated(seed=1)), 900)]
    columns = columns_for([f"repr({text})" for text in texts])

    ours = tap.run(config={"stream_maps": {"people": columns}}).rows()

    pythons = [{name: value(text, person) for name, text in columns.items()} for person in expressions.PEOPLE]
    assert disagreements(columns, ours, pythons) == []


CUSTOMER_MAPS: Json = {
    "drop": {"email": None, "age": NULL},
    "rename": {"mail": "email", "email": None},
    "swap": {"name": "email", "email": "name"},
    "own": {"email": "self.upper()", "age": "self + 1"},
    "mask": {"domain": "email.split('@')[-1]", "hash": "md5(config['salt'] + email)", "email": None},
    "filter": {"__filter__": "email.endswith('@example.com')"},
    "filter_dropped": {"__filter__": "age > 30", "age": None},
    "filter_truthy": {"__filter__": "age - 21"},
    "filter_nothing": {"__filter__": "False"},
    "only": {"name": "name", "replication_key": "replication_key", "__else__": None},
    "rekey": {"hash": "sha256(email)", "__key_properties__": ["hash"], "replication_key": None},
    "rekey_only": {"id": "object_id", "__key_properties__": ["id"], "__else__": NULL},
    "no_key": {"__key_properties__": None},
    "alias": {"__alias__": "clients", "to": "__stream_name__", "from": "__original_stream_name__"},
    "alias_dashed": {"__alias__": "public-clients"},
    "alias_computed": {"__alias__": "__stream_name__.upper() + '_v2'"},
    "whole": {"copy": "record", "same": "_['name']"},
    "gone": None,
    "gone_too": NULL,
    "origin": {"email": None},
    "copy": {"__source__": "origin", "__filter__": "age < 30", "domain": "email[4:]"},
    "copy_of_gone": {"__source__": "gone"},
    "glob_*": {"__alias__": "'all_' + __stream_name__", "age": None},
    "glob_b": {"name": None},
    "late_a": {"name": None},
    "late_[ab]": {"email": None},
    "one_?": NULL,
}


@pytest.mark.parametrize("rest", [{}, {"__else__": None}], ids=["keep-unmapped", "drop-unmapped"])
def test_maps_shape_streams_as_the_sdk_does(db: Db, tap: Tap, python_tap: Tap, rest: Json) -> None:
    customers = numbered(
        {"name": "Ann", "email": "ann@example.com", "age": 21}, {"name": "Bob", "email": "bob@test.org", "age": 47}
    )
    named = [name for name in CUSTOMER_MAPS if name.isidentifier() and not name.startswith("copy")]
    for name in [*named, "glob_a", "late_b", "one_a", "unmapped"]:
        db[name].insert_many(customers)
    types = {"name": "string", "email": "string", "age": "integer"}
    catalog = declared_catalog(python_tap, {name: {"type": [kind, "null"]} for name, kind in types.items()})
    config = {"document_layout": "flat", "stream_maps": CUSTOMER_MAPS | rest, "stream_map_config": {"salt": "pepper"}}

    ours = streams_of(tap.run(config=config, catalog=catalog))

    assert ours["copy"][1][0]["domain"] == "example.com"
    assert ours == streams_of(python_tap.run(config=config, catalog=catalog))


@pytest.mark.parametrize(
    "settings",
    [
        {"flattening_max_depth": 1},
        {"flattening_max_depth": 2, "flattening_separator": "_x_"},
        {"flattening_max_depth": 5, "flattening_max_key_length": 30},
    ],
    ids=["shallow", "separator", "short-keys"],
)
def test_declared_objects_are_flattened_as_the_sdk_does(db: Db, tap: Tap, python_tap: Tap, settings: Json) -> None:
    def declare(value: Any) -> Json:
        if isinstance(value, dict):
            return {"type": ["object", "null"], "properties": {key: declare(item) for key, item in value.items()}}
        return {"type": [{str: "string", int: "integer", list: "array"}[type(value)], "null"]}

    body = {"age": 21, "tags": ["a", 1], "customer_details": {"shipping_address": {"postal_code": "0150"}, "n": 1}}
    db.orders.insert_many(numbered(body))
    catalog = declared_catalog(python_tap, {"document": declare({"_id": "", **body})})
    config = {"flattening_enabled": True, "stream_maps": {"orders": {"next": "document['age'] + 1"}}} | settings

    ours = streams_of(tap.run(config=config, catalog=catalog))

    assert "document" not in ours["orders"][1][0]
    assert ours == streams_of(python_tap.run(config=config, catalog=catalog))


FLATTENED = {"flattening_enabled": True, "flattening_max_depth": 3}


def test_flattening_gives_inferred_fields_typed_columns_and_loses_none_that_drift(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"age": 21, "address": {"city": "Oslo"}, "tags": ["a"]}))
    catalog = tap.discover()
    db.users.insert_many(numbered({"age": "old", "address": {"zip": 150}}, {"address": "unknown"}, start=1))

    run = tap.run(config=FLATTENED, catalog=catalog)

    usual, drifted, scalar = run.rows()
    assert (usual["document__age"], usual["document__address__city"], usual["document__tags"]) == (21, "Oslo", '["a"]')
    assert "integer" in run.schema("users")["schema"]["properties"]["document__age"]["type"]
    assert drifted["document__address__zip"] == 150
    assert drifted.get("document__age") is None
    assert "old" in json.dumps(drifted["_rescued"])
    assert "unknown" in json.dumps(scalar)


def test_flattened_names_that_clash_get_distinct_columns(db: Db, tap: Tap) -> None:
    body = {"a__b": "v1", "a": {"b": "v2"}, "shipping_address": {"city": "v3"}, "second_address": {"city": "v4"}}
    db.users.insert_many(numbered(body))

    (row,) = tap.run(config=FLATTENED | {"flattening_max_key_length": 20}).rows()

    assert {"v1", "v2", "v3", "v4"} <= set(row.values())


LAYOUTS = {"object": {}, "columns": {"document_layout": "columns"}, "flattened": FLATTENED}


def field(row: Json, layout: str, *path: str) -> Any:
    """A document's field, wherever the layout puts it."""
    if layout == "flattened":
        return row.get("__".join(("document", *path)))
    value = row["document"] if layout == "object" else row
    for key in path:
        value = value.get(key)
    return value


def assert_hidden(run: Run) -> None:
    assert SECRET not in run.stdout + run.stderr + exactly(run.rows())


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_masked_values_reach_no_output(db: Db, tap: Tap, tmp_path: Path, layout: str, output: str) -> None:
    def user(number: int, **changed: Any) -> Json:
        card = {"number": f"{SECRET}-card", "brand": "visa"}
        return {"n": number, "email": f"{SECRET}{number}@x.org", "pin": f"{SECRET}-pin", "card": card} | changed

    db.users.insert_many(numbered(user(0), user(1, card={"number": f"{SECRET}-card"})))
    settings = LAYOUTS[layout] | output_settings(output, tmp_path / "files")
    catalog = tap.discover(config=settings)
    # What the sample missed would go into new columns or `_rescued`.
    late = (user(2, pin={"new": SECRET}, token=SECRET), user(3, card=[{"number": SECRET}]), user(4, other=SECRET))
    db.users.insert_many(numbered(*late, start=2))
    at = "" if layout == "columns" else "document."
    mapped = {f"{at}{name}": NULL for name in ("pin", "token", "card.number")}
    mapped |= {f"{at}email": "md5(self)", "double": f"{at}n * 2", "__filter__": f"{at}n != 4"}

    run = tap.run(config=settings | {"stream_maps": {"users": mapped}}, catalog=catalog)

    assert_hidden(run)
    rows = run.rows()
    assert bool(run.of_type("BATCH")) == (output != "record")
    assert [field(row, layout, "email") for row in rows] == [md5(f"{SECRET}{n}@x.org") for n in range(4)]
    assert [row["double"] for row in rows] == [0, 2, 4, 6]
    assert field(rows[0], layout, "card", "brand") == "visa"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.usefixtures("users_with_images")
def test_masked_values_reach_no_change_or_before_image(db: Db, tap: Tap, layout: str) -> None:
    db.users.insert_many(numbered(*({"n": n, "email": f"{SECRET}{n}", "pin": SECRET} for n in range(2))))
    at = "" if layout == "columns" else "document."
    mapped = {f"{at}pin": NULL, f"{at}token": NULL, f"{at}email": "md5(self)"}
    config = LAYOUTS[layout] | {"change_stream_images": "pre_and_post", "stream_maps": {"users": mapped}}
    catalog = tap.discover(config=config).replicate("LOG_BASED")
    snapshot = tap.run(config=config, catalog=catalog)
    db.users.update_one({"n": 0}, {"$set": {"email": f"{SECRET}-new", "token": SECRET, "n": 70707}})
    db.users.update_one({"n": 70707}, {"$set": {"n": 5}})
    db.users.delete_one({"n": 1})

    changes = tap.run(config=config, catalog=catalog, state=snapshot.state)

    assert_hidden(snapshot)
    assert_hidden(changes)
    first, second, delete = changes.rows()
    assert field(first, layout, "email") == md5(f"{SECRET}-new")
    assert "70707" in exactly({name: value for name, value in second.items() if name.startswith("document_before")})
    assert delete["operation_type"] == "delete"


@pytest.mark.parametrize(
    "mapped",
    [{"document": {"pin": NULL}}, {"pin": NULL}, {"document__pin": NULL}, {"document.pin": "'hidden'"}],
    ids=["split-by-meltano", "bare", "flattened-name", "constant"],
)
def test_every_spelling_of_a_nested_field_masks_it(db: Db, tap: Tap, mapped: Json) -> None:
    db.users.insert_many(numbered({"n": 1, "pin": SECRET}, {"n": 2}))
    layout = "flattened" if "document__pin" in mapped else "object"

    run = tap.run(config=LAYOUTS[layout] | {"stream_maps": {"users": mapped}})

    assert_hidden(run)
    assert [field(row, layout, "n") for row in run.rows()] == [1, 2]


def test_a_masked_replication_key_stays_out_of_records_and_state(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"email": f"{SECRET}@x.org"}))
    catalog = tap.discover().replicate("INCREMENTAL", key="email")

    shown = tap.run(catalog=catalog).state

    for config in (
        {"stream_maps": {"users": {"document.email": NULL}}},
        {"stream_maps": {"users": {"document.email": "md5(self)"}}},
        {"streams": [{"collection": "users", "exclude_fields": ["email"]}]},
    ):
        run = tap.run(config=config, catalog=catalog, state=shown)
        assert_hidden(run)
        assert len(run.rows()) == 1


def test_a_nested_rewrite_leaves_documents_without_the_field_alone(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"email": "a"}, {"n": 1}))

    run = tap.run(config={"stream_maps": {"users": {"document.email": "md5(self)"}}})

    assert [document.get("email") for document in run.documents()] == [md5("a"), None]


def test_a_delete_passes_filters_and_expressions_that_need_its_fields(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"email": "a", "active": True}, {"email": "b", "active": True}))
    maps = {
        "users": {"__filter__": "document['active']", "hash": "md5(document['email'])"},
        "lenient": {"__source__": "users", "__filter__": "document.get('active')", "day": "cluster_time[:10]"},
    }
    catalog = tap.discover().replicate("LOG_BASED")
    snapshot = tap.run(config={"stream_maps": maps}, catalog=catalog)
    db.users.delete_one({"email": "a"})

    changes = tap.run(config={"stream_maps": maps}, catalog=catalog, state=snapshot.state)

    for stream in maps:
        assert list(replay(snapshot.messages + changes.messages, stream)) == [str(old_id(1))]
    assert changes.rows("users")[0]["hash"] is None
    (delete,) = changes.rows("lenient")
    assert delete["day"] == delete["cluster_time"][:10]


def test_the_bookmark_keeps_the_original_name_and_passes_filtered_rows(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"keep": True}, {"keep": False}))
    first = tap.run(config={"stream_maps": {"users": {"__alias__": "people", "__filter__": "document['keep']"}}})

    assert first.ids("people") == [str(old_id(0))]
    assert list(first.state["bookmarks"]) == ["users"]
    assert tap.run(state=first.state).rows() == []


def test_computed_columns_declare_the_types_of_their_values(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"age": 21, "at": datetime.datetime(2024, 1, 2, 3), "exact": Decimal128("1.50")}))
    expected = {
        "document['age']": ("integer", 21),
        "document['age'] / 2": ("number", 10.5),
        "document['age'] > 18": ("boolean", True),
        "document['at'] + datetime.timedelta(1)": ("string", "2024-01-03T03:00:00+00:00"),
        "document['at'].date()": ("string", "2024-01-02"),
        "document['at'] > '2024-01-02T03:30:00+01:00'": ("boolean", True),
        "document['exact'] > 1": ("boolean", True),
        "int(document['exact'])": ("integer", 1),
        "md5(document._id)": ("string", md5(str(old_id(0)))),
        "[document['age']]": ("array", [21]),
    }
    columns = columns_for(list(expected))

    run = tap.run(config={"stream_maps": {"users": columns}})

    declared, (row,) = run.schema("users")["schema"]["properties"], run.rows()
    for name, text in columns.items():
        assert expected[text][0] in declared[name]["type"], text
        assert row[name] == expected[text][1], text


def test_seeded_fake_values_repeat_however_the_work_is_split(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered(*({"team": n % 2} for n in range(50))))
    mapped = {"who": "fake.name()", "team": "fake.seed_instance(document['team']) or fake.company()"}

    def fakes(name: str = "who", **settings: Any) -> list[str]:
        return [row[name] for row in tap.run(config={"stream_maps": {"users": mapped}, **settings}).rows()]

    seeded = fakes(faker_config={"seed": 1}, encode_threads=1)
    assert len(set(seeded)) > 40
    assert fakes(faker_config={"seed": 1}, encode_threads=3) == seeded
    assert fakes(faker_config={"seed": 2}) != seeded
    assert fakes() != fakes()
    assert len(set(fakes("team"))) == 2
    assert not any(name.isascii() for name in fakes(faker_config={"locale": "ja_JP"}))


@pytest.mark.parametrize(
    ("mapped", "words"),
    [
        ({"total": "price +"}, ["total", "price +", "syntax error"]),
        ({"__filter__": "status = 'a'"}, ["__filter__", "status = 'a'", "=="]),
        ({"hash": "sha265(email)"}, ["hash", "sha265(email)", "sha256()"]),
        ({"document": {"name": "self.shout()"}}, ["document.name", "unknown method shout"]),
        ({"name": "fake.wizard()"}, ["name", "Faker provider fake.wizard"]),
        ({"hash": "md5()"}, ["hash", "lacks its argument"]),
        ({"gone": "document.pop('pin')"}, ["gone", "document.field"]),
        ({"deep": "(" * 5000 + "1" + ")" * 5000}, ["deep", "32"]),
        ({"count": 3}, ["count", "must be a string"]),
        ({"document": {}}, ["document", NULL]),
        ({"document": {"__else__": NULL}}, ["document", "__else__"]),
        ({"__filtre__": "True"}, ["__filtre__", "__filter__"]),
        ({"__source__": "a", "__alias__": "b"}, ["__source__", "__alias__"]),
        ({"__key_properties__": "id"}, ["__key_properties__", "list"]),
        ("drop", [NULL]),
    ],
)
def test_a_bad_map_is_refused_without_a_server(bare_tap: Tap, mapped: Any, words: list[str]) -> None:
    config = {"mongodb_connection_string": "mongodb://127.0.0.1:1", "database": "d", "stream_maps": {"users": mapped}}

    run = bare_tap.run(config=config, code=1)

    assert run.stdout == ""
    assert [word for word in ["users", *words] if word not in run.stderr] == []


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"stream_maps": {"users": {"object_id": NULL}}}, ["users", "object_id", "__key_properties__"]),
        ({"stream_maps": {"users": {"__key_properties__": ["absent"]}}}, ["users", "absent"]),
        ({"faker_config": {"locale": "xx_XX"}}, ["xx_XX", "en_US"]),
    ],
)
def test_a_lost_key_or_unknown_locale_fails_before_any_record(db: Db, tap: Tap, config: Json, words: list[str]) -> None:
    db.users.insert_many(numbered({"n": 1}))

    run = tap.run(config=config, code=1)

    assert run.rows() == []
    assert [word for word in words if word not in run.stderr] == []


def test_a_map_that_is_not_applied_is_warned_about(db: Db, tap: Tap) -> None:
    db.users.insert_many(numbered({"n": 1}))

    run = tap.run(config={"stream_maps": {"usres": {"a": "1"}, "users": {"b": "1"}, "u*": {"c": "1"}}})

    warnings = [line for line in run.stderr.splitlines() if "WARN" in line]
    assert any("usres" in line for line in warnings)
    assert any("u*" in line and "not applied" in line for line in warnings)


def test_an_error_on_a_row_names_its_id_and_no_value_and_spares_other_streams(db: Db, tap: Tap) -> None:
    failing = {
        "cast": "int(document['v'])",
        "key": "config[document['v']]",
        "date": "datetime.datetime.fromisoformat(document['v'])",
        "work": "document['v'] * 10**12",
    }
    for name in [*failing, "sound"]:
        db[name].insert_many(numbered({"v": SECRET}, start=7))
    maps = {name: {"result": text, "document": NULL} for name, text in failing.items()}

    run = tap.run(config={"stream_maps": maps | {"sound": {"document": NULL}}}, code=1)

    assert_hidden(run)
    assert run.ids() == run.ids("sound") == [str(old_id(7))]
    for text in failing.values():
        assert any(text in line and str(old_id(7)) in line and "result" in line for line in run.stderr.splitlines())
