"""Seeded BSON values of every type, and what the tap must write for each, worked out with pymongo alone."""

import base64
import json
import math
import struct
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from bson import Binary, Code, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.json_util import CANONICAL_JSON_OPTIONS, dumps

from support.output import Json

LETTERS = 'abc XYZ019"\\/\b\f\n\r\t\x01\x1f\x7f\x80é߿ࠀ€\u2028\uffff😀\U0010ffff'
KEYS = ("a", "b", "A", "", " ", "a.b", "a$", 'q"\\', "new\nline", "é", "😀", "0", "_id")
EDGE_DOUBLES = (0.0, -0.0, 3.0, 0.1, 1e15, 1e16, 1e-7, 5e-324, 1.7976931348623157e308, math.nan, math.inf, -math.inf)
EDGE_DECIMALS = ("0", "-0", "1.50", "1E+30", "0E-6176", "0.000001", "1E-7", "9" * 34, "NaN", "Infinity", "-Infinity")
EDGE_DATES = (datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999000), datetime(9999, 12, 31, 23, 59, 59, 999000))
REGEX_FLAGS = {"i": 2, "l": 4, "m": 8, "s": 16, "u": 32, "x": 64}


def old_id(number: int) -> ObjectId:
    """ObjectIds in the order of their numbers, far behind any look-back window."""
    return ObjectId(struct.pack(">IQ", 1_600_000_000 + number, number))


def numbered(*bodies: Json, start: int = 0) -> list[Json]:
    return [{"_id": old_id(number), **body} for number, body in enumerate(bodies, start)]


def text(rng: Random) -> str:
    """The lengths lie around the widths of vector registers."""
    letters = rng.choice((LETTERS, LETTERS + "x" * 500))
    return "".join(rng.choices(letters, k=rng.choice((0, 1, 7, 15, 16, 17, 31, 32, 33, 64, 130))))


def _date(rng: Random) -> datetime:
    second = datetime.min + timedelta(seconds=rng.randrange(315_537_897_600))
    return rng.choice((rng.choice(EDGE_DATES), second, second + timedelta(milliseconds=rng.randrange(1000))))


def _decimal(rng: Random) -> Decimal128:
    digits = rng.randrange(10 ** rng.randint(1, 34))
    exponent = rng.choice((rng.randint(-40, 4), rng.randint(-6176, 6111)))
    return Decimal128(rng.choice((rng.choice(EDGE_DECIMALS), f"{rng.choice('+-')}{digits}E{exponent}")))


def _double(rng: Random) -> float:
    any_bits: float = struct.unpack("d", rng.randbytes(8))[0]
    return rng.choice((rng.choice(EDGE_DOUBLES), any_bits, round(rng.uniform(-999, 999), 2)))


SCALARS: dict[str, Callable[[Random], Any]] = {
    "string": text,
    "int": lambda rng: rng.choice((0, -(2**31), 2**31 - 1, rng.randint(-999, 999))),
    "long": lambda rng: Int64(rng.choice((7, -(2**63), 2**63 - 1, 2**53 + 1, rng.getrandbits(63)))),
    "double": _double,
    "bool": lambda rng: rng.random() < 0.5,
    "null": lambda _: None,
    "objectId": lambda rng: ObjectId(rng.randbytes(12)),
    "date": _date,
    "timestamp": lambda rng: Timestamp(rng.randint(1, 2**32 - 1), rng.getrandbits(32)),
    "decimal": _decimal,
    "binary": lambda rng: Binary(rng.randbytes(rng.randrange(40)), rng.choice((0, 1, 2, 128))),
    "legacy_uuid": lambda rng: Binary(rng.randbytes(16), 3),
    "uuid": lambda rng: Binary(rng.randbytes(16), 4),
    "regex": lambda rng: Regex(text(rng), "".join(rng.sample("imsx", rng.randrange(5)))),
    "code": lambda rng: Code(text(rng)),
    "code_with_scope": lambda rng: Code(text(rng), {"x": text(rng)}),
    "min_key": lambda _: MinKey(),
    "max_key": lambda _: MaxKey(),
    "db_ref": lambda rng: DBRef("people", ObjectId(rng.randbytes(12))),
}
TYPES = (*SCALARS, "object", "array")


def random_value(rng: Random, kind: str | None = None, depth: int = 3) -> Any:
    kind = kind or rng.choice((*SCALARS, *("object", "array") * 2 * depth))
    if kind == "object":
        return {key: random_value(rng, depth=depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    if kind == "array":
        return [random_value(rng, depth=depth - 1) for _ in range(rng.randrange(4))]
    return SCALARS[kind](rng)


def drifting_documents(seed: int, count: int) -> list[Json]:
    """Fields appear one after another. Each has a usual type, which now and then gives way to another."""
    rng = Random(seed)
    usual = {f"f{index}": kind for index, kind in enumerate(rng.sample(TYPES, len(TYPES)))}
    bodies = []
    for number in range(count):
        born = list(usual)[: 3 + len(usual) * number // count]
        if rng.random() < 10 / count:
            usual[rng.choice(born)] = rng.choice(TYPES)
        present = rng.sample(born, rng.randint(0, len(born)))
        bodies.append({name: random_value(rng, usual[name] if rng.random() < 0.95 else None) for name in present})
    return numbered(*bodies)


def portable(value: Any) -> Any:
    """The JSON form of a value under the default settings."""
    match value:
        case dict():
            return {key: portable(item) for key, item in value.items()}
        case list():
            return [portable(item) for item in value]
        case DBRef():
            return portable(dict(value.as_doc()))
        case MinKey() | MaxKey() | Code(scope=dict()):
            return json.loads(dumps(value, json_options=CANONICAL_JSON_OPTIONS))
        case Code() | ObjectId():
            return str(value)
        case Decimal128():
            return str(value.to_decimal())
        case float():
            return value if math.isfinite(value) else None
        case datetime():
            return value.replace(tzinfo=UTC).isoformat()
        case Timestamp():
            return portable(datetime.fromtimestamp(value.time, UTC))
        case Binary(subtype=4):
            return str(value.as_uuid())
        case bytes():
            return base64.b64encode(value).decode()
        case Regex():
            return f"/{value.pattern}/{''.join(flag for flag, bit in REGEX_FLAGS.items() if value.flags & bit)}"
        case _:
            return value


def exactly(value: Any) -> str:
    """Text to compare by, since Python holds `1`, `1.0` and `True` equal. Dates from files become text."""
    return json.dumps(value, sort_keys=True, default=datetime.isoformat)


def present(fields: Json) -> Json:
    """Less its nulls: in a file, a missing field and a null one are the same."""
    return {name: value for name, value in fields.items() if value is not None}


def files(file_format: str, root: object, compression: str | None = None, **more: Any) -> Json:
    """The settings that write batch files. `more` goes into `batch_config`."""
    encoding = present({"format": file_format, "compression": compression})
    return {"batch_config": {"encoding": encoding, "storage": {"root": str(root)}, **more}}


def output_settings(output: str, root: object, **more: Any) -> Json:
    return {} if output == "record" else files(output, root, **more)
