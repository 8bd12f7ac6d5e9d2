"""Writes starting inputs for a fuzz target into a folder: `seeds.py TARGET FOLDER`."""

import json
import sys
from pathlib import Path

import bson
from support.expressions import BEYOND_THE_SDK, PEOPLE, SHARED
from support.values import drifting_documents


def field(kind: int, name: str, content: bytes) -> bytes:
    """One field, as `Input::document` reads it."""
    return bytes([kind, len(name)]) + name.encode() + content


def recipe(value: object, name: str) -> bytes:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        inner = b"".join(recipe(item, str(key)) for key, item in items)
        return field(3 if isinstance(value, dict) else 4, name, inner + b"\0")
    if isinstance(value, str):
        return field(2, name, bytes([len(value.encode())]) + value.encode())
    if isinstance(value, bytes):
        return field(5, name, bytes([0, len(value)]) + value)
    element = bson.encode({"": value})[4:-1]
    return field(element[0], name, element[2:])


def bookmarks() -> list[object]:
    keys = {"date": "2024-01-02T03:04:05.678", "timestamp": "1:2", "double": "1e3", "decimal": "1.50", "long": "-7"}
    keys |= {"stringHex": "0xff", "string": '{"_data": {"$binary": {"base64": "AA==", "subType": "00"}}}'}
    typed = [{"format_version": "1", "key_type": kind, "replication_key_value": text} for kind, text in keys.items()]
    stored = json.loads((Path(__file__).parents[1] / "tests/stored/1/state.json").read_text())
    return [*typed, {"cluster_time": "1:2", "replication_key_value": "2024-01-02"}, *stored["bookmarks"].values()]


def seeds(target: str) -> list[bytes]:
    person = b"".join(recipe(value, name) for name, value in PEOPLE[0].items())
    match target:
        case "expression":
            return [text.encode() + b"\0" + person for text in SHARED + BEYOND_THE_SDK]
        case "bookmark":
            return [json.dumps({"bookmarks": {"s": bookmark}}).encode() for bookmark in bookmarks()]
        case "connection_string":
            options = "tls=true&w=majority&readPreference=nearest&readPreferenceTags=dc:a&authMechanismProperties=A:b"
            return [f"mongodb://u:p%40@localhost:1,[::1]/d?{options}".encode(), f"localhost/?{options}".encode()]
        case _:
            damaged = [b"\x11\0" + bson.encode(document)[4:-1] for document in drifting_documents(1, 60)]
            return [b"\x11" + person, *damaged]


if __name__ == "__main__":
    for number, seed in enumerate(seeds(sys.argv[1])):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
