"""Seeded writes, and the check that a target fed by the tap ends up equal to the collection.

Every document has a number `n` of its own, so rows are matched to documents without trusting
the tap's rendering of `_id`.
"""

import random
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Timestamp
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import ConnectionFailure, OperationFailure

from support.output import Json, Run, replay
from support.servers import Document

ID_TYPES: dict[str, Callable[[int], Any]] = {
    "objectId": lambda n: ObjectId(f"{0x65000000 + n:08x}{n:016x}"),
    "int": lambda n: n,
    "long": lambda n: Int64(2**53 + n),
    "double": lambda n: n + 0.5,
    "decimal": lambda n: Decimal128(f"{n}.25"),
    "string": lambda n: f"{n}",
    "uuid": lambda n: Binary.from_uuid(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
    "binary": lambda n: b"\xff" * (n % 3) + str(n).encode(),
    "date": lambda n: datetime(2020, 1, 1) + timedelta(milliseconds=n),
    "timestamp": lambda n: Timestamp(1_700_000_000, n + 1),
    "object": lambda n: {"tenant": n % 3, "key": f"${n}"},
}
EDGE_IDS: list[Any] = [MinKey(), None, float("nan"), float("-inf"), float("inf"), "", "$x", {}, False, True, MaxKey()]


def mixed_id(n: int) -> Any:
    return list(ID_TYPES.values())[n % len(ID_TYPES)](n)


def fill(collection: Collection[Document], ids: Iterable[Any], **fields: Any) -> None:
    """Adds a document for each `_id`, numbered on from those there."""
    start = collection.count_documents({})
    collection.insert_many([{"_id": each, "n": n, **fields} for n, each in enumerate(ids, start)])


def numbers(run: Run, stream: str | None = None) -> list[int]:
    return [document["n"] for document in run.documents(stream)]


def numbers_in_order(collection: Collection[Document], key: str = "_id") -> list[int]:
    return [document["n"] for document in collection.find().sort(key)]


def assert_mirrors(messages: Iterable[Json], collection: Collection[Document], stream: str | None = None) -> None:
    """Replayed by key, the messages hold each document once, as it is now, and nothing else."""

    def content(document: Document) -> tuple[Any, ...]:
        return document["n"], document.get("v"), document.get("text")

    rows = replay(messages, stream or collection.name).values()
    delivered = [content(row.get("document", row)) for row in rows]
    stored = {content(document) for document in collection.find({}, ["n", "v", "text"])}
    missing, stale = list(stored - set(delivered)), list(set(delivered) - stored)
    assert not missing and not stale, f"{collection.name}: missing {missing[:5]}, stale {stale[:5]}"
    assert len(delivered) == len(stored), f"{collection.name}: a document has two keys"


def checkpoints(run: Run) -> Iterator[tuple[list[Json], Json]]:
    """Each STATE, with the messages that a target holds when it acknowledges that one."""
    for index, message in enumerate(run.messages):
        if message["type"] == "STATE":
            yield run.messages[:index], message["value"]


def small_batches(rows: int, file_format: str = "jsonl") -> Json:
    """Settings that give a STATE every few rows."""
    storage = {"root": "file://batches"}
    return {"batch_config": {"encoding": {"format": file_format}, "storage": storage, "batch_size": rows}}


Writes = Literal["inserts", "upserts", "all"]


class Workload:
    """Random writes to one collection. Each sets `at` to the time, and `v` to a new version."""

    def __init__(
        self,
        collection: Collection[Document],
        seed: int,
        writes: Writes = "all",
        make_id: Callable[[int], Any] = mixed_id,
    ) -> None:
        self.collection = collection
        self._random = random.Random(seed)
        self._make_id = make_id
        self._ids: list[Any] = []
        self._version = 0
        self._lock = threading.Lock()
        self._operations: list[Callable[[], None]] = [self._insert]
        if writes != "inserts":
            self._operations += [self._update, self._update, self._replace]
        if writes == "all":
            self._operations += [self._delete, self._transaction]

    def fill(self, count: int) -> None:
        self.collection.insert_many([self._new_document() for _ in range(count)])

    def write(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._random.choice(self._operations)()

    @contextmanager
    def running(self, pause: float = 0.005) -> Iterator[None]:
        """Writes in the background, through failovers too."""
        done = threading.Event()

        def keep_writing() -> None:
            while not done.wait(pause):
                # Whether a failed write took effect does not matter: the collection is the oracle.
                with suppress(ConnectionFailure, OperationFailure):
                    self.write(1)

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(keep_writing)
            try:
                yield
            finally:
                done.set()
            writer.result()

    def _content(self) -> Document:
        self._version += 1
        text = "".join(self._random.choices('ab "\\\n\té漢😀', k=self._random.randrange(40)))
        return {"v": self._version, "text": text, "at": datetime.now(UTC)}

    def _new_document(self) -> Document:
        self._ids.append(self._make_id(len(self._ids)))
        return {"_id": self._ids[-1], "n": len(self._ids) - 1, **self._content()}

    def _insert(self, session: ClientSession | None = None) -> None:
        self.collection.insert_one(self._new_document(), session=session)

    def _update(self, session: ClientSession | None = None) -> None:
        self.collection.update_one({"_id": self._random.choice(self._ids)}, {"$set": self._content()}, session=session)

    def _replace(self) -> None:
        """Also brings deleted documents back."""
        n = self._random.randrange(len(self._ids))
        self.collection.replace_one({"_id": self._ids[n]}, {"n": n, **self._content()}, upsert=True)

    def _delete(self, session: ClientSession | None = None) -> None:
        self.collection.delete_one({"_id": self._random.choice(self._ids)}, session=session)

    def _transaction(self) -> None:
        def body(session: ClientSession) -> None:
            for operation in (self._insert, self._update, self._delete, self._update):
                operation(session)

        with self.collection.database.client.start_session() as session:
            session.with_transaction(body)
