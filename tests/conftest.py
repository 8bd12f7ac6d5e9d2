"""Fixtures: a replica set shared by each test process, and a database and a tap for each test."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import pytest
from pymongo.database import Database

pytest.register_assert_rewrite("support")

from support.faults import FailPoint, fail_command  # noqa: E402
from support.proxy import WireProxy  # noqa: E402
from support.servers import Document, ReplicaSet  # noqa: E402
from support.tap import Tap  # noqa: E402


@pytest.fixture(scope="session")
def server() -> Iterator[ReplicaSet]:
    with ReplicaSet() as replica_set:
        yield replica_set


@pytest.fixture
def db(server: ReplicaSet) -> Iterator[Database[Document]]:
    """An empty database. A test file that overrides `server` gets it there."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    yield server.client[name]
    server.client.drop_database(name)


@pytest.fixture
def users_with_images(server: ReplicaSet, db: Database[Document]) -> None:
    """Makes `db.users` keep pre- and post-images. Only the older servers of `scripts/matrix` cannot."""
    if server.version < (6, 0):
        pytest.skip("images came with MongoDB 6.0")
    db.create_collection("users", changeStreamPreAndPostImages={"enabled": True})


@pytest.fixture
def tap(server: ReplicaSet, db: Database[Document], tmp_path: Path) -> Iterator[Tap]:
    """The tap, set up for `db`, whose name is also its application name."""
    uri = f"{server.uri}{'&' if '?' in server.uri else '?'}appName={db.name}"
    runner = Tap(tmp_path, {"mongodb_connection_string": uri, "database": db.name})
    yield runner
    runner.close()


@pytest.fixture
def bare_tap(tmp_path: Path) -> Iterator[Tap]:
    """The tap with no config and no server."""
    runner = Tap(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def fail(server: ReplicaSet, db: Database[Document]) -> Callable[..., AbstractContextManager[FailPoint]]:
    """Fails the tap's commands: `with fail(["getMore"], times=1, errorCode=43) as point`."""
    return partial(fail_command, server.client, db.name)


@pytest.fixture
def wire(server: ReplicaSet, tap: Tap) -> Iterator[WireProxy]:
    """A proxy that `tap` now connects through, and that hands out ten documents at a time."""
    with WireProxy(server.port) as proxy:
        proxy.batch_limit = 10
        tap.config["mongodb_connection_string"] = proxy.uri
        yield proxy
