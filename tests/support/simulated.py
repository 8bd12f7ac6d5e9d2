"""Amazon DocumentDB and Azure Cosmos DB, simulated by a proxy before a one-node replica set.

They answer and refuse as the vendors document. Where the documents are silent, they take the
reading that is hardest on a client. Tests write to the real server behind them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from bson import Int64, Timestamp

from support.proxy import (
    HELLO,
    Fault,
    Forward,
    Refusal,
    WireProxy,
    change_stream_options,
    command_name,
)
from support.servers import Deployment, Document

_HISTORY_LOST = 286


class Simulation(WireProxy):
    """What both services share: version 5.0, no `$clusterTime`, and tokens of their own."""

    def __init__(self, server: Deployment, post_batch_tokens: bool) -> None:
        self.post_batch_tokens = post_batch_tokens
        self.empty_pages = 0
        """How many of the next change batches come empty, though events are waiting."""
        self._client = server.client
        self._history_starts = Timestamp(0, 0)
        self._streams: dict[int, Document] = {}
        self._real_tokens: dict[str, Document] = {}
        super().__init__(server.port)

    def expire_history(self) -> None:
        """Ages out every position taken until now."""
        self._history_starts = self._mark_time()

    def answer(self, command: Document, forward: Forward) -> Document:
        name = command_name(command)
        options = change_stream_options(command)
        if options is not None:
            self._open_stream(command, options)
            if token := options.get("resumeAfter"):
                # MongoDB also wants back the `_typeBits` that came with it.
                options["resumeAfter"] = self._real_tokens.get(token["_data"].upper(), token)
            start = _start_time(options)
            if start is not None and start < self._history_starts:
                raise self._history_lost()
        continues_stream = name == "getMore" and command[name] in self._streams
        if continues_stream and self.empty_pages:
            self.empty_pages -= 1
            return {"ok": 1.0, "cursor": self._streams[command[name]] | {"nextBatch": []}}

        reply = super().answer(command, forward)
        reply.pop("$clusterTime", None)
        reply.pop("codeName", None)
        if reply.get("code") == _HISTORY_LOST:
            raise self._history_lost()
        if name in HELLO:
            reply["maxWireVersion"] = 13
        elif name.lower() == "buildinfo":
            reply = {"ok": 1.0, "version": "5.0.0", "versionArray": [5, 0, 0, 0], "bits": 64}
        elif reply["ok"] and (options is not None or continues_stream):
            reply["cursor"] = self._disguise_batch(dict(reply["cursor"]))
        return reply

    def _disguise_batch(self, cursor: Document) -> Document:
        batch = "firstBatch" if "firstBatch" in cursor else "nextBatch"
        events = [dict(event) for event in cursor.pop(batch)]
        for event in events:
            event["_id"] = self._disguise(event["_id"])
            event.pop("wallTime", None)
        token = cursor.pop("postBatchResumeToken", None)
        if token is not None and self.post_batch_tokens:
            cursor["postBatchResumeToken"] = self._disguise(token)
        self._streams[cursor["id"]] = cursor
        return cursor | {batch: events}

    def _disguise(self, token: Document) -> Document:
        self._real_tokens[token["_data"]] = dict(token)
        return self._own_token(token["_data"])

    def _mark_time(self) -> Timestamp:
        """A cluster time later than every one before."""
        self._client.admin.command("appendOplogNote", data={})
        time: Timestamp = self._client.admin.command("hello")["operationTime"]
        return time

    def _open_stream(self, command: Document, options: Document) -> None:
        """Refuses a change stream, or turns its options into MongoDB's."""
        raise NotImplementedError

    def _own_token(self, data: str) -> Document:
        raise NotImplementedError

    def _history_lost(self) -> Refusal:
        raise NotImplementedError


class DocumentDb(Simulation):
    """DocumentDB 5.0. Change streams are off until `enable` or `modifyChangeStreams`."""

    _STREAM_STAGES = ("$match", "$project", "$redact", "$addFields", "$replaceRoot")

    def __init__(self, server: Deployment, *, post_batch_tokens: bool = True, cursor_limit: int = 30) -> None:
        self.cursor_limit = cursor_limit
        self.may_list_rules = True
        self.may_modify_rules = True
        self.rules: dict[tuple[str, str], Timestamp] = {}
        """When each database and collection was enabled; an empty name stands for all."""
        self.cursors: set[int] = set()
        super().__init__(server, post_batch_tokens)

    def enable(self, database: str, collection: str = "") -> None:
        self.rules.setdefault((database, collection), self._mark_time())

    def answer(self, command: Document, forward: Forward) -> Document:
        name = command_name(command)
        if name == "getEngineVersion":
            patch = 11800 if self.post_batch_tokens else 6742
            return {"ok": 1.0, "engineVersion": f"3.0.{patch}"}
        if name == "modifyChangeStreams":
            return self._modify_rules(command)
        if command.get("pipeline", [])[:1] == [{"$listChangeStreams": 1}]:
            return self._list_rules()
        for feature in _missing_from_documentdb(command):
            raise _unsupported(feature)

        reply = super().answer(command, forward)
        self._count_cursors(command, reply, forward)
        return reply

    def _count_cursors(self, command: Document, reply: Document, forward: Forward) -> None:
        name = command_name(command)
        cursor = reply.get("cursor", {})
        with self._lock:
            if name == "killCursors":
                self.cursors -= set(command["cursors"])
            elif name == "getMore" and not cursor.get("id"):
                self.cursors.discard(command[name])
            elif name != "getMore" and cursor.get("id"):
                if len(self.cursors) >= self.cursor_limit:
                    database, collection = cursor["ns"].split(".", 1)
                    forward({"killCursors": collection, "cursors": [cursor["id"]], "$db": database})
                    message = "Cannot open a new cursor since too many cursors are already opened"
                    raise Refusal(2, message)
                self.cursors.add(cursor["id"])

    def _modify_rules(self, command: Document) -> Document:
        if command["$db"] != "admin" or not self.may_modify_rules:
            raise Refusal(13, "Authorization failure")
        if command["enable"]:
            self.enable(command["database"], command["collection"])
        else:
            self.rules.pop((command["database"], command["collection"]), None)
        return {"ok": 1.0}

    def _list_rules(self) -> Document:
        if not self.may_list_rules:
            raise Refusal(13, "Authorization failure")
        rules = [{"database": database, "collection": name} for database, name in self.rules]
        return {"ok": 1.0, "cursor": {"id": Int64(0), "ns": "admin.$cmd", "firstBatch": rules}}

    def _open_stream(self, command: Document, options: Document) -> None:
        database, collection = command["$db"], command["aggregate"]
        if not isinstance(collection, str):
            raise _unsupported("change stream on a database")
        for option in options.keys() - {"resumeAfter", "startAtOperationTime", "fullDocument"}:
            raise _unsupported(option)
        if options.get("fullDocument", "default") not in ("default", "updateLookup"):
            raise _unsupported(f"fullDocument {options['fullDocument']}")
        for stage in map(command_name, command["pipeline"][1:]):
            if stage not in self._STREAM_STAGES:
                raise _unsupported(stage)
        scopes = {(database, collection), (database, ""), ("", "")} & self.rules.keys()
        if not scopes:
            raise Refusal(136, "modifyChangeStreams has not been run for this collection")
        if "resumeAfter" in options:
            data = options["resumeAfter"].get("_data")
            if not (isinstance(data, str) and data.startswith("01") and len(data) >= 20):
                raise Refusal(9, "Invalid resume token")
            options["resumeAfter"] = {"_data": "82" + data[2:].upper()}
        # Changes made before enabling were never logged, and nothing says that they are missing.
        enabled, start = min(self.rules[scope] for scope in scopes), _start_time(options)
        if start is not None and start < enabled:
            options.pop("resumeAfter", None)
            options["startAtOperationTime"] = enabled

    def _own_token(self, data: str) -> Document:
        return {"_data": "01" + data[2:].lower()}

    def _history_lost(self) -> Refusal:
        return Refusal(136, "CappedPositionLost: CollectionScan died due to position being deleted")


class CosmosDb(Simulation):
    """Cosmos DB for MongoDB, billed in request units. It has no cluster times and no deletes."""

    _EVENT_FIELDS = frozenset({"_id", "fullDocument", "ns", "documentKey"})
    _TOKEN_PREFIX = b'{"V":2,"Continuation":'

    def __init__(self, server: Deployment, *, post_batch_tokens: bool = True) -> None:
        super().__init__(server, post_batch_tokens)

    def throttle(self, *commands: str, times: int, retry_after_ms: int = 20) -> Fault:
        message = f"Error=16500, RetryAfterMs={retry_after_ms}, Details='Request rate is large.'"
        return self.inject(commands, Refusal(16500, message), times=times)

    def answer(self, command: Document, forward: Forward) -> Document:
        if "afterClusterTime" in command.get("readConcern", {}):
            raise Refusal(115, "afterClusterTime is not supported")
        if "find" in command and set(command.get("sort", {})) - self._sortable(command):
            raise Refusal(2, "The index path corresponding to the order-by item is excluded.")
        reply = super().answer(command, forward)
        reply.pop("operationTime", None)
        if command_name(command) in HELLO:
            reply.pop("lastWrite", None)
            reply["setName"] = "globaldb"
        return reply

    def _sortable(self, command: Document) -> set[str]:
        indexes = self._client[command["$db"]][command["find"]].list_indexes()
        return {"_id", "$natural", *(field for index in indexes for field in index["key"])}

    def _open_stream(self, command: Document, options: Document) -> None:
        stages = command["pipeline"][1:]
        if [command_name(stage) for stage in stages] != ["$match", "$project"]:
            raise Refusal(2, "Change stream must be followed by a match and then a project stage")
        operations = stages[0]["$match"].get("operationType", {})
        if sorted(operations.get("$in", [])) != ["insert", "replace", "update"]:
            raise Refusal(2, "The match stage must include constraints on operationType")
        if not stages[1]["$project"].keys() <= self._EVENT_FIELDS:
            raise Refusal(2, "The project stage may hold only _id, fullDocument, ns, documentKey")
        if options.get("fullDocument") != "updateLookup":
            raise Refusal(2, 'fullDocument option must be "updateLookup".')
        for option in options.keys() - {"resumeAfter", "fullDocument"}:
            raise Refusal(115, f"{option} is not supported")
        if command["aggregate"] not in self._client[command["$db"]].list_collection_names():
            raise Refusal(26, "NamespaceNotFound: ns not found")
        if "resumeAfter" in options:
            data = options["resumeAfter"].get("_data")
            if not (isinstance(data, bytes) and data.startswith(self._TOKEN_PREFIX)):
                raise Refusal(2, "Invalid resume token")
            options["resumeAfter"] = {"_data": data.removeprefix(self._TOKEN_PREFIX)[::-1].hex()}

    def _own_token(self, data: str) -> Document:
        # Reversed, so that a client can read no time from it.
        return {"_data": self._TOKEN_PREFIX + bytes.fromhex(data)[::-1], "_kind": 1}

    def _history_lost(self) -> Refusal:
        return Refusal(_HISTORY_LOST, "The resume token is no longer valid")


def _unsupported(feature: str) -> Refusal:
    return Refusal(303, f"Feature not supported: {feature}")


def _missing_from_documentdb(command: Document) -> Iterator[str]:
    yield from command.keys() & {"min", "max", "noCursorTimeout", "collation", "splitVector"}
    yield from command.get("readConcern", {}).keys() & {"afterClusterTime", "atClusterTime"}
    if "listCollections" in command and "type" in command.get("filter", {}):
        yield "filter on type"
    for key, value in _walk(command):
        if key in ("$bucketAuto", "$bsonSize") or value == "$$REMOVE":
            yield key
        if key == "$type" and isinstance(value, list):
            yield "$type with a list"


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield str(key), child
            yield from _walk(child)


def _start_time(options: Document) -> Timestamp | None:
    """Where MongoDB's options start a stream. A token is a marker byte, seconds and a counter."""
    if "resumeAfter" in options:
        data = options["resumeAfter"]["_data"]
        return Timestamp(int(data[2:10], 16), int(data[10:18], 16))
    return options.get("startAtOperationTime")
