"""Hand-built BSON, for what pymongo will not write: bad UTF-8, repeated keys, retired types.

insert_raw(db.odd, document(field("_id", 1), element(STRING, "s", string(b"\\xff"))))
"""

import struct
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from pymongo.collection import Collection

STRING, OBJECT, ARRAY, UNDEFINED, DATE, DB_POINTER, SYMBOL = 2, 3, 4, 6, 9, 12, 14


def element(type_code: int, name: str | bytes, payload: bytes = b"") -> bytes:
    key = name.encode() if isinstance(name, str) else name
    return bytes([type_code]) + key + b"\0" + payload


def field(name: str, value: Any) -> bytes:
    """An ordinary element, as pymongo encodes it."""
    return bson.encode({name: value})[4:-1]


def string(content: bytes) -> bytes:
    return struct.pack("<i", len(content) + 1) + content + b"\0"


def document(*elements: bytes) -> bytes:
    body = b"".join(elements)
    return struct.pack("<i", len(body) + 5) + body + b"\0"


def insert_raw(collection: Collection[Any], *documents: bytes) -> None:
    collection.insert_many([RawBSONDocument(each) for each in documents])
