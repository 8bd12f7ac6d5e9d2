"""What discovery may reach: many databases, exclusions and least privilege."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
from pymongo.database import Database
from support.output import Json
from support.profiler import profile
from support.servers import Client, Document, ReplicaSet, Standalone
from support.simulated import CosmosDb, DocumentDb
from support.tap import Tap

Db = Database[Document]


@pytest.fixture
def other(server: ReplicaSet, db: Db) -> Iterator[Db]:
    yield server.client[f"{db.name}_other"]
    server.client.drop_database(f"{db.name}_other")


def test_filters_reach_many_databases_and_name_streams_after_them(tap: Tap, db: Db, other: Db) -> None:
    for database in (db, other):
        database.users.insert_one({"source": database.name})
        database.users_old.insert_one({})
    tap.config |= {"database": None, "include_filter": {db.name: [], f"{db.name}_.*": ["users"]}}
    catalog = tap.discover()
    assert catalog.names == [f"{other.name}_users", f"{db.name}_users", f"{db.name}_users_old"]
    run = tap.run(catalog=catalog)
    for database in (db, other):
        assert run.documents(f"{database.name}_users")[0]["source"] == database.name


def test_internal_databases_and_system_collections_are_left_out(tap: Tap, db: Db) -> None:
    db.create_collection("view", viewOn="users", pipeline=[])
    catalog = tap.discover(config={"database": None, "include_filter": {f"admin|local|config|{db.name}": []}})
    assert catalog.names == [f"{db.name}_view"]


def test_what_is_excluded_is_never_queried_even_if_the_catalog_selects_it(tap: Tap, db: Db, other: Db) -> None:
    for collection in (db.users, db.secrets, other.users):
        collection.insert_one({})
    tap.config |= {"database": None, "include_filter": {f"{db.name}.*": []}}
    catalog = tap.discover()
    tap.config["exclude_filter"] = {other.name: [], ".*": ["secret.*"]}
    with profile(db) as here, profile(other) as there:
        assert tap.discover().names == [f"{db.name}_users"]
        assert len(tap.run(catalog=catalog).records()) == 1
    assert "users" in str(here)
    assert "secrets" not in str(here)
    assert there == []


def test_filter_collections_narrows_discovery_but_not_a_catalog(tap: Tap, db: Db) -> None:
    for name in ("Users", "users_old"):
        db[name].insert_one({})
    catalog = tap.discover()
    tap.config["filter_collections"] = ["(?!tmp)users"]
    assert tap.discover().names == ["users"]
    assert len(tap.run(catalog=catalog).records()) == 2


@pytest.mark.parametrize(
    "config", [{"filter_collections": ["a("]}, {"include_filter": {"a(": []}}, {"exclude_filter": {"b": ["a("]}}]
)
def test_a_bad_regex_is_named_offline(tap: Tap, config: Json) -> None:
    stderr = tap.run("--check=config", config=config, code=1).stderr
    assert "a(" in stderr
    assert next(iter(config)) in stderr


@pytest.fixture(scope="module")
def guarded() -> Iterator[Client]:
    """The administrator of a server that demands a login."""
    with Standalone(flags=["--auth"]) as server:
        server.client.admin.command("createUser", "root", pwd="root", roles=["root"])
        root = server.connect(server.uri, username="root", password="root")
        for collection in (root.shop.users, root.shop.salaries, root.vault.keys):
            collection.insert_many([{"field": 1}, {"field": 2}, {"field": 3}])
        yield root


def uri_of(client: Client) -> str:
    assert client.address is not None
    return "mongodb://{}:{}/".format(*client.address)


def log_in(tap: Tap, root: Client, user: str, grants: dict[str, list[str]]) -> None:
    """Gives the tap a user with these actions on collections of `shop`; "" is all of them."""
    privileges = [
        {"resource": {"db": "shop", "collection": name}, "actions": actions} for name, actions in grants.items()
    ]
    root.admin.command("createRole", user, privileges=privileges, roles=[])
    root.admin.command("createUser", user, pwd="pass-phrase", roles=[user])
    uri = uri_of(root)
    tap.config = {"mongodb_connection_string": uri, "username": user, "password": "pass-phrase", "database": "shop"}


def test_an_unreadable_collection_is_listed_with_statistics_and_never_synced(bare_tap: Tap, guarded: Client) -> None:
    log_in(bare_tap, guarded, "lister", {"": ["listCollections", "collStats"], "users": ["find"]})
    catalog = bare_tap.discover()
    assert catalog.metadata("salaries")["inclusion"] == "unsupported"
    assert catalog.metadata("salaries")["row-count"] == 3
    assert "properties" not in catalog.entry("salaries")["schema"]["properties"]["document"]
    for run in (bare_tap.run(catalog=catalog), bare_tap.run()):
        assert {message["stream"] for message in run.of_type("RECORD")} == {"users"}


def test_find_on_one_collection_is_enough(bare_tap: Tap, guarded: Client) -> None:
    log_in(bare_tap, guarded, "finder", {"users": ["find"]})
    catalog = bare_tap.discover(config={"sample_size": 2})
    assert catalog.names == ["users"]
    assert catalog.metadata("users")["row-count"] == 3
    assert "data-size-bytes" not in catalog.metadata("users")
    assert "field" in catalog.entry("users")["schema"]["properties"]["document"]["properties"]
    assert len(bare_tap.run(catalog=catalog).records()) == 3
    assert bare_tap.discover(config={"database": None, "include_filter": {".*": []}}).names == ["shop_users"]
    assert "`read` role" in bare_tap.run("--discover", config={"database": "vault"}, code=1).stderr


def test_without_a_list_of_databases_those_named_in_full_are_read(tap: Tap, db: Db, fail: Callable[..., Any]) -> None:
    db.users.insert_one({})
    with fail(["listDatabases"], errorCode=13):
        catalog = tap.discover(config={"database": None, "include_filter": {db.name: [], "x.*": []}})
    assert catalog.names == [f"{db.name}_users"]


@pytest.mark.parametrize("scope", [{"database": "shop"}, {"include_filter": {".*": []}}])
def test_a_missing_login_is_not_taken_for_a_missing_privilege(bare_tap: Tap, guarded: Client, scope: Json) -> None:
    run = bare_tap.run("--discover", config={"mongodb_connection_string": uri_of(guarded), **scope}, code=1)
    assert "`username`" in run.stderr


@pytest.mark.parametrize("service", [DocumentDb, CosmosDb])
def test_simulated_services_are_sampled_at_both_ends(
    tap: Tap, db: Db, server: ReplicaSet, service: type[DocumentDb | CosmosDb]
) -> None:
    db.users.insert_many({"oldest" if n == 0 else "newest" if n == 499 else "n": n} for n in range(500))
    with service(server) as simulation:
        catalog = tap.discover(config={"mongodb_connection_string": simulation.uri, "sample_size": 20})
    assert {"oldest", "newest"} <= set(catalog.entry("users")["schema"]["properties"]["document"]["properties"])
