"""The database behind `tests/stored`. Run as a module, it stores a new format version: `stored.py FOLDER`."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from pymongo.database import Database

from support.output import Json, batch_paths
from support.servers import Document, ReplicaSet
from support.tap import Tap
from support.values import files, old_id

DATABASE = "stored"
STREAMS = ("by_id", "by_date", "by_number", "interrupted", "changes")
FORMATS = ("arrow", "parquet", "jsonl")
STORED_ROWS = 4


def insert(db: Database[Document], numbers: Iterable[int]) -> None:
    for n in numbers:
        at = datetime(2024, 1, 1) + timedelta(days=n)
        for stream in STREAMS:
            db[stream].insert_one({"_id": old_id(n), "n": n, "at": at, "home": {"city": "Oslo"}})


def config(server: ReplicaSet) -> Json:
    return {"mongodb_connection_string": server.uri, "database": DATABASE, "document_layout": "columns"}


def store(folder: Path, server: ReplicaSet, tap: Tap) -> None:
    insert(server.client[DATABASE], range(STORED_ROWS))
    catalog = tap.discover().replicate("FULL_TABLE", "interrupted").replicate("LOG_BASED", "changes")
    catalog.replicate("INCREMENTAL", "by_date", key="at").replicate("INCREMENTAL", "by_number", key="n")
    folder.mkdir(parents=True)
    for file_format in FORMATS:
        run = tap.run(config=files(file_format, tap.folder, batch_size=STORED_ROWS), catalog=catalog)
        [path] = batch_paths(run.of_type("BATCH", "by_id")[0])
        shutil.copy(path, folder / f"by_id.{file_format}")
    state = run.state
    bookmarks = (each["bookmarks"].get("interrupted", {}) for each in run.states)
    state["bookmarks"]["interrupted"] = next(each for each in bookmarks if each.get("scan_position"))
    # A position long past, which a new server serves whatever its clock says.
    token = state["bookmarks"]["changes"]["replication_key_value"]
    state["bookmarks"]["changes"]["replication_key_value"] = f"82{1_700_000_000:08X}{token[10:]}"
    for name, content in (("catalog", catalog), ("state", state)):
        (folder / f"{name}.json").write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    with ReplicaSet() as replica_set, tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), replica_set, Tap(Path(scratch), config(replica_set)))
