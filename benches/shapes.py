"""The benchmark's collections: seeded documents of each shape, and how many there are."""

import struct
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from bson import Binary, Decimal128, ObjectId

Document = dict[str, Any]

FIRST_SECOND = 1_672_531_200
FIRST_DAY = datetime.fromtimestamp(FIRST_SECOND, UTC)
YEAR_SECONDS = 365 * 86_400

STATUSES = ("new", "paid", "packed", "shipped", "cancelled")
NAMES = ("Ada", "Bjorn", "Chidi", "Dara", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jun")
CITIES = ("Lisbon", "Nairobi", "Osaka", "Quito", "Tallinn", "Winnipeg", "Adelaide", "Pune")
WORDS = (
    *("parcel", "leave", "behind", "the", "gate", "call", "before", "noon"),
    *("fragile", "gift", "no", "invoice", "second", "floor", "ring", "twice"),
)
AWKWARD_WORDS = (
    *('"quoted"', "C:\\temp\\new", "line\nbreak", "tab\tstop", "\x1b[0m", "<a href='/x'>"),
    *("größer", "naïveté", "доставка", "配送先住所", "شحنة", "📦🚚", "plain", "words"),
)


def moment(rng: Random) -> datetime:
    return FIRST_DAY + timedelta(0, 0, 0, int(rng.random() * YEAR_SECONDS * 1000))


def flat(rng: Random) -> Document:
    return {
        "user": f"user{rng.getrandbits(20):07}",
        "status": rng.choice(STATUSES),
        "count": rng.getrandbits(10),
        "price": rng.getrandbits(16) / 100,
        "ok": rng.random() < 0.8,
        "at": moment(rng),
    }


def nested(rng: Random) -> Document:
    name = rng.choice(NAMES)
    return {
        "status": rng.choice(STATUSES),
        "email": f"{name.lower()}{rng.getrandbits(20)}@example.com",
        "at": moment(rng),
        "total": rng.getrandbits(17) / 100,
        "currency": rng.choice(("EUR", "USD", "JPY")),
        "express": rng.random() < 0.2,
        "customer": {
            "id": ObjectId(rng.randbytes(12)),
            "name": name,
            "address": {
                "street": f"{rng.getrandbits(9)} Harbour Road",
                "city": rng.choice(CITIES),
                "geo": [round(rng.uniform(-180, 180), 5), round(rng.uniform(-90, 90), 5)],
            },
        },
        "items": [
            {
                "sku": f"SKU-{rng.getrandbits(16):05}",
                "quantity": 1 + rng.getrandbits(3),
                "price": rng.getrandbits(14) / 100,
            }
            for _ in range(rng.randint(1, 5))
        ],
        "tags": rng.choices(WORDS, k=3),
        "note": " ".join(rng.choices(WORDS, k=5)),
    }


def wide(rng: Random) -> Document:
    """1,000 fields with `_id`."""
    document: Document = {}
    for index in range(333):
        document[f"count_{index}"] = rng.getrandbits(20)
        document[f"ratio_{index}"] = rng.getrandbits(16) / 100
        document[f"label_{index}"] = rng.choice(WORDS)
    return document


def large(megabytes: int) -> Callable[[Random], Document]:
    """A document that grew by appending to an array, as most large ones do."""

    def make(rng: Random) -> Document:
        history = [
            {"at": moment(rng), "by": rng.getrandbits(20), "text": " ".join(rng.choices(WORDS, k=36))}
            for _ in range(megabytes * 4_000)
        ]
        return {"status": rng.choice(STATUSES), "history": history}

    return make


def deep(rng: Random) -> Document:
    document: Document = {"leaf": rng.choice(WORDS)}
    for level in range(40):
        document = {"n": rng.getrandbits(10), "child": [document] if level % 4 == 0 else document}
    return document


def text(rng: Random) -> Document:
    return {
        "title": " ".join(rng.choices(AWKWARD_WORDS, k=6)),
        "body": " ".join(rng.choices(AWKWARD_WORDS, k=120)),
    }


def doubles(rng: Random) -> Document:
    return {"model": rng.choice(NAMES), "embedding": [rng.uniform(-1, 1) for _ in range(384)]}


def decimals(rng: Random) -> Document:
    return {f"amount_{index}": Decimal128(f"{rng.getrandbits(30)}E-2") for index in range(10)}


def spread_key(rng: Random, index: int, count: int) -> ObjectId:
    """ObjectIds of a collection that several clients filled over a year, ever faster."""
    second = FIRST_SECOND + int(YEAR_SECONDS * (index / count) ** 0.5)
    client = 0x5A17C0DE00 + rng.getrandbits(2)
    return ObjectId(struct.pack(">IQ", second, client << 24 | index & 0xFFFFFF))


def clustered_key(rng: Random, index: int, count: int) -> ObjectId:
    """ObjectIds of which 98 in 100 come from one import that took a second."""
    if 0.01 < index / count < 0.99:
        return ObjectId(struct.pack(">IQ", FIRST_SECOND + YEAR_SECONDS // 2, index))
    return spread_key(rng, index, count)


def string_key(rng: Random, index: int, _count: int) -> str:
    return f"{rng.choice(CITIES).lower()}/{rng.getrandbits(32):08x}/{index}"


def uuid_key(rng: Random, _index: int, _count: int) -> Binary:
    return Binary.from_uuid(uuid.UUID(int=rng.getrandbits(128), version=4))


@dataclass(frozen=True)
class Shape:
    """A database of `collections` collections, each with `rows` documents at scale 1."""

    name: str
    rows: int
    body: Callable[[Random], Document]
    key: Callable[[Random, int, int], Any] = spread_key
    collections: int = 1
    index: str | None = None
    # Bodies repeat after this many rows, where only the row count matters.
    distinct_bodies: int | None = None

    @property
    def database(self) -> str:
        return f"bench_{self.name}"

    def collection_names(self, scale: float) -> list[str]:
        if self.collections == 1:
            return [self.name]
        return [f"c{index:04}" for index in range(max(1, round(self.collections * scale)))]

    def rows_each(self, scale: float) -> int:
        return self.rows if self.collections > 1 else max(2, round(self.rows * scale))

    def documents(self, collection: str, scale: float) -> Iterator[Document]:
        rng = Random(collection)
        count = self.rows_each(scale)
        pool = [self.body(rng) for _ in range(min(count, self.distinct_bodies or 0))]
        for index in range(count):
            body = pool[index % len(pool)] if pool else self.body(rng)
            yield {"_id": self.key(rng, index, count), **body}


# Past the first five, each is sized so that the Python tap needs about five seconds.
SHAPES = {
    shape.name: shape
    for shape in (
        Shape("flat", 1_000_000, flat, index="at"),
        Shape("nested", 500_000, nested, index="at"),
        Shape("flat_tenth", 100_000, flat),
        Shape("flat_tenfold", 10_000_000, flat, distinct_bodies=200_000),
        Shape("nested_fifth", 100_000, nested),
        Shape("wide", 6_000, wide),
        Shape("large_1mb", 200, large(1), distinct_bodies=20),
        Shape("large_5mb", 40, large(5), distinct_bodies=4),
        Shape("deep", 30_000, deep),
        Shape("text", 80_000, text),
        Shape("doubles", 12_000, doubles),
        Shape("decimals", 40_000, decimals),
        Shape("string_keys", 100_000, flat, string_key),
        Shape("uuid_keys", 100_000, flat, uuid_key),
        Shape("clustered_keys", 100_000, flat, clustered_key),
        Shape("tiny", 10, flat, collections=2_000),
    )
}
SHARDED_SHAPE = "nested_fifth"
# Its rows are change events, which are written afresh in each run.
BACKLOG = Shape("changes", 200_000, nested)
