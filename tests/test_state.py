"""State: the Python tap's, our stored format, Meltano's merges, and bookmarks that no longer apply."""

from collections.abc import Iterator
from typing import Any

import pytest
from pymongo.database import Database
from support.proxy import WireProxy
from support.tap import Tap
from support.tools import tool
from support.workload import ID_TYPES, fill, mixed_id, numbers, small_batches

OLD_IDS = [ID_TYPES["objectId"](n) for n in range(30)]
METHODS = ["FULL_TABLE", "INCREMENTAL", "LOG_BASED"]


@pytest.fixture
def python_tap(tap: Tap) -> Iterator[Tap]:
    runner = Tap(tap.folder, tap.config, tool("python-tap", "tap-mongodb"))
    yield runner
    runner.close()


def merged(old: Any, new: Any) -> Any:
    """As Meltano merges states."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


def test_a_catalog_and_state_of_the_python_tap_carry_on(tap: Tap, python_tap: Tap, db: Database) -> None:
    fill(db.Items, OLD_IDS[:3])
    fill(db.log, OLD_IDS[:1])
    catalog = python_tap.discover().select("items", "log").replicate("LOG_BASED", "log")
    theirs = python_tap.run(catalog=catalog)
    fill(db.Items, OLD_IDS[3:5])
    fill(db.log, OLD_IDS[1:3])

    # Meltano discovers afresh when the tap changes, so their state meets our catalog too.
    for each in (catalog, tap.discover().replicate("LOG_BASED", "log")):
        ours = tap.run(catalog=each, state=theirs.state)
        assert (numbers(ours, "items"), numbers(ours, "log")) == ([3, 4], [1, 2])
        again = tap.run(catalog=each, state=ours.state)
        assert again.rows() == []
        for run in (ours, again):
            assert [run.schema(name)["key_properties"] for name in ("items", "log")] == [["replication_key"]] * 2

    last = ours.records("items")[-1]["replication_key"]
    assert last == f"{OLD_IDS[4].generation_time.isoformat()}|{OLD_IDS[4]}"
    assert ours.state["bookmarks"]["items"]["replication_key_value"] == last


def test_key_properties_metadata_beats_the_key_of_a_python_bookmark(tap: Tap, db: Database) -> None:
    fill(db.items, OLD_IDS[:3])
    value = f"{OLD_IDS[0].generation_time.isoformat()}|{OLD_IDS[0]}"
    state = {"bookmarks": {"items": {"replication_key": "replication_key", "replication_key_value": value}}}
    run = tap.run(catalog=tap.discover().key_on("items", "object_id"), state=state)
    assert (run.schema("items")["key_properties"], numbers(run)) == (["object_id"], [1, 2])


@pytest.mark.parametrize("method", METHODS)
def test_state_survives_being_merged_into_any_earlier_one(tap: Tap, db: Database, wire: WireProxy, method: str) -> None:
    fill(db.items, map(mixed_id, range(30)))
    catalog = tap.discover().replicate(method)
    whole = tap.run(config=small_batches(10), catalog=catalog)
    for state in whole.states:
        assert all(isinstance(value, str | list) for value in state["bookmarks"]["items"].values()), state
        assert merged(state, whole.state) == whole.state
        assert merged(whole.state, state) == state


def test_a_change_of_method_overwrites_every_key_of_the_bookmark(tap: Tap, db: Database) -> None:
    fill(db.items, OLD_IDS[:3])
    states = [tap.run(catalog=tap.discover().replicate(method)).state for method in METHODS]
    assert all(merged(old, new) == new for old in states for new in states)


def test_bookmarks_of_other_streams_are_kept(tap: Tap, db: Database) -> None:
    fill(db.items, OLD_IDS[:3])
    fill(db.resting, OLD_IDS[:3])
    state = tap.run().state
    state["bookmarks"]["elsewhere"] = {"anything": {"nested": [1, None]}}
    after = tap.run(catalog=tap.discover().select("items"), state=state).state
    assert [after["bookmarks"][name] for name in ("resting", "elsewhere")] == [
        state["bookmarks"][name] for name in ("resting", "elsewhere")
    ]


@pytest.mark.parametrize("change", ["namespace", "method", "key", "filter"])
def test_a_stream_whose_definition_changed_starts_afresh(tap: Tap, db: Database, change: str) -> None:
    fill(db.items, OLD_IDS[:4])
    fill(db.others, OLD_IDS[:4])
    entry = {"collection": "items", "name": "chosen", "filter": {"n": {"$gte": 0}}}
    first = tap.run(config={"streams": [entry]})
    entry |= {"namespace": {"collection": "others"}, "filter": {"filter": {"n": {"$lt": 9}}}}.get(change, {})
    tap.config["streams"] = [entry]
    catalog = tap.discover().replicate("FULL_TABLE" if change == "method" else "INCREMENTAL", "chosen")
    if change == "key":
        catalog.replicate("INCREMENTAL", "chosen", key="n")
    second = tap.run(catalog=catalog, state=first.state)
    assert (numbers(second, "chosen"), numbers(second, "items")) == ([0, 1, 2, 3], [])


@pytest.mark.parametrize(
    "state",
    ["{", "[]", {"bookmarks": []}, {"bookmarks": {"items": {"replication_key_value": "neither a date nor a token"}}}],
    ids=["cut", "array", "bookmarks", "value"],
)
def test_an_unreadable_state_is_an_error_and_sends_nothing(tap: Tap, db: Database, state: Any) -> None:
    fill(db.items, OLD_IDS[:3])
    run = tap.run(state=state, code=1)
    assert run.rows() == []
    assert "state" in run.stderr.lower() or "bookmark" in run.stderr
