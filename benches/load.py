"""Fills a server with the shapes, and writes the backlog of change events."""

import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, repeat
from random import Random
from typing import Any

from pymongo import DeleteOne, InsertOne, MongoClient, ReplaceOne, UpdateOne
from pymongo.collection import Collection

from benches.shapes import SHAPES, STATUSES, Document, moment, nested, spread_key

Client = MongoClient[Document]


def insert(collection: Collection[Document], documents: Iterable[Document]) -> None:
    remaining = iter(documents)
    while chunk := list(islice(remaining, 5_000)):
        collection.insert_many(chunk, ordered=False)


def load_shape(uri: str, name: str, scale: float) -> None:
    """Makes the shape's database, unless an earlier run left it whole and of this size."""
    shape = SHAPES[name]
    collections = shape.collection_names(scale)
    receipt = {"_id": name, "collections": len(collections), "rows": shape.rows_each(scale)}
    with Client(uri) as client:
        receipts = client["bench"]["loaded"]
        if receipts.find_one(receipt):
            return
        print(f"Generating {name}", file=sys.stderr)
        receipts.delete_one({"_id": name})
        client.drop_database(shape.database)
        for collection in collections:
            insert(client[shape.database][collection], shape.documents(collection, scale))
            if shape.index:
                client[shape.database][collection].create_index(shape.index)
        receipts.insert_one(receipt)


def load_shapes(uri: str, names: Iterable[str], scale: float) -> None:
    with ProcessPoolExecutor() as pool:
        list(pool.map(load_shape, repeat(uri), names, repeat(scale)))


class Backlog:
    """Of every 20 events, 10 are inserts, 7 updates, 1 a replace and 2 deletes.

    Each concerns a document of its own, so that every tap owes exactly one row for it.
    """

    def __init__(self, collection: Collection[Document], events: int) -> None:
        self.collection = collection
        self.events = events
        self.rng = Random("backlog")
        self.keys = [spread_key(self.rng, index, events) for index in range(events)]
        self.existing = self.keys[: events // 2]

    def write_documents(self) -> None:
        self.collection.drop()
        insert(self.collection, ({"_id": key, **nested(self.rng)} for key in self.existing))

    def write_events(self) -> None:
        operations = self._operations()
        while chunk := list(islice(operations, 200)):
            self.collection.bulk_write(chunk, ordered=False)

    def _operations(self) -> Iterator[Any]:
        rng = self.rng
        old = iter(rng.sample(self.existing, len(self.existing)))
        new = iter(self.keys[len(self.existing) :])
        for index in range(self.events):
            if index % 2 == 0:
                yield InsertOne({"_id": next(new), **nested(rng)})
            elif index % 20 < 14:
                change = {"status": rng.choice(STATUSES), "changed_at": moment(rng)}
                yield UpdateOne({"_id": next(old)}, {"$set": change})
            elif index % 20 < 16:
                yield ReplaceOne({"_id": next(old)}, nested(rng))
            else:
                yield DeleteOne({"_id": next(old)})
