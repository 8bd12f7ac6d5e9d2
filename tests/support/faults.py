"""Faults that a real server injects on request."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pymongo import ASCENDING

from support.servers import Client
from support.waiting import wait_until


@dataclass
class FailPoint:
    client: Client
    entered_before: int

    def wait(self, times: int = 1) -> None:
        """Returns once the fail point has fired that often, and raises if it does not."""
        self.client.admin.command(
            "waitForFailPoint",
            "failCommand",
            timesEntered=self.entered_before + times,
            maxTimeMS=30_000,
        )


@contextmanager
def fail_command(
    client: Client,
    app_name: str,
    commands: Sequence[str],
    *,
    times: int | None = None,
    skip: int | None = None,
    **effect: Any,
) -> Iterator[FailPoint]:
    """Fails the commands of one application: `times` times, or all after `skip`, or all.

    `effect` is `errorCode=43`, `closeConnection=True`, or `blockConnection=True, blockTimeMS=…`.
    A server holds one such setting at a time.
    """
    mode = {"times": times} if times else {"skip": skip} if skip else "alwaysOn"
    data = {"failCommands": list(commands), "appName": app_name, **effect}
    reply = client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield FailPoint(client, reply["count"])
    finally:
        client.admin.command("configureFailPoint", "failCommand", mode="off")


def kill_cursors(client: Client, database: str) -> int:
    """Kills the open cursors on a database, and returns how many there were."""
    pipeline: list[dict[str, Any]] = [
        {"$currentOp": {"idleCursors": True, "allUsers": True, "localOps": True}},
        {"$match": {"ns": {"$regex": f"^{database}\\."}, "cursor.cursorId": {"$exists": True}}},
        {"$project": {"ns": 1, "cursor.cursorId": 1}},
    ]
    killed = 0
    for operation in client.admin.aggregate(pipeline):
        collection = operation["ns"].split(".", 1)[1]
        cursors = [operation["cursor"]["cursorId"]]
        reply = client[database].command("killCursors", collection, cursors=cursors)
        killed += len(reply["cursorsKilled"])
    return killed


SMALL_OPLOG = ("--oplogSize", "1", "--syncdelay", "1")


def roll_oplog(client: Client) -> None:
    """Writes until everything now in the oplog has left it. The server needs `SMALL_OPLOG`."""
    filler = client["oplog_filler"]["filler"]
    filler.replace_one({"_id": 0}, {"noise": os.urandom(8)}, upsert=True)
    mark = client.admin.command("hello")["operationTime"]

    def rolled() -> bool:
        filler.replace_one({"_id": 0}, {"noise": os.urandom(200_000)})
        client.admin.command("fsync")
        oldest = client.local["oplog.rs"].find_one({}, {"ts": 1}, sort=[("$natural", ASCENDING)])
        return oldest is not None and oldest["ts"] > mark

    wait_until(rolled, "the oplog to roll over")
