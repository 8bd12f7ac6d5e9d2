"""What a server was asked, as its profiler saw it."""

from collections.abc import Iterator
from contextlib import contextmanager

from pymongo.database import Database

from support.servers import Document


@contextmanager
def profile(database: Database[Document]) -> Iterator[list[Document]]:
    """Gives a list that, once the block ends, holds the operations run on the database in it."""
    operations: list[Document] = []
    database.command("profile", 2)
    try:
        yield operations
    finally:
        database.command("profile", 0)
    operations += database["system.profile"].find({"command.profile": {"$exists": False}})
    database["system.profile"].drop()
