"""Runs of this tap and of the Python tap: their config, catalog and state."""

import json
import os
import subprocess
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from bson import ObjectId
from support.catalog import Catalog
from support.tools import ROOT, tool

from benches.jobs import ProcessJob
from benches.lab import Lab
from benches.measure import Command, RunFailed

Json = dict[str, Any]

STALL_SECONDS = 5
COMPRESSION = {"arrow": "none", "parquet": "snappy", "jsonl": "gzip"}
DECLARED_TYPES: dict[type, Json] = {
    ObjectId: {"type": ["string", "null"]},
    str: {"type": ["string", "null"]},
    int: {"type": ["integer", "null"]},
    float: {"type": ["number", "null"]},
    bool: {"type": ["boolean", "null"]},
    datetime: {"type": ["string", "null"], "format": "date-time"},
    dict: {"type": ["object", "null"]},
    list: {"type": ["array", "null"]},
}
TYPICAL_MAP = {
    "note": None,
    "customer": None,
    "email": "md5(email)",
    "__filter__": "status != 'cancelled'",
}


class Task(StrEnum):
    SCAN = "scan"
    NATURAL_ORDER = "natural order"
    ONE_CURSOR = "one cursor"
    EIGHT_THREADS = "8 threads"
    CUSTOM_KEY = "custom key"
    STALLED = "stalled reader"
    MAP = "stream map"
    FLATTEN = "flattening"
    SNAPSHOT = "snapshot"
    CHANGES = "changes"
    IDLE_SCAN = "idle scan"
    IDLE_CHANGES = "idle changes"
    DISCOVER = "discovery"


TASK_SETTINGS: dict[Task, Json] = {
    Task.NATURAL_ORDER: {"scan_order": "natural"},
    Task.ONE_CURSOR: {"max_parallel_reads": 1},
    Task.EIGHT_THREADS: {"encode_threads": 8},
    Task.MAP: {"stream_maps": {"*": TYPICAL_MAP}},
    Task.FLATTEN: {"flattening_enabled": True, "flattening_max_depth": 3},
    Task.CHANGES: {"initial_snapshot": False},
    Task.IDLE_CHANGES: {"initial_snapshot": False},
}
LOG_BASED = (Task.SNAPSHOT, Task.CHANGES, Task.IDLE_CHANGES)
IDLE = (Task.IDLE_SCAN, Task.IDLE_CHANGES)


def our_binary() -> Path:
    return Path(os.environ.get("TAP_BIN") or ROOT / "target/release/tap-mongodb").absolute()


@dataclass(frozen=True)
class TapJob(ProcessJob):
    task: Task = Task.SCAN
    output: str = "record"
    layout: str = "object"
    # The share of a shape's many collections that is selected.
    share: float = 1
    python: bool = False

    @property
    def program(self) -> str:
        details = [
            self.task if self.task is not Task.SCAN else "",
            self.output if self.output != "record" else "",
            self.layout if self.layout != "object" else "",
            f"{self.share:.0%}" if self.share != 1 else "",
        ]
        name = "Python tap" if self.python else "tap"
        return f"{name} ({', '.join(filter(None, details))})" if any(details) else name

    @property
    def is_peer(self) -> bool:
        return self.python

    @property
    def is_slow(self) -> bool:
        return self.python or self.task is Task.STALLED or self.data == "flat_tenfold"

    def command(self, lab: Lab) -> Command:
        folder = self.folder(lab)
        if self.task is Task.DISCOVER:
            arguments = [*self._with_config(lab), "--discover"]
            return Command(arguments, folder, len(self._collections(lab)), b'"tap_stream_id"')
        if self.task in IDLE:
            self.take_state(lab)
        arguments = self._with_catalog(lab)
        if self.task in (*IDLE, Task.CHANGES):
            arguments += ["--state", str(folder / "state.json")]
        stall = STALL_SECONDS if self.task is Task.STALLED else 0
        return Command(arguments, folder, self._rows(lab), stall_seconds=stall)

    def take_state(self, lab: Lab) -> None:
        """Syncs, and keeps the last STATE for the timed runs to start from."""
        last_line = self._output(lab, self._with_catalog(lab)).rstrip().rpartition(b"\n")[2]
        self._write(lab, "state", json.loads(last_line)["value"])

    def _collections(self, lab: Lab) -> list[str]:
        names = self.shape.collection_names(lab.scale)
        return names[: max(1, round(len(names) * self.share))]

    def _rows(self, lab: Lab) -> int:
        if self.task in IDLE:
            return 0
        if self.task is Task.MAP:
            collection = lab.server.client[self.shape.database][self.data]
            return collection.count_documents({"status": {"$ne": "cancelled"}})
        return self.shape.rows_each(lab.scale) * len(self._collections(lab))

    def _with_config(self, lab: Lab) -> list[str]:
        config: Json = {
            "mongodb_connection_string": lab.uri(self.route),
            "database": self.shape.database,
            "document_layout": self.layout,
            **TASK_SETTINGS.get(self.task, {}),
        }
        if self.share != 1:
            config["filter_collections"] = [f"({'|'.join(self._collections(lab))})"]
        if self.output != "record":
            config["batch_config"] = {
                "encoding": {"format": self.output, "compression": COMPRESSION[self.output]},
                "storage": {"root": f"file://{self.folder(lab)}/files"},
            }
        binary = tool("python-tap", "tap-mongodb") if self.python else our_binary()
        return [str(binary), "--config", self._write(lab, "config", config)]

    def _with_catalog(self, lab: Lab) -> list[str]:
        """Each tap syncs with a catalog from its own discovery, as it does under Meltano."""
        arguments = self._with_config(lab)
        catalog = Catalog(json.loads(self._output(lab, [*arguments, "--discover"])))
        for entry in catalog["streams"]:
            root = next(each for each in entry["metadata"] if not each["breadcrumb"])
            root["metadata"]["selected"] = True
        if self.task in LOG_BASED:
            catalog.replicate("LOG_BASED")
        if self.task is Task.CUSTOM_KEY:
            catalog.replicate("INCREMENTAL", key=self.shape.index)
        if self.layout == "flat":
            document = next(self.shape.documents(self.data, lab.scale))
            declared = {name: DECLARED_TYPES[type(value)] for name, value in document.items()}
            catalog.entry(self.data)["schema"]["properties"].update(declared)
        return [*arguments, "--catalog", self._write(lab, "catalog", catalog)]

    def _output(self, lab: Lab, arguments: list[str]) -> bytes:
        result = subprocess.run(arguments, cwd=self.folder(lab), capture_output=True, check=False)
        if result.returncode != 0:
            raise RunFailed(f"exit {result.returncode}: {result.stderr.decode()[-1500:]}")
        return result.stdout

    def _write(self, lab: Lab, name: str, content: Json) -> str:
        path = self.folder(lab) / f"{name}.json"
        path.write_text(json.dumps(content))
        return str(path)
