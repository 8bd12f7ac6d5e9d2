"""The steps of scripts/demo: fill a shop, sync it, change it, and sync what is new."""

import json
import random
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from bson import Binary, Decimal128
from pymongo.database import Database
from support.meltano import Project
from support.servers import Document, ReplicaSet

NAMES = ["Ada", "Björn", "Chen", "Dara", "Émile", "Farah", "Gita", "Hugo"]
CITIES = ["Lisbon", "Malmö", "Nairobi", "Osaka", "Quito"]
OPENING_DAY = datetime(2025, 3, 1, tzinfo=UTC)

chance = random.Random(1)


def customer(number: int) -> Document:
    name = chance.choice(NAMES)
    return {
        "name": name,
        "email": f"customer{number}@example.com",
        "address": {"city": chance.choice(CITIES), "floor": chance.randrange(12)},
        "joined": OPENING_DAY + timedelta(hours=7 * number),
        **({"newsletter": True} if number % 3 == 0 else {}),
    }


def order(customers: list[Document]) -> Document:
    items = [{"sku": f"SKU-{chance.randrange(40):03}", "quantity": chance.randint(1, 4)} for _ in range(2)]
    return {
        "_id": Binary.from_uuid(UUID(int=chance.getrandbits(128), version=4)),
        "customer_id": chance.choice(customers)["_id"],
        "items": items,
        "total": Decimal128(f"{chance.randrange(5, 300)}.{chance.randrange(100):02}"),
        "status": "paid",
    }


def fill(shop: Database[Document]) -> None:
    customers = [customer(number) for number in range(200)]
    shop.customers.insert_many(customers)
    shop.orders.insert_many(order(customers) for _ in range(1000))


def change(shop: Database[Document]) -> None:
    newcomers = [customer(number) for number in range(200, 202)]
    shop.customers.insert_many(newcomers)
    shop.orders.insert_one(order(newcomers))
    shop.orders.update_one({}, {"$set": {"status": "shipped"}})
    shop.orders.delete_one({"status": "paid"})


def sync(project: Project, rows_shown: int) -> None:
    print("\n$ meltano run tap-mongodb target-jsonl", flush=True)
    for stream, rows in project.run_to_jsonl().items():
        print(f"{stream}: {len(rows)} rows")
        for row in rows[:rows_shown]:
            print(f"  {row['operation_type'] or 'read':6} {json.dumps(row['document'], ensure_ascii=False)}")


def main() -> None:
    print("Starting MongoDB and filling the database `shop`.", flush=True)
    with ReplicaSet() as server, tempfile.TemporaryDirectory() as folder:
        fill(server.client.shop)
        project = Project(Path(folder), {"mongodb_connection_string": server.uri, "database": "shop"})
        project.tap["metadata"] = {"orders": {"replication-method": "LOG_BASED"}}

        print("\n$ meltano invoke tap-mongodb --discover --format table", flush=True)
        print(project.run("invoke", "tap-mongodb", "--discover", "--format", "table").stdout.rstrip())
        print("\nThe first run reads everything: customers is INCREMENTAL, and orders is LOG_BASED.")
        sync(project, rows_shown=1)
        change(server.client.shop)
        print("\nTwo customers join. One order is placed, one shipped and one deleted.")
        sync(project, rows_shown=3)


if __name__ == "__main__":
    main()
