"""Reading what the tap printed and the batch files that it named, as a target would."""

import gzip
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Json = dict[str, Any]


def batch_paths(message: Json) -> list[Path]:
    return [Path(url.removeprefix("file://")) for url in message["manifest"]]


def read_table(path: Path, file_format: str) -> Any:
    """An Arrow or Parquet file as a `pyarrow.Table`."""
    if file_format == "parquet":
        return pq.ParquetFile(path).read()
    return pa.ipc.open_file(pa.BufferReader(path.read_bytes())).read_all()


def _parse_json_columns(value: Any, column_type: Any) -> Any:
    if value is None:
        return None
    if isinstance(column_type, pa.JsonType):
        return json.loads(value)
    if pa.types.is_struct(column_type):
        return {f.name: _parse_json_columns(value[f.name], f.type) for f in column_type}
    return value


def read_batch(message: Json) -> list[Json]:
    """The rows of a BATCH message. `arrow.json` is parsed; timestamps stay `datetime`."""
    encoding = message["encoding"]
    rows: list[Json] = []
    for path in batch_paths(message):
        if encoding["format"] == "jsonl":
            content = path.read_bytes()
            if encoding.get("compression") == "gzip":
                content = gzip.decompress(content)
            rows += map(json.loads, content.splitlines())
        else:
            table = read_table(path, encoding["format"])
            row_type = pa.struct(list(table.schema))
            rows += (_parse_json_columns(row, row_type) for row in table.to_pylist())
    return rows


def rows_of(messages: Iterable[Json], stream: str | None = None) -> Iterator[Json]:
    """The rows of one stream or of all, from RECORD and BATCH messages alike, in order."""
    for message in messages:
        if stream is None or message.get("stream") == stream:
            if message["type"] == "RECORD":
                yield message["record"]
            elif message["type"] == "BATCH":
                yield from read_batch(message)


def replay(messages: Iterable[Json], stream: str, key: str = "object_id") -> dict[Any, Json]:
    """The table of a target that upserts by key and obeys deletes."""
    table: dict[Any, Json] = {}
    for row in rows_of(messages, stream):
        if row.get("_sdc_deleted_at") is None:
            table[row[key]] = row
        else:
            table.pop(row[key], None)
    return table


@dataclass
class Run:
    """One finished run of the tap."""

    code: int
    stdout: str
    stderr: str

    @cached_property
    def messages(self) -> list[Json]:
        """Every whole line. Only a killed tap may leave a part of one."""
        *lines, rest = self.stdout.split("\n")
        assert not rest or self.code != 0, f"unfinished last line: {rest[:200]}"
        return [json.loads(line) for line in lines]

    def of_type(self, message_type: str, stream: str | None = None) -> list[Json]:
        return [
            message
            for message in self.messages
            if message["type"] == message_type and stream in (None, message.get("stream"))
        ]

    def records(self, stream: str | None = None) -> list[Json]:
        """The rows of RECORD messages only."""
        return [message["record"] for message in self.of_type("RECORD", stream)]

    def rows(self, stream: str | None = None) -> list[Json]:
        """The rows of RECORD messages and batch files."""
        return list(rows_of(self.messages, stream))

    def documents(self, stream: str | None = None) -> list[Json]:
        return [row["document"] for row in self.rows(stream)]

    def ids(self, stream: str | None = None) -> list[str]:
        return [row["object_id"] for row in self.rows(stream)]

    def schema(self, stream: str) -> Json:
        """The stream's last SCHEMA message."""
        return self.of_type("SCHEMA", stream)[-1]

    @property
    def states(self) -> list[Json]:
        return [message["value"] for message in self.of_type("STATE")]

    @property
    def state(self) -> Json:
        return self.states[-1]
