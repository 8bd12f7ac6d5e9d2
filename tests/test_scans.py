"""FULL_TABLE and INCREMENTAL: which documents a run reads, in what order, and under which key."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Timestamp
from pymongo.collation import Collation
from pymongo.database import Database
from support.proxy import WireProxy
from support.tap import Tap
from support.workload import (
    EDGE_IDS,
    ID_TYPES,
    assert_mirrors,
    checkpoints,
    fill,
    mixed_id,
    numbers,
    numbers_in_order,
    small_batches,
)

OLD_IDS = [ID_TYPES["objectId"](n) for n in range(100)]


def ago(seconds: float) -> datetime:
    return datetime.now(UTC) - timedelta(seconds=seconds)


def id_at(moment: datetime) -> ObjectId:
    return ObjectId(ObjectId.from_datetime(moment).binary[:4] + ObjectId().binary[4:])


@pytest.mark.parametrize("method", ["FULL_TABLE", "INCREMENTAL", "LOG_BASED"])
def test_every_id_type_and_their_mix_is_read_once(tap: Tap, db: Database, method: str) -> None:
    for name, make_id in ID_TYPES.items():
        fill(db[name.lower()], map(make_id, range(12)))
    fill(db.mixed, [*map(mixed_id, range(44)), *EDGE_IDS])
    run = tap.run(catalog=tap.discover().replicate(method))
    for name in db.list_collection_names():
        assert sorted(numbers(run, name)) == list(range(db[name].count_documents({}))), name
        assert_mirrors(run.messages, db[name])


@pytest.mark.parametrize("method", ["FULL_TABLE", "INCREMENTAL", "LOG_BASED"])
def test_a_mixed_collection_resumes_from_every_state(tap: Tap, db: Database, wire: WireProxy, method: str) -> None:
    fill(db.mixed, [*map(mixed_id, range(33)), *EDGE_IDS])
    wire.batch_limit = 3
    catalog = tap.discover().replicate(method)
    whole = tap.run(config=small_batches(3), catalog=catalog)
    assert len(whole.states) >= 10
    rest = []
    for delivered, state in checkpoints(whole):
        resumed = tap.run(catalog=catalog, state=state)
        assert_mirrors(delivered + resumed.messages, db.mixed)
        rest.append(len(resumed.rows()))
    assert min(rest) < 44, "no run made use of its bookmark"


def test_an_interrupted_full_table_goes_on_without_duplicates(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.items, map(mixed_id, range(40)))
    catalog = tap.discover().replicate("FULL_TABLE")
    whole = tap.run(config=small_batches(10), catalog=catalog)
    order = numbers_in_order(db.items)
    assert numbers(whole) == order
    midway = next(state for sent, state in checkpoints(whole) if sum(m["type"] == "BATCH" for m in sent) == 2)
    resumed = tap.run(catalog=catalog, state=midway)
    assert numbers(resumed) == order[20:]
    assert numbers(tap.run(catalog=catalog, state=resumed.state)) == order


@pytest.mark.parametrize(
    "collation",
    [Collation("en", strength=2), Collation("en", numericOrdering=True), Collation("sv")],
    ids=["caseless", "numeric", "swedish"],
)
def test_a_collation_decides_the_order_and_loses_nothing(
    tap: Tap, db: Database, wire: WireProxy, collation: Collation
) -> None:
    words = db.create_collection("words", collation=collation)
    fill(words, ["a", "B", "c", "D", "z", "Å", "ä", "Ö", "10", "9", "100", "_", "é", "Y", 5])
    catalog = tap.discover().replicate("FULL_TABLE")
    whole = tap.run(config=small_batches(3), catalog=catalog)
    assert numbers(whole) == numbers_in_order(words)
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=catalog, state=state).messages, words)


def test_object_id_is_the_plain_text_of_the_id(tap: Tap, db: Database) -> None:
    dashed = "12345678-1234-5678-1234-567812345678"
    cases = {
        "hex": (OLD_IDS[1], str(OLD_IDS[1])),
        "text": ('a "b" é', 'a "b" é'),
        "digits": (Int64(2**62 + 1), str(2**62 + 1)),
        "dashed": (Binary.from_uuid(uuid.UUID(dashed)), dashed),
    }
    for name, (value, _) in cases.items():
        fill(db[name], [value])
    run = tap.run()
    assert {name: run.ids(name) for name in cases} == {name: [text] for name, (_, text) in cases.items()}


def test_numbers_that_the_server_holds_equal_share_an_object_id(tap: Tap, db: Database) -> None:
    groups = [
        [10, Int64(10), 10.0, Decimal128("10.00"), Decimal128("1E+1")],
        [0, -0.0, Decimal128("-0.0")],
        [2.5, Decimal128("2.50")],
        [Int64(2**60), float(2**60)],
        [{"k": 1}, {"k": 1.0}, {"k": Int64(1)}],
    ]
    for group, values in enumerate(groups):
        for index, value in enumerate(values):
            fill(db[f"g{group}_{index}"], [value])
    run = tap.run()
    for group, values in enumerate(groups):
        assert len({run.ids(f"g{group}_{index}")[0] for index in range(len(values))}) == 1, values


def test_different_ids_never_share_an_object_id(tap: Tap, db: Database) -> None:
    sixteen = b"0123456789abcdef"
    lookalikes = [
        *(1, "1", '"1"', '{"$numberInt":"1"}', '{"$numberLong":"1"}', True, "true", None, "null", {}, "{}"),
        *(OLD_IDS[0], str(OLD_IDS[0]), json.dumps({"$oid": str(OLD_IDS[0])}, separators=(",", ":"))),
        *(0.1, Decimal128("0.1"), Int64(2**53 + 1), float(2**53), Timestamp(5, 1), Timestamp(5, 2)),
        *(Binary(sixteen, 4), Binary(sixteen, 3), sixteen, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": "1", "b": 2}),
    ]
    fill(db.everything, lookalikes)
    fill(db.no_object_ids, [each for each in lookalikes if not isinstance(each, ObjectId)])
    run = tap.run()
    assert_mirrors(run.messages, db.everything)
    assert_mirrors(run.messages, db.no_object_ids)


@pytest.mark.parametrize(("first", "later"), [(1, "1"), ("1", 1)])
def test_an_id_of_a_new_type_changes_no_earlier_object_id(tap: Tap, db: Database, first: Any, later: Any) -> None:
    fill(db.items, [first])
    before = tap.run()
    fill(db.items, [later])
    after = tap.run(state=before.state)
    assert before.ids() == ["1"]
    assert_mirrors(before.messages + after.messages, db.items)


def test_incremental_sends_only_what_is_new(tap: Tap, db: Database) -> None:
    fill(db.items, [*OLD_IDS[:5], ObjectId()])
    first = tap.run()
    quiet = tap.run(state=first.state)
    assert quiet.rows() == []
    assert [message["type"] for message in quiet.messages if message["type"] != "SCHEMA"] == ["STATE"]
    fill(db.items, [ObjectId()])
    third = tap.run(state=quiet.state)
    assert 6 in numbers(third) and set(numbers(third)) <= {5, 6}
    assert tap.run(state=third.state).rows() == []


def test_a_collection_that_starts_empty_is_read_once_it_fills(tap: Tap, db: Database) -> None:
    db.create_collection("items")
    first = tap.run()
    fill(db.items, [OLD_IDS[0], "text"])
    assert sorted(numbers(tap.run(state=first.state))) == [0, 1]


def test_ids_that_do_not_grow_with_time_are_read_each_run(tap: Tap, db: Database) -> None:
    fill(db.items, [OLD_IDS[0], 5, "m"])
    first = tap.run()
    fill(db.items, [1, "a"])
    assert sorted(numbers(tap.run(state=first.state))) == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["int", "long", "double", "decimal", "date"])
def test_id_as_the_replication_key_bookmarks_numbers_and_dates(tap: Tap, db: Database, kind: str) -> None:
    fill(db.items, map(ID_TYPES[kind], range(5)))
    catalog = tap.discover().replicate("INCREMENTAL", key="_id")
    first = tap.run(catalog=catalog)
    fill(db.items, map(ID_TYPES[kind], range(5, 7)))
    assert numbers(tap.run(catalog=catalog, state=first.state)) == [5, 6]


@pytest.mark.parametrize("kind", ["string", "uuid"])
def test_id_as_the_replication_key_never_bookmarks_strings_or_uuids(tap: Tap, db: Database, kind: str) -> None:
    ids = sorted(map(ID_TYPES[kind], range(6)))
    fill(db.items, ids[3:])
    catalog = tap.discover().replicate("INCREMENTAL", key="_id")
    first = tap.run(catalog=catalog)
    fill(db.items, ids[:3])
    assert_mirrors(first.messages + tap.run(catalog=catalog, state=first.state).messages, db.items)


@pytest.mark.parametrize("kind", ["date", "int", "long", "double", "decimal", "timestamp", "objectId", "string"])
def test_a_custom_key_keeps_its_exact_value_and_its_ties(tap: Tap, db: Database, kind: str) -> None:
    value = ID_TYPES[kind]
    db.items.create_index("key")
    db.items.insert_many([{"_id": 50 - n, "n": n, "key": value(n // 2)} for n in range(8)])
    catalog = tap.discover().replicate("INCREMENTAL", key="key")
    first = tap.run(catalog=catalog)
    assert [n // 2 for n in numbers(first)] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert tap.run(catalog=catalog, state=first.state).rows() == []

    db.items.insert_many([{"_id": 1, "n": 8, "key": value(3)}, {"_id": 99, "n": 9, "key": value(3)}])
    db.items.update_one({"n": 0}, {"$set": {"key": value(4), "v": 1}})
    second = tap.run(catalog=catalog, state=first.state)
    # What has changed is sent again whole: the look-back window of a key that tells time, else the last ties.
    resent = range(8) if kind in ("date", "timestamp", "objectId") else [6, 7]
    assert set(numbers(second)) == {0, 8, 9, *resent}
    assert_mirrors(first.messages + second.messages, db.items)


@pytest.mark.parametrize("index", [None, [("meta.at", 1)], [("meta.at", -1)], [("meta.at", 1), ("_id", 1)]])
def test_a_nested_key_with_many_ties_resumes_from_every_state(
    tap: Tap, db: Database, wire: WireProxy, index: Any
) -> None:
    db.items.insert_many([{"_id": mixed_id(n), "n": n, "meta": {"at": ID_TYPES["date"](n % 3)}} for n in range(24)])
    db.items.insert_many([{"n": 24}, {"n": 25, "meta": {"at": "soon"}}])
    if index:
        db.items.create_index(index)
    wire.batch_limit = 5
    catalog = tap.discover().replicate("INCREMENTAL", key="meta.at")
    whole = tap.run(config=small_batches(5), catalog=catalog)
    assert ("index" in whole.stderr) == (index is None)
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=catalog, state=state).messages, db.items)


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"partialFilterExpression": {"n": {"$gt": 2}}}])
def test_documents_without_a_usable_key_are_read_each_run(tap: Tap, db: Database, options: dict[str, Any]) -> None:
    db.items.create_index("at", **options)
    db.items.insert_many([{"n": n, "at": ago(10_000 - n * 1000)} for n in range(5)])
    db.items.insert_many([{"n": 5}, {"n": 6, "at": None}, {"n": 7, "at": "text"}, {"n": 8, "at": {"a": 1}}])
    catalog = tap.discover().replicate("INCREMENTAL", key="at")
    first = tap.run(catalog=catalog)
    assert sorted(numbers(first)) == list(range(9))
    assert sorted(numbers(tap.run(catalog=catalog, state=first.state))) == [5, 6, 7, 8]


@pytest.mark.parametrize("indexed", [False, True])
def test_array_valued_and_nan_keys_lose_nothing(tap: Tap, db: Database, wire: WireProxy, indexed: bool) -> None:
    values = [*({"k": k} for k in (1, 2, 3, 4, 5, 6, [0, 900], [], [None], float("nan"))), [{"k": 2}, {"k": 800}]]
    db.items.insert_many([{"n": n, "a": value} for n, value in enumerate(values)])
    if indexed:
        db.items.create_index("a.k")
    wire.batch_limit = 2
    catalog = tap.discover().replicate("INCREMENTAL", key="a.k")
    whole = tap.run(config=small_batches(2), catalog=catalog)
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=catalog, state=state).messages, db.items)
    db.items.insert_many([{"n": 20, "a": {"k": 7}}, {"n": 21, "a": {"k": [1]}}, {"n": 22, "a": [{"k": 1}]}])
    assert_mirrors(whole.messages + tap.run(catalog=catalog, state=whole.state).messages, db.items)


def test_a_date_key_that_is_excluded_from_the_output_still_bookmarks(tap: Tap, db: Database) -> None:
    db.items.insert_many([{"n": n, "at": datetime(2024, 1, 1 + n)} for n in range(4)])
    tap.config["streams"] = [{"collection": "items", "exclude_fields": ["at"]}]
    catalog = tap.discover().replicate("INCREMENTAL", key="at")
    first = tap.run(catalog=catalog)
    assert [sorted(document) for document in first.documents()] == [["_id", "n"]] * 4
    assert tap.run(catalog=catalog, state=first.state).rows() == []


@pytest.mark.parametrize("key", [None, "at"])
def test_a_late_document_inside_the_lookback_is_delivered(tap: Tap, db: Database, key: str | None) -> None:
    def add(n: int, age: int) -> None:
        db.items.insert_one({"_id": id_at(ago(age)), "n": n, "at": ago(age)})

    add(0, 5000)
    add(1, 10)
    catalog = tap.discover().replicate("INCREMENTAL", key=key)
    first = tap.run(catalog=catalog)
    add(2, 200)
    second = tap.run(catalog=catalog, state=first.state)
    assert 2 in numbers(second) and 0 not in numbers(second)
    assert tap.run(catalog=catalog, state=second.state).rows() == []

    # One leaves and one comes, so the window's size gives nothing away.
    db.items.delete_one({"n": 2})
    add(3, 100)
    assert 3 in numbers(tap.run(catalog=catalog, state=second.state))


@pytest.mark.parametrize("key", [None, "at"])
def test_a_key_in_the_future_hides_no_later_document(tap: Tap, db: Database, key: str | None) -> None:
    def add(n: int, age: int) -> None:
        db.items.insert_one({"_id": id_at(ago(age)), "n": n, "at": ago(age)})

    add(0, 5000)
    add(1, -86_400 * 365)
    catalog = tap.discover().replicate("INCREMENTAL", key=key)
    whole = tap.run(config=small_batches(1), catalog=catalog)
    assert numbers(whole) == [0, 1]
    assert tap.run(catalog=catalog, state=whole.state).rows() == []
    add(2, 0)
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=catalog, state=state).messages, db.items)


def test_a_document_that_lands_behind_the_cursor_comes_next_run(tap: Tap, db: Database, wire: WireProxy) -> None:
    fill(db.items, [id_at(ago(100 - n)) for n in range(30)])
    catalog = tap.discover()
    late = wire.inject(["getMore"], lambda: fill(db.items, [id_at(ago(150))]))
    first = tap.run(catalog=catalog)
    assert late.fired
    assert_mirrors(first.messages + tap.run(catalog=catalog, state=first.state).messages, db.items)


@pytest.mark.parametrize("start", ["2022-01-01", "2022-01-01T00:00:00", "2022-01-01T02:00:00+02:00"])
@pytest.mark.parametrize("key", [None, "at"])
def test_start_date_skips_older_documents(tap: Tap, db: Database, start: str, key: str | None) -> None:
    moments = [datetime(2022, 1, 1, tzinfo=UTC) + timedelta(seconds=offset) for offset in (-1, 0, 1)]
    db.items.insert_many([{"_id": ObjectId.from_datetime(at), "n": n, "at": at} for n, at in enumerate(moments)])
    catalog = tap.discover().replicate("INCREMENTAL", key=key)
    first = tap.run(config={"start_date": start}, catalog=catalog)
    assert numbers(first) == [1, 2]
    assert tap.run(config={"start_date": start}, catalog=catalog, state=first.state).rows() == []


@pytest.mark.parametrize("method", ["FULL_TABLE", "INCREMENTAL", "LOG_BASED"])
def test_natural_order_is_complete_from_every_state(tap: Tap, db: Database, wire: WireProxy, method: str) -> None:
    fill(db.items, reversed(OLD_IDS[:30]))
    tap.config["scan_order"] = "natural"
    catalog = tap.discover().replicate(method)
    whole = tap.run(config=small_batches(10), catalog=catalog)
    # A snapshot has to go on after each catch-up, so it keeps the order of `_id`.
    assert numbers(whole) == sorted(range(30), reverse=method == "LOG_BASED")
    for delivered, state in checkpoints(whole):
        assert_mirrors(delivered + tap.run(catalog=catalog, state=state).messages, db.items)
    assert len(tap.run(catalog=catalog, state=whole.state).rows()) == (30 if method == "FULL_TABLE" else 0)


@pytest.mark.parametrize("ids", ["objectId", "mixed", "collated"])
def test_parallel_ranges_leave_in_key_order(tap: Tap, db: Database, wire: WireProxy, ids: str) -> None:
    make_id = {"objectId": ID_TYPES["objectId"], "mixed": mixed_id, "collated": lambda n: f"{'aBcD'[n % 4]}{n}"}[ids]
    db.create_collection("items", collation=Collation("en", numericOrdering=True) if ids == "collated" else None)
    fill(db.items, map(make_id, range(4000)), padding="x" * 8000)
    wire.batch_limit = None
    catalog = tap.discover(config={"sample_size": 10}).replicate("FULL_TABLE")
    wire.commands.clear()
    assert numbers(tap.run(catalog=catalog)) == numbers_in_order(db.items)
    assert len([find for find in wire.seen("find") if "limit" not in find]) > 1, "the scan was not split"


def test_views_time_series_capped_and_pipelines_are_read_whole(tap: Tap, db: Database) -> None:
    fill(db.items, range(6))
    fill(db.create_collection("capped", capped=True, size=100_000), [3, 1, 2])
    db.create_collection("evens", viewOn="items", pipeline=[{"$match": {"n": {"$mod": [2, 0]}}}])
    db.create_collection("keyless", viewOn="items", pipeline=[{"$project": {"_id": 0}}])
    readings = db.create_collection("readings", timeseries={"timeField": "at"})
    readings.insert_many([{"_id": 1, "n": n, "at": ago(n)} for n in range(4)])
    tap.config["streams"] = [{"collection": "items", "name": "total", "pipeline": [{"$count": "n"}]}]
    expected = {"capped": [0, 1, 2], "evens": [0, 2, 4], "keyless": [*range(6)], "readings": [*range(4)], "total": [6]}
    catalog = tap.discover().replicate("LOG_BASED", "evens", "readings", "total")
    first = tap.run(catalog=catalog)
    assert "FULL_TABLE" in first.stderr
    for run in (first, tap.run(catalog=catalog, state=first.state)):
        assert {name: sorted(numbers(run, name)) for name in expected} == expected


def test_activate_version_follows_a_complete_full_table_only(tap: Tap, db: Database) -> None:
    fill(db.full, range(3))
    fill(db.growing, OLD_IDS[:3])
    catalog = tap.discover().replicate("FULL_TABLE", "full")
    assert tap.run(catalog=catalog).of_type("ACTIVATE_VERSION") == []

    tap.config["emit_activate_version_messages"] = True
    first = tap.run(catalog=catalog)
    [activation] = first.of_type("ACTIVATE_VERSION")
    assert [message for message in first.messages if message.get("stream") == "full"][-1] == activation
    assert {record["version"] for record in first.of_type("RECORD", "full")} == {activation["version"]}
    [later] = tap.run(catalog=catalog, state=first.state).of_type("ACTIVATE_VERSION")
    assert later["version"] > activation["version"]
    assert tap.run(config=small_batches(2), catalog=catalog).of_type("ACTIVATE_VERSION") == []
